"""Non-blocking MPI calls, made in one order while the program gets on with something else."""

from __future__ import annotations

import collections
import threading
import time
from collections.abc import Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

_SPIN_SECONDS = 1e-3  # ranks that are in step arrive within this
_POLL_SECONDS = 5e-4  # seldom enough to cost little, and too short for a socket to run dry


class Call(NamedTuple):
    """A request that MPI is working on."""

    request: Any
    awaits_latecomers: bool = False

    def wait(self) -> None:
        if not self.awaits_latecomers:
            self.request.Wait()
            return
        # A blocking call would spin on a core that a slower rank may need, and ignore Ctrl-C.
        start = time.monotonic()
        while not self.request.Test():
            if (waited := time.monotonic() - start) > _SPIN_SECONDS:
                time.sleep(min(waited / 50, 0.01))


Result = TypeVar("Result")
Task: TypeAlias = Generator[Call, None, Result]
"""Yields each call that must complete before it goes on."""


def run(task: Task[Any]) -> None:
    """Take a task to its end."""
    for call in task:
        call.wait()


class Backlog:
    """Tasks that run one after another. They must not raise.

    MPI moves data only while it is being called, so a thread looks in at intervals. It sleeps in
    between, as MPI's own waiting would spin on a core that is computing.
    """

    def __init__(self) -> None:
        self.may_use_a_thread = False
        self._tasks: collections.deque[Task[None]] = collections.deque()
        self._call: Call | None = None  # the first task's
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def add(self, task: Task[None]) -> None:
        """Start `task`, or have it follow the others."""
        with self._changed:
            self._tasks.append(task)
            self._advance(wait=False)
            self._changed.notify()
        if self.may_use_a_thread and self._thread is None:
            self._thread = threading.Thread(target=self._poll, name="plugrad-mpi", daemon=True)
            self._thread.start()

    def finish(self) -> None:
        """Do whatever is left, in the caller's thread."""
        with self._changed:
            self._advance(wait=True)

    def _advance(self, wait: bool) -> None:
        while self._tasks:
            if self._call is not None:
                if wait:
                    self._call.wait()
                elif not self._call.request.Test():
                    return
            self._call = next(self._tasks[0], None)
            if self._call is None:
                self._tasks.popleft()

    def _poll(self) -> None:
        with self._changed:
            while True:
                self._changed.wait(_POLL_SECONDS if self._tasks else None)
                self._advance(wait=False)
