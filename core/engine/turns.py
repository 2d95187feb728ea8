"""Threads take turns at the tensors that they share, so that no write is lost or seen in part.

Whoever is about to write, or to read many tensors as of one moment, joins a queue with a list of
them. It waits only for those ahead of it that it conflicts with. So threads that train different
models, or that only read one, run side by side, and a busy thread cannot starve another.
"""

from __future__ import annotations

import copy
import signal
import sys
import threading
import types
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from plugrad.engine.cell import Cell

Result = TypeVar("Result")

EVERYTHING: Collection[Any] = (object(),)
"""As what is read, every tensor. As what is written, whatever any turn is for."""

_RECHECK = 0.05  # seconds: Ctrl-C may land between the end of a turn and the call that tells of it
_DEADLOCK = 2.0  # seconds: a trace that waits so long may be waiting for a thread that it holds up


class Turn:
    __slots__ = ("is_waiting", "reads", "thread", "writes")
    is_waiting: bool
    reads: Collection[Any]
    thread: int
    writes: Collection[Any]


class _Waiting:
    room = threading.Condition()


queue: dict[Turn, None] = {}
_this_thread = threading.get_ident


def in_turn(
    writes: Collection[Any], reads: Collection[Any], function: Callable[..., Result], *args: Any
) -> Result:
    """`function(*args)`, while no other thread's turn writes to any of these, or reads `writes`."""
    turn = Turn()
    turn.writes = writes
    turn.reads = reads
    turn.thread = _this_thread()
    try:
        # Python switches threads only at calls and loops, so none can come between these two.
        turn.is_waiting, queue[turn] = True if queue else False, None  # noqa: SIM210
        if turn.is_waiting:
            _wait(turn)
        return function(*args)
    finally:
        queue.pop(turn, None)
        if queue:
            _wake()


def before_any_fork(function: Callable[..., Result], *args: Any) -> Result:
    """`function(*args)` in a turn that claims nothing. Any turn of this thread's does as well."""
    for turn in list(queue):
        if turn.thread == _this_thread() and not turn.is_waiting:
            return function(*args)
    return in_turn((), (), function, *args)


def at_one_moment(function: Callable[..., Result], *args: Any) -> Result:
    """`function(*args)`, between the steps and the writes of other threads."""
    return in_turn((), EVERYTHING, function, *args)


def deep_copy(obj: Result, memo: dict[int, Any]) -> Result:
    """What `deepcopy` does for a class with no `__deepcopy__`, at one moment."""
    reconstruct: Callable[..., Result] = copy._reconstruct  # type: ignore[attr-defined]
    return at_one_moment(lambda: reconstruct(obj, memo, *obj.__reduce_ex__(4)))


def _wait(turn: Turn) -> None:
    with _Waiting.room:
        main, stalled = threading.main_thread().ident, 0.0
        while _is_blocked(turn, main if stalled and stalled >= _patience() else None):
            was_woken = _Waiting.room.wait(_RECHECK)
            stalled = stalled + _RECHECK if not was_woken and _waits_in_users_code(main) else 0.0
        turn.is_waiting = False


def _wake() -> None:
    with _Waiting.room:
        _Waiting.room.notify_all()


def _is_blocked(turn: Turn, idle: int | None) -> bool:
    turns = list(queue)
    ahead = turns[: turns.index(turn)]
    rivals = [other for other in turns if not other.is_waiting]
    # A turn inside another skips the queue, since those in it may be waiting for the outer one.
    is_nested = any(other.thread == turn.thread for other in ahead)
    return any(
        _disturbs(turn, other, is_nested) or _disturbs(other, turn, is_nested)
        for other in (rivals if is_nested else rivals + ahead)
        if other.thread not in (turn.thread, idle)
    )


def _waits_in_users_code(thread: int | None) -> bool:
    """Whether the user's code has interrupted a turn there, and waits for another thread."""
    frame, packages = sys._current_frames().get(thread or 0), []
    while frame is not None and "plugrad" not in packages:
        packages.append(str(frame.f_globals.get("__name__")).partition(".")[0])
        frame = frame.f_back
    return packages[:1] == ["threading"] and not sys.stdlib_module_names.issuperset(packages[:-1])


def _patience() -> float:
    """How long such code on the main thread may hold others up.

    A signal's handler runs only while state is whole. Else it is a function in mid-trace.
    """
    handlers = filter(callable, map(signal.getsignal, signal.valid_signals()))
    is_native = types.BuiltinFunctionType | types.MethodWrapperType  # as a postponed one is
    return _DEADLOCK if all(isinstance(handler, is_native) for handler in handlers) else 0.0


def _disturbs(writer: Turn, other: Turn, is_nested: bool) -> bool:
    if writer.writes is EVERYTHING:
        return True
    if other.reads is EVERYTHING:  # a trace counts too, unless two could wait for each other
        return any(not is_nested or isinstance(written, Cell) for written in writer.writes)
    written = set(map(id, writer.writes))
    return bool(written) and not written.isdisjoint(map(id, (*other.writes, *other.reads)))


def stop_all() -> None:
    """Wait for the turns of other threads to end, and let none begin until `resume`."""
    turn = Turn()
    turn.writes, turn.reads, turn.thread, turn.is_waiting = EVERYTHING, (), _this_thread(), True
    queue[turn] = None
    _wait(turn)


def resume(is_child: bool) -> None:
    """Undo `stop_all`. In the child of a fork, the other threads are gone."""
    for turn in list(queue):
        if turn.writes is EVERYTHING if turn.thread == _this_thread() else is_child:
            del queue[turn]
    if is_child:
        _Waiting.room = threading.Condition()
    _wake()
