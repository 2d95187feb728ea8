"""What writing to a tensor means for its history."""

from __future__ import annotations

from plugrad.engine import context
from plugrad.engine.autodiff.node import history
from plugrad.engine.catalog import OPS
from plugrad.engine.cell import Cell
from plugrad.engine.dispatch import bind
from plugrad.engine.value import Value


def is_tracked(value: Value) -> bool:
    """Whether the tape or a transform follows `value`."""
    return value.node is not None or value.level is not None


def after_update(cell: Cell, old: Value, new: Value) -> Value:
    """What `cell` holds after `x[i] = v` or `x += v` has computed `new` from `old`."""
    now = context.current()
    if now.stopped >= cell._scope.order or (
        not now.grad_enabled and old.level is None and old.node
    ):
        return keep_history(old, new)
    if old.node is not None and new.level is None and history(old, cell) == "leaf":
        raise RuntimeError(
            "cannot write to a leaf that requires a gradient while the tape records. "
            "Write inside `with pg.no_grad():`, or write to a copy: x = x.clone()"
        )
    return new


def keep_history(old: Value, new: Value) -> Value:
    """The elements of `new` in the place of `old`: derivatives take no notice of the change."""
    straight_through = OPS["straight_through"]
    if old.level is not None or new.level is not None:
        with context.changed(grad_enabled=True):  # the tape may lie underneath the boxes
            return bind(straight_through, (old, new))[0] if old.spec.inexact else new
    if old.node is not None and not new.spec.inexact:
        raise TypeError(f"a tensor that requires a gradient cannot hold {new.spec.dtype.name}")
    if context.current().trace is not None and old.spec.inexact and old.spec._matches(new.spec):
        with context.changed(grad_enabled=True):  # so that the graph says so too
            (new,) = bind(straight_through, (old.with_node(None), new.with_node(None)))
    return new if new.node is old.node else new.with_node(old.node)


def same_history(old: Value, new: Value) -> Value:
    """A graph's result `new`, where the tape inside the trace saw no change to `old`."""
    if old.level is not None or new.level is not None or old.node is None:
        return new  # the graph itself tells transforms what the write means
    return keep_history(old, new)


def detached(value: Value) -> Value:
    """`value` with no history, in any graph that is being traced too."""
    if value.level is None and context.current().trace is None:
        return value if value.node is None else value.with_node(None)
    return bind(OPS["stop_gradient"], (value,))[0]
