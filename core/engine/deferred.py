"""Values that are computed when they are first read, so a model's discarded start costs nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from plugrad.engine import context
from plugrad.engine.cell import read, wrap
from plugrad.engine.host import upload
from plugrad.engine.spec import Spec
from plugrad.engine.value import Value

if TYPE_CHECKING:
    from plugrad import Tensor

MIN_SIZE = 2**16  # fewer elements are computed faster than they are put off


class Deferred(Value):
    """A value whose `data` slot stays empty until it is read. No reader can tell."""

    __slots__ = ("compute",)

    def __init__(self, compute: Callable[[], Any], spec: Spec, node: Any = None) -> None:
        self.compute: Callable[[], Any] | None = compute
        self.spec, self.node, self.level = spec, node, None

    def __getattr__(self, name: str) -> Any:
        if name != "data":
            raise AttributeError(name)
        if (compute := self.compute) is not None:  # or another thread has just filled the slot
            self.data, self.compute = compute(), None
        return self.data

    def with_node(self, node: Any) -> Value:
        compute = self.compute
        return super().with_node(node) if compute is None else Deferred(compute, self.spec, node)


def may_defer(spec: Spec) -> bool:
    """Whether such a value is worth putting off, and no transform has to see it being made."""
    return spec.size >= MIN_SIZE and context.current().scope is context.ROOT


def defer(compute: Callable[[], Tensor], spec: Spec) -> Tensor:
    """A tensor with the elements of `compute()`, which must give the same whenever it runs."""
    device = context.current().device

    @functools.cache
    def elements() -> Any:
        with context.eagerly(), context.changed(grad_enabled=False, watcher=None, device=device):
            return read(compute()).data

    return wrap(Deferred(elements, spec))


def lazily(convert: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`convert(x.detach())`, put off if `x` holds a random fill that has not been drawn yet.

    Args:
        convert: A pure function that keeps the shape. It is first tried on a single zero.
    """
    value = read(x)
    if type(value) is not Deferred or value.compute is None or not may_defer(value.spec):
        return convert(x.detach())
    spec, source = value.spec, wrap(value.with_node(None))
    sample = read(convert(wrap(upload(np.zeros((1,) * spec.ndim), spec.device, spec.dtype)))).spec
    return defer(lambda: convert(source), sample.like(shape=spec.shape))
