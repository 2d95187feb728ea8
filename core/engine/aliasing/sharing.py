"""Making two tensors share their elements, or part: `detach()`, and assigning to `.data`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.aliasing.copies import (
    Snapshot,
    as_array,
    as_in_pytorch,
    is_scalar,
    linked_copy,
    origin_of,
)
from plugrad.engine.aliasing.cuts import all_of
from plugrad.engine.aliasing.views import (
    View,
    attach,
    has_views,
    own_elements,
    path_of,
    require_inside,
    separate,
    settle,
    view_of,
)
from plugrad.engine.autodiff.node import history
from plugrad.engine.cell import Cell, owner, read, wrap, write
from plugrad.engine.context import current
from plugrad.engine.errors import CrossesTrace
from plugrad.engine.history import detached, keep_history
from plugrad.engine.references import is_unshared

if TYPE_CHECKING:
    from plugrad import Tensor


def detach(x: Cell) -> Tensor:
    """The elements of `x` with no history."""
    if is_scalar(x):
        return linked_copy(x, all_of(read(x).spec), is_detached=True)
    value, (root, path) = detached(read(x)), path_of(x)
    if current().is_plain and history(read(root), root) == "computed":
        # A view would keep its base's whole history alive, so the base becomes a view as well.
        elements = wrap(detached(read(root)))
        attach(root, as_array(elements), all_of(path.whole), is_detached=True)
        root = elements
    result = view_of(root, path, value)
    result._scope.is_detached = True  # type: ignore[attr-defined]
    return as_array(result)


def leave(cell: Cell) -> None:
    """Part `cell` from its base and from its views, which keep the elements that they show."""
    if (trace := owner(cell, current().trace)) is not None:
        _leave_from_inside(cell)
        place = trace.places.pop(id(cell), None)
    else:
        place, cell._place = cell._place, None
        if place is not None and place.is_array:
            as_array(cell)
    if place is not None:
        place.heir = heir = as_array(wrap(read(cell)))
        if type(view := cell._scope) is View:
            attach(heir, view.base, view.cut, view.is_detached)
    separate(cell)


def _leave_from_inside(cell: Cell) -> None:
    """A trace cannot reach the views that it did not make. `jit` looks for those at each call."""
    trace = current().trace
    assert trace is not None
    if type(cell._scope) is View:
        require_inside(cell, "gives other data to a view from outside it")
    trace.access(cell).rebound = True
    is_seen = trace.body_of is not None and has_views(cell)
    while (trace := owner(cell, trace.parent)) is not None:
        trace.access(cell).rebound = True
        is_seen |= id(cell) in trace.places and not is_unshared(trace.places, id(cell))
    if is_seen:
        raise CrossesTrace("a loop or a branch gives other data to a tensor that has views")


def share(cell: Cell, source: Cell) -> None:
    """`cell.data = source`: from now on they have the same elements, and each its own history."""
    is_value = is_scalar(source) or read(source).level is not None
    if not is_value:
        as_in_pytorch(source)
        (root, path), (own_root, own_path) = path_of(source), path_of(cell)
        if root is own_root and path.steps == own_path.steps:  # as after `x.data += 1`
            return
        is_value = path.is_read_only or type(origin_of(root)) is Snapshot
        del root, own_root
    new = keep_history(read(cell), detached(own_elements(source) if is_value else read(source)))
    leave(cell)
    write(cell, new)
    as_array(cell)
    if is_value:
        return
    settle(source)
    # Only one of the two can hold the elements. That had better not be a temporary.
    is_lasting = type(source) is not pg.Tensor or history(read(source), source) == "leaf"
    (root, path), trace = path_of(source), current().trace
    if owner(cell, trace) is not None and owner(root, trace) is None and not path.steps:
        attach(root, cell, all_of(new.spec), is_detached=True)  # a trace cannot change `cell`
    elif type(source._scope) is View or is_lasting or owner(source, trace) is not None:
        attach(cell, root, path, is_detached=True)
    else:
        attach(source, cell, all_of(new.spec), is_detached=True)
