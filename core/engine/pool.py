"""Reusing large arrays that nothing holds any more."""

from __future__ import annotations

import collections
import math
import threading
import weakref
from typing import Any

from plugrad.engine.references import is_unshared
from plugrad.engine.spec import Spec

_SLACK = 64 * 2**20
_WARM = 4  # so many of the newest arrays may still be in cache


class ArrayPool:
    """Remembers a backend's arrays, and hands each out again once nothing else holds it.

    Fresh memory costs a page fault for every 4 KiB, which is as much as an elementwise op on it.
    Like a garbage collector, the pool lets its idle arrays go whenever it has grown by half. So it
    does when it meets a new spec, since then sizes may be changing, and the old ones be over.

    Args:
        max_bytes: The most that it remembers, in use or idle.

    >>> pool, spec = pg.extend.ArrayPool(), pg.extend.Spec((2**15,), pg.float32, pg.ones(1).device)
    >>> array = pool.keep(spec, np.empty(spec.shape, spec.dtype))
    >>> pool.take(spec) is None
    True
    >>> del array
    >>> pool.take(spec).shape
    (32768,)
    """

    def __init__(self, max_bytes: float = math.inf) -> None:
        self._max_bytes = max_bytes
        self._shelves: dict[Spec, collections.deque[Any]] = {}  # the newest first
        self._known: weakref.WeakSet[Spec] = weakref.WeakSet()
        self._bytes = 0
        self._sweep_at = min(_SLACK, max_bytes)
        # Never waited for: a caller that finds it taken, as after a fork, does without the pool.
        self._lock = threading.Lock()

    def suits(self, spec: Spec) -> bool:
        """Whether an array of this size is worth pooling."""
        return 2**14 <= spec.nbytes <= self._max_bytes / 8

    def take(self, spec: Spec) -> Any:
        """An idle array, which the pool forgets, or None."""
        if self._lock.locked():
            return None
        with self._lock:
            if (shelf := self._shelves.get(spec)) is None or (index := _find_idle(shelf)) is None:
                return None
            array = shelf[index]
            del shelf[index]
            self._bytes -= spec.nbytes
            return array

    def keep(self, spec: Spec, array: Any) -> Any:
        """Remember `array`, and return it."""
        if spec not in self._known:
            self._known.add(spec)
            self.sweep()
        elif self._bytes + spec.nbytes > self._sweep_at:
            self.sweep()
        if self._bytes + spec.nbytes <= self._max_bytes and not self._lock.locked():
            with self._lock:
                self._shelves.setdefault(spec, collections.deque()).appendleft(array)
                self._bytes += spec.nbytes
        return array

    def sweep(self, forget: bool = False) -> None:
        """Let the idle arrays go; with `forget`, the others too."""
        if self._lock.locked():
            return
        with self._lock:
            kept = {} if forget else {s: _in_use(a) for s, a in self._shelves.items()}
            self._shelves = {spec: arrays for spec, arrays in kept.items() if arrays}
            self._bytes = sum(spec.nbytes * len(arrays) for spec, arrays in kept.items())
            self._sweep_at = 1.5 * self._bytes + _SLACK


def _find_idle(shelf: collections.deque[Any]) -> int | None:
    """One of the newest, or else the oldest. Those in use go to the front, out of the way."""
    for index in range(min(_WARM, len(shelf))):
        if is_unshared(shelf, index):
            return index
    for _ in range(len(shelf) - _WARM):
        if is_unshared(shelf, -1):
            return -1
        shelf.rotate()
    return None


def _in_use(shelf: collections.deque[Any]) -> collections.deque[Any]:
    return collections.deque([shelf[i] for i in range(len(shelf)) if not is_unshared(shelf, i)])
