"""Carrying a write to the tensor that has the elements, whole and in its thread's turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any, TypeVar

import plugrad as pg
from plugrad.engine.aliasing.copies import Snapshot, origin_of
from plugrad.engine.aliasing.cuts import MATERIALIZE, Cut
from plugrad.engine.aliasing.sharing import leave
from plugrad.engine.aliasing.views import View, own_elements, require_inside, root_of, settle
from plugrad.engine.cell import Cell, commit, read, read_own, wrap, write_all, write_grad
from plugrad.engine.context import ROOT, current
from plugrad.engine.dispatch import bind
from plugrad.engine.exclusive import BUSY
from plugrad.engine.history import after_update, detached, is_tracked, keep_history
from plugrad.engine.references import is_sole_holder
from plugrad.engine.turns import in_turn
from plugrad.engine.value import Value

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.op import Op
    from plugrad.engine.plan import Params

Result = TypeVar("Result")


class Writes:
    """Writes to any tensors, which take effect together or not at all."""

    def __init__(self) -> None:
        self.cells: dict[int, Cell] = {}
        self.values: dict[int, Value] = {}
        self._afterwards: list[tuple[Any, str, Any]] = []

    def read(self, cell: Cell) -> Value:
        """What `cell` would hold after the writes so far."""
        view = cell._scope
        if type(view) is not View or id(root_of(cell)) not in self.values:
            return self.values.get(id(cell)) or read(cell)
        value = view.of(self.read(view.base))
        own = self.values.get(id(cell)) or (read_own(cell) if view.has_history else None)
        return value if own is None else keep_history(own, value)

    def add(self, cell: Cell, new: Value, recorded: bool) -> None:
        """Give `cell` the elements of `new`, and if `recorded` its history too."""
        view = cell._scope
        if type(view) is not View:
            old = self.read(cell)
            self._set(cell, after_update(cell, old, new) if recorded else keep_history(old, new))
            if cell._place is not None and cell._place.origin is not None:
                self._pass_on(cell, new)
            return
        if not view.is_simple:
            if recorded:
                self._record(cell, view, new)
            new, recorded = detached(new), False
        elif recorded and current().grad_enabled and view.stopped >= 0:
            self._afterwards.append((view, "stopped", -1))
        self.add(view.base, view.cut.put(self.read(view.base), new), recorded)

    def _set(self, cell: Cell, value: Value) -> None:
        self.cells[id(cell)], self.values[id(cell)] = cell, value

    def _record(self, cell: Cell, view: View, new: Value) -> None:
        """The part of a write that concerns the history that a view has of its own."""
        old = self.read(cell)
        own = after_update(cell, old, new)
        # Whether a traced value has a derivative depends on who calls the graph.
        is_traced = view.trace is not None and view.trace is current().trace
        if is_traced or own.node is not old.node or own.level is not None:
            if not view.has_history:
                require_inside(cell, "gives a history to a detached view from outside it")
                self._afterwards.append((view, "has_history", True))
            self._set(cell, own)

    def _pass_on(self, cell: Cell, new: Value) -> None:
        origin = origin_of(cell)
        source = origin.source() if type(origin) is Snapshot and origin.is_live() else None
        if source is None or not read(source).spec._matches(new.spec):
            self._afterwards.append((cell._place, "origin", None))
            return
        require_inside(cell, "writes to a model through a state_dict from outside it")
        self.add(source, detached(new), recorded=False)
        self._afterwards.append((origin, "seen", self.values[id(root_of(source))]))

    def commit(self, grads: Sequence[tuple[Cell, Tensor]] = ()) -> None:
        """Carry the writes out, and give each cell in `grads` its new `.grad`."""
        stores = self._afterwards
        if current().scope is ROOT:
            stores += zip(self.cells.values(), repeat("_value"), self.values.values())
            stores += [(cell, "_grad", grad) for cell, grad in grads]
        else:
            write_all(self.cells.values(), self.values.values())
            for cell, grad in grads:
                write_grad(cell, grad)
        if stores:
            commit(*zip(*stores, strict=True))


def as_writer(cells: Iterable[Cell], function: Callable[..., Result], *args: Any) -> Result:
    """`function(*args)`, while no other thread writes to the elements of `cells`."""
    if current().trace is not None:
        return function(*args)
    return in_turn(holders_of(cells), (), function, *args)


def holders_of(cells: Iterable[Cell]) -> list[Cell]:
    """The cells that writes to `cells` end up in."""
    holders = []
    for cell in cells:
        holders.append(root := cell if cell._scope is ROOT else root_of(cell))
        if root._place is not None and type(origin := root._place.origin) is Snapshot:
            source = origin.source()
            holders += [] if source is None else [root_of(source)]
    return holders


def store(cell: Cell, new: Value, recorded: bool = True) -> None:
    """Give `cell` the elements of `new`. It must be the turn of its writer."""
    if type(cell._scope) is View and not settle(cell) and write_in_place(cell, None, new):
        return
    writes = Writes()
    writes.add(cell, new, recorded)
    writes.commit()


def store_op(cell: Cell, op: Op, operands: Sequence[Value], params: Params = ()) -> None:
    """`store` of `op(cell, *operands)`, in place if nobody could tell."""
    settle(cell)
    if cell._scope is ROOT and _can_overwrite(cell, operands):
        plan = op.plan([cell._value.spec, *(value.spec for value in operands)], params)
        overwrite, arrays = plan.device.backend.overwrite, [value.data for value in operands]
        if plan.targets is None and _overwrite(cell, lambda x: overwrite(plan, x, *arrays)):
            return
    store(cell, bind(op, [read(cell), *operands], params)[0])


def write_in_place(cell: Cell, cut: Cut | None, new: Value) -> bool:
    """Write `new`, which may be 0-d, to `cut` of `cell` if nobody could tell. True if it did."""
    root, is_recorded = cell, True
    while type(view := root._scope) is View:
        if view.has_history and is_recorded and current().grad_enabled:
            return False
        view.drop_cache()
        root, cut = view.base, view.cut if cut is None else view.cut.then(cut)
        is_recorded = is_recorded and not view.is_detached
    assert cut is not None
    if (
        not (cut.is_part and cut.is_fixed)
        or cut.is_read_only
        or new.spec.device is not cut.spec.device
    ):
        return False
    if root._scope is not ROOT or not _can_overwrite(root, (new,), is_recorded):
        return False
    return _overwrite(root, cut.spec.device.backend.overwrite_view, cut.on_arrays, new.data)


def _can_overwrite(root: Cell, operands: Sequence[Value], is_recorded: bool = True) -> bool:
    now = current()
    if not now.is_plain or (root._place is not None and root._place.origin is not None):
        return False
    if is_recorded and now.grad_enabled and root._value.node is not None:
        return False
    return not any(map(is_tracked, operands))


def _overwrite(root: Cell, overwrite: Callable[..., bool], *args: Any) -> bool:
    try:
        root._scope = BUSY
        if root._place is not None:
            root._place.drop_caches()
        if not is_sole_holder(root):
            return False
        # What was derived from the old value goes with it.
        root._value = Value(root._value.data, root._value.spec, root._value.node)
        return overwrite(root._value.data, *args)
    finally:
        root._scope = ROOT


def apart_from(cell: Cell, source: Cell) -> Value:
    """The value of `source`, in an array that leaves that of `cell` free to change in place."""
    if type(source._scope) is View and current().is_plain and root_of(source) is root_of(cell):
        return MATERIALIZE(read(source))
    return read(source)


def assign(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Overwrite each first tensor with the second, unrecorded: all of them or none.

    A target takes the shape, dtype and device of its source, and stays the leaf that it was. If
    those change, it no longer shares its elements with any view.

    Args:
        pairs: `(target, source)` tensors.
    """
    pairs = list(pairs)
    as_writer([target for target, _ in pairs], _assign, pairs)


def add_changes(pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
    """`assign`, where an element that several targets share gets the sum of their changes."""
    as_writer([target for target, _ in pairs], _assign, pairs, True)


def _assign(pairs: Sequence[tuple[Tensor, Tensor]], adds_up: bool = False) -> None:
    values = [detached(own_elements(source)) for _, source in pairs]
    for (target, _), value in zip(pairs, values, strict=True):
        if target._scope is not ROOT:
            settle(target)
        if (spec := read(target).spec) is not value.spec and not spec.like()._matches(
            value.spec.like()
        ):
            leave(target)
    writes = Writes()
    for (target, _), value in zip(pairs, values, strict=True):
        if adds_up and id(root_of(target)) in writes.values:
            old, now, new = (wrap(detached(x)) for x in (read(target), writes.read(target), value))
            value = read(pg.where(now == old, new, now + (new - old)))
        writes.add(target, value, recorded=False)
    writes.commit()
