"""Threads take turns at the tensors that they share, so that no write is lost or seen in part.

Whoever is about to write, or to read many tensors as of one moment, joins a queue with a list of
them. It waits only for those ahead of it that it conflicts with. So threads that train different
models, or that only read one, run side by side, and a busy thread cannot starve another.
"""

from __future__ import annotations

import copy
import sys
import threading
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from plugrad.engine.cell import Cell

Result = TypeVar("Result")

EVERYTHING: Collection[Any] = (object(),)
"""As what is read, every tensor. As what is written, whatever any turn is for."""

_RECHECK = 0.05  # seconds: Ctrl-C may land between the end of a turn and the call that tells of it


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


def at_one_moment(function: Callable[..., Result], *args: Any) -> Result:
    """`function(*args)`, between the steps and the writes of other threads."""
    return in_turn((), EVERYTHING, function, *args)


def deep_copy(obj: Result, memo: dict[int, Any]) -> Result:
    """What `deepcopy` does for a class with no `__deepcopy__`, at one moment."""
    reconstruct: Callable[..., Result] = copy._reconstruct  # type: ignore[attr-defined]
    return at_one_moment(lambda: reconstruct(obj, memo, *obj.__reduce_ex__(4)))


def _wait(turn: Turn) -> None:
    with _Waiting.room:
        idle = None
        while _is_blocked(turn, idle):
            was_woken = _Waiting.room.wait(_RECHECK)
            idle = None if was_woken else _idle_thread()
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


def _idle_thread() -> int | None:
    """The main thread, if the user's code there, such as a signal's handler, waits for another.

    A turn that it has interrupted must hold nobody up. What that turn writes is still whole.
    """
    main = threading.main_thread().ident
    frame, packages = sys._current_frames().get(main or 0), []
    while frame is not None and "plugrad" not in packages:
        packages.append(str(frame.f_globals.get("__name__")).partition(".")[0])
        frame = frame.f_back
    is_users = not sys.stdlib_module_names.issuperset(packages[:-1])
    return main if packages[:1] == ["threading"] and is_users else None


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
