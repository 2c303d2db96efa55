"""An event loop whose time jumps to the next timer instead of waiting for it."""

import asyncio
import selectors


class _Jumping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Nothing will ever happen again"
        # A microsecond for each turn, or a wait that rounds to nothing would repeat for ever.
        self.now += timeout + 1e-6
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, epoch):
        self._epoch, self._jumping = epoch, _Jumping()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now

    def unix_time(self):
        return self._epoch + self.time()
