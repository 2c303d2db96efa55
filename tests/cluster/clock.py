"""An event loop whose time jumps to the next timer instead of waiting for it, and its processes."""

import asyncio
import selectors
from contextvars import Context, ContextVar
from itertools import count

_process = ContextVar("process", default=None)


class Process:
    """The tasks and connections that end together."""

    def __init__(self, loop, address):
        self.loop, self.address, self.is_alive = loop, address, True
        # Dictionaries, because a set's order would differ between runs.
        self.tasks, self.connections = {}, {}
        self.context = Context()
        self.context.run(_process.set, self)

    @staticmethod
    def current():
        return _process.get()

    def spawn(self, coroutine):
        return self.context.copy().run(self.loop.create_task, coroutine)

    def adopt(self, task):
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)

    async def kill(self):
        self.is_alive = False
        for connection in list(self.connections):
            connection.abort()
        while tasks := list(self.tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.1)


class _Task(asyncio.Task):
    """Hashed by its number and not its address, so that a set of tasks has one order."""

    def __init__(self, number, coroutine, **options):
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._number


class _Jumping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Nothing will ever happen again"
        # A microsecond for each turn, or a wait that rounds to nothing would repeat for ever.
        self.now += timeout + 1e-6
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, epoch):
        self._epoch, self._jumping, self._numbers = epoch, _Jumping(), count()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now

    def unix_time(self):
        return self._epoch + self.time()

    def create_task(self, coro, **options):
        task = _Task(next(self._numbers), coro, loop=self, **options)
        if process := Process.current():
            process.adopt(task)
        return task

    def run_in_executor(self, executor, func, *args):
        """At once: time would jump while a thread worked."""

        async def call():
            return func(*args)

        return self.create_task(call())
