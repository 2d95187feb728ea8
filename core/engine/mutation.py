"""What writing to a tensor means for its history."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.autodiff.node import history
from plugrad.engine import context
from plugrad.engine.cell import commit, read, write
from plugrad.engine.dispatch import bind
from plugrad.engine.value import Value

if TYPE_CHECKING:
    from plugrad.engine.tensor import Tensor


def after_update(tensor: Tensor, new: Value) -> Value:
    """What `tensor` holds after `x[i] = v` or `x += v` has computed `new`."""
    old = read(tensor)
    if old.level is not None or old.node is None or new.level is not None:
        return new
    if not context.current().grad_enabled:
        return keep_history(old, new)
    if history(old, tensor) == "leaf":
        raise RuntimeError(
            "cannot write to a leaf that requires a gradient while the tape records. "
            "Write inside `with pg.no_grad():`, or write to a copy: x = x.clone()"
        )
    return new


def keep_history(old: Value, new: Value) -> Value:
    """The elements of `new` in the place of `old`: derivatives take no notice of the change."""
    straight_through = pg.ops.conversion.straight_through
    if old.level is not None or new.level is not None:
        return bind(straight_through, (old, new))[0] if old.spec.inexact else new
    if old.node is not None and not new.spec.inexact:
        raise TypeError(f"a tensor that requires a gradient cannot hold {new.spec.dtype.name}")
    if context.current().trace is not None and old.spec is new.spec and old.spec.inexact:
        with context.changed(grad_enabled=True):  # so that the graph says so too
            (new,) = bind(straight_through, (old.with_node(None), new.with_node(None)))
    return new.with_node(old.node)


def assign(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Overwrite each first tensor with the second, unrecorded: all of them or none.

    A target takes the shape, dtype and device of its source, and stays the leaf that it was.
    """
    pairs = list(pairs)
    targets = [target for target, _ in pairs]
    values = [
        keep_history(read(target), read(source.detach() if source.requires_grad else source))
        for target, source in pairs
    ]
    if context.current().scope is context.ROOT:
        commit(targets, ["_value"] * len(targets), values)
    else:
        for target, value in zip(targets, values, strict=True):
            write(target, value)


def _holders(tensor: Any) -> tuple[int, int]:
    return sys.getrefcount(tensor._value), sys.getrefcount(tensor._value.data)


class _Probe:
    _value = Value([], None)  # type: ignore[arg-type]


_SOLE_HOLDER = _holders(_Probe)


def owns_its_array(tensor: Tensor) -> bool:
    """Whether nothing but `tensor` can reach its array, so that it may be changed in place."""
    return (
        context.current().scope is context.ROOT
        and tensor._scope.trace is None
        and tensor._value.level is None
        and _holders(tensor) == _SOLE_HOLDER
    )
