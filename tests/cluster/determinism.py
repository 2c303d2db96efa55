"""Makes the standard library's clocks and randomness a simulation's own, so that a run repeats exactly."""

import gc
import inspect
import os
import random
import sys
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import patch


@contextmanager
def determinism(loop, seed):
    entropy = random.Random(seed)
    clocks = {time.monotonic: loop.time, time.time: loop.unix_time}

    def seeded(generator, value=None, seed_with=random.Random.seed):
        seed_with(generator, entropy.getrandbits(64) if value is None else value)

    with ExitStack() as stack:
        replacements = [
            *_default_clocks(clocks),
            *((time, real.__name__, virtual) for real, virtual in clocks.items()),
            (os, "urandom", entropy.randbytes),
            (random, "_urandom", entropy.randbytes),  # What the secrets module draws from.
            (random.Random, "seed", seeded),
        ]
        for owner, name, value in replacements:
            stack.enter_context(patch.object(owner, name, value))
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        # The collector closes forgotten generators, at moments that depend on what ran before.
        stack.callback(gc.enable)
        gc.disable()
        yield


def _default_clocks(clocks):
    """The product's parameters that default to a real clock were bound when it was imported."""

    def virtual(value):
        return clocks.get(value, value) if inspect.isbuiltin(value) else value

    for function in _functions():
        positional, keywords = function.__defaults__ or (), function.__kwdefaults__ or {}
        if any(virtual(value) is not value for value in (*positional, *keywords.values())):
            yield function, "__defaults__", tuple(map(virtual, positional))
            yield function, "__kwdefaults__", {name: virtual(value) for name, value in keywords.items()}


def _functions():
    modules = [module for name, module in sys.modules.items() if name.startswith("vllm_fleet.")]
    own = [
        value
        for module in modules
        for value in vars(module).values()
        if getattr(value, "__module__", None) == module.__name__
    ]
    members = [member for value in own if inspect.isclass(value) for member in vars(value).values()]
    return filter(inspect.isfunction, own + members)
