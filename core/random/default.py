"""The default generator: which one a thread uses, and how a child process gets its own."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import threading
from collections.abc import Hashable, Iterator
from typing import Any

import plugrad as pg
from plugrad.engine import context
from plugrad.engine.profiling import unwatched
from plugrad.random.generator import Generator


class DefaultGenerator(Generator):
    """A generator that can also name streams for child processes, without moving its own.

    What that takes is kept in Python, since a forked child may be unable to use a backend.
    """

    def seed(self, seed: int | None = None) -> None:
        """Restart the stream from `seed`, or from fresh entropy."""
        self._restart(int.from_bytes(os.urandom(8)) if seed is None else seed.__index__())
        if seed is not None:
            _seed_spawned_children()

    def _restart(self, seed: int) -> None:
        super().seed(seed)
        self._origin = seed % 2**64, 0
        self._turns: dict[Hashable, Iterator[int]] = {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go back to a position from `state_dict`."""
        super().load_state_dict(state)
        if context.current().scope is context.ROOT:  # under a transform the values are unknown
            # The turns go on: restoring one position each epoch must not repeat the workers.
            self._origin = int(state["key"]) % 2**64, int(state["counter"])
            _seed_spawned_children()

    def _take_turn(self, purpose: Hashable) -> int:
        """How many turns were taken for `purpose` since the generator was seeded."""
        return next(self._turns.setdefault(purpose, itertools.count()))

    def _seed_for_child(self) -> int:
        lineage = *self._origin, self._take_turn("child")
        return int.from_bytes(hashlib.blake2b(repr(lineage).encode(), digest_size=8).digest())

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is an ordinary generator."""
        stream = {k: v for k, v in vars(self).items() if k not in ("_origin", "_turns")}
        return object.__new__, (Generator,), stream


class _Thread(threading.local):
    generator: DefaultGenerator | None = None
    child_seed: int | None = None


_thread = _Thread()
_process: dict[str, DefaultGenerator] = {}  # `setdefault` needs no lock, which a fork could strand


def _existing() -> DefaultGenerator | None:
    return _thread.generator or _process.get("generator")


@contextlib.contextmanager
def drawing_from(key: pg.Tensor) -> Iterator[None]:
    """In this block, a thread's draws are a pure function of `key`, which may be traced."""
    outer, generator = _thread.generator, object.__new__(DefaultGenerator)
    generator._key, generator._counter = key, pg.zeros((), pg.int64, device=key.device)
    try:
        _thread.generator = generator
        yield
    finally:
        _thread.generator = outer


def _current() -> DefaultGenerator:
    # Its entropy is taken once, and is no effect of a jitted function that happens to draw first.
    return _existing() or _process.setdefault("generator", unwatched(DefaultGenerator))


def default_generator() -> Generator:
    """The generator behind this module's functions, on this thread."""
    generator = _current()
    if (trace := context.current().trace) is not None:
        while trace.parent is not None:
            trace = trace.parent
        trace.probes[default_generator] = generator
    return generator


def seed(seed: int | None = None) -> None:
    """Seed the default generator.

    A thread other than the main one gets a stream of its own by calling this; until it does,
    it shares the main thread's. Each process that is started afterwards gets its own stream,
    which follows from the seed.
    """
    if threading.current_thread() is not threading.main_thread() and _thread.generator is None:
        _thread.generator = DefaultGenerator()
    default_generator().seed(seed)


def _begin_child(seed: int) -> None:
    # On the host, so that the child starts no other backend. The state follows the draws.
    with context.eagerly(), pg.use_backend("numpy"):
        generator = _process["generator"] = _current()
        generator._restart(seed)


def _before_fork() -> None:
    generator = _existing()
    _thread.child_seed = None if generator is None else generator._seed_for_child()


def _after_fork() -> None:
    if _thread.child_seed is not None:
        _begin_child(_thread.child_seed)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


class _Inheritance:
    """Pickled, it takes the seed for a child. Unpickled, it seeds that child."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (_current()._seed_for_child(),)


def _inherit(seed: int) -> _Inheritance:
    _begin_child(seed)
    return _Inheritance()


def _seed_spawned_children() -> None:
    import multiprocessing

    # Spawning has no hook. But it pickles the parent's `_config` for each child, which unpickles
    # it after importing the main module, and so after any seeding at that module's top level.
    process: Any = multiprocessing.current_process()
    process._config["plugrad.random"] = _Inheritance()
