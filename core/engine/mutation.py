"""What writing to a tensor means for its history."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from plugrad.engine import context
from plugrad.engine.autodiff.node import history
from plugrad.engine.catalog import OPS
from plugrad.engine.cell import Cell, Detour, commit, read, require_writable, write
from plugrad.engine.dispatch import bind
from plugrad.engine.value import Value

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.op import Op


def after_update(tensor: Tensor, new: Value) -> Value:
    """What `tensor` holds after `x[i] = v` or `x += v` has computed `new`."""
    old = read(tensor)
    if old.level is None and old.node is None:
        return new
    if not context.current().grad_enabled:
        return _in_place_of(old, new, OPS["unrecorded_write"])
    if new.level is None and history(old, tensor) == "leaf":
        raise RuntimeError(
            "cannot write to a leaf that requires a gradient while the tape records. "
            "Write inside `with pg.no_grad():`, or write to a copy: x = x.clone()"
        )
    return new


def keep_history(old: Value, new: Value) -> Value:
    """The elements of `new` in the place of `old`: derivatives take no notice of the change."""
    return _in_place_of(old, new, OPS["straight_through"])


def same_history(old: Value, new: Value) -> Value:
    """A graph's result `new`, where the tape inside the trace saw no change to `old`."""
    if old.level is not None or new.level is not None or old.node is None:
        return new  # the graph itself tells transforms what the write means
    return _in_place_of(old, new, OPS["unrecorded_write"])


def _in_place_of(old: Value, new: Value, op: Op) -> Value:
    """`new` at the place of `old` on the tape. `op` says what the write means to transforms."""
    if old.level is not None or new.level is not None:
        with context.changed(grad_enabled=True):  # the tape may lie underneath the boxes
            return bind(op, (old, new))[0] if old.spec.inexact else new
    if old.node is not None and not new.spec.inexact:
        raise TypeError(f"a tensor that requires a gradient cannot hold {new.spec.dtype.name}")
    if context.current().trace is not None and old.spec is new.spec and old.spec.inexact:
        with context.changed(grad_enabled=True):  # so that the graph says so too
            (new,) = bind(op, (old.with_node(None), new.with_node(None)))
    return new.with_node(old.node)


def assign(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Overwrite each first tensor with the second, unrecorded: all of them or none.

    A target takes the shape, dtype and device of its source, and stays the leaf that it was.

    Args:
        pairs: `(target, source)` tensors.

    >>> w = pg.ones(2, requires_grad=True)
    >>> pg.extend.assign([(w, w * 3)])
    >>> w.tolist(), w.is_leaf
    ([3.0, 3.0], True)
    """
    pairs = list(pairs)
    tracing = context.current().trace is not None  # the graph may be differentiated later
    detach = OPS["stop_gradient"]
    values = [
        bind(detach, (read(x),))[0] if tracing or x.requires_grad else read(x) for _, x in pairs
    ]
    targets, written = [], []
    for (target, _), value in zip(pairs, values, strict=True):
        if not (isinstance(target._scope, Detour) and target._scope.assign(target, value)):
            targets.append(target)
            written.append(keep_history(read(target), value))
    write_all(targets, written)


def write_all(cells: Sequence[Cell], values: Sequence[Value]) -> None:
    """Write to every cell, or to none."""
    if context.current().scope is context.ROOT:
        commit(cells, ["_value"] * len(cells), values)
        return
    for cell, value in zip(cells, values, strict=True):
        require_writable(cell, value)
    for cell, value in zip(cells, values, strict=True):
        write(cell, value)
