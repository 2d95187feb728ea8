"""Writing into a tensor's array, unseen by other tensors, other threads and signal handlers."""

from __future__ import annotations

import _signal  # `signal` wraps each answer in an enum, slowly
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from plugrad.engine.catalog import OPS
from plugrad.engine.cell import Cell, Detour, commit, read
from plugrad.engine.context import ROOT
from plugrad.engine.references import is_sole_holder
from plugrad.engine.turns import in_turn
from plugrad.engine.value import Value

Result = TypeVar("Result")

_SIGNALS = sorted(_signal.valid_signals())


class _Busy(Detour):
    """The scope of a cell whose array is being overwritten. A read waits for the writer's turn."""

    def read(self, cell: Cell) -> Value:
        return in_turn((), (cell,), _read_in_turn, cell)


def _read_in_turn(cell: Cell) -> Value:
    # If it is still busy, then a signal's handler has interrupted the writer.
    return _copied(cell._value) if cell._scope is BUSY else read(cell)


BUSY = _Busy(ROOT)


def _copied(value: Value) -> Value:
    plan = OPS["materialize"].plan([value.spec])
    return Value(plan.kernel(value.data), value.spec, value.node)


def hold_alone(cell: Cell) -> None:
    """Have nothing but `cell`, which is busy, hold its array."""
    if not is_sole_holder(cell) and cell._place is not None:
        cell._place.drop_caches()
    if not is_sole_holder(cell):
        cell._value = _copied(cell._value)


class Postponement:
    """A `with` block in which, from `begin` on, signal handlers wait for the end of the block."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] | None = None
        self._arrived: dict[int, Any] = {}

    def __enter__(self) -> Postponement:
        return self

    def begin(self, spares_interrupt: bool = False) -> None:
        """With `spares_interrupt`, Python's own handler of Ctrl-C still raises at once."""
        if self._handlers is None and threading.current_thread() is threading.main_thread():
            found = list(map(_signal.getsignal, _SIGNALS))
            self._handlers = dict(itertools.compress(zip(_SIGNALS, found), map(callable, found)))  # noqa: B905
            if (
                spares_interrupt
                and self._handlers.get(_signal.SIGINT) is _signal.default_int_handler
            ):
                del self._handlers[_signal.SIGINT]
            for number in self._handlers:
                _signal.signal(number, self._arrived.__setitem__)

    def __exit__(self, *exception: object) -> None:
        if self._handlers is not None:
            _restore(self._handlers, self._arrived)


def overwriting(cells: Sequence[Cell], step: Callable[..., Result], *args: Any) -> Result:
    """`step(*args)`, which writes into the arrays of `cells`.

    It must be their writer's turn, with signals postponed: half-way, no state is whole.
    """
    try:
        commit(cells, itertools.repeat("_scope"), itertools.repeat(BUSY))
        for cell in cells:
            hold_alone(cell)
        return step(*args)
    finally:
        commit(cells, itertools.repeat("_scope"), itertools.repeat(ROOT))


def _restore(handlers: dict[int, Any], arrived: dict[int, Any]) -> None:
    """Put the handlers back, then run those whose signals came, even if one of them raises."""
    try:
        for number, handler in handlers.items():
            _signal.signal(number, handler)
    except BaseException:  # from one that was back already
        _restore(handlers, arrived)
        raise
    _deliver(handlers, list(arrived.items()))


def _deliver(handlers: dict[int, Any], arrived: list[tuple[int, Any]]) -> None:
    if arrived:
        (number, frame), *later = arrived
        try:
            handlers[number](number, frame)
        finally:
            _deliver(handlers, later)
