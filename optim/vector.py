"""One tensor for each parameter, treated as a single vector."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import plugrad as pg
from plugrad import Tensor

Scalar: TypeAlias = float | Tensor


def like(value: Any, tensor: Tensor) -> Any:
    """`value` as an operand for `tensor`: a float64 rate must not widen a float32 update."""
    if isinstance(value, Tensor) and (value.dtype, value.device) != (tensor.dtype, tensor.device):
        return pg.asarray(value, dtype=tensor.dtype, device=tensor.device)
    return value


def snapshot(x: Tensor) -> Tensor:
    """The present elements of `x`, without history. They do not follow `x`."""
    return x.detach().clone()


def root(square: Tensor) -> Tensor:
    """A square root that is flat at 0, so that a zero gradient can be differentiated through."""
    return pg.where(square == 0, 0, pg.sqrt(square))


def is_known(x: Tensor) -> bool:
    """Whether Python can read the scalar `x`: not under `jit`, nor where `vmap` has batched it."""
    try:
        x.item()
    except pg.TraceError:
        return False
    return True


_Operator: TypeAlias = "Callable[[Vector, Vector | Scalar], Vector]"


def _operators(function: Callable[[Any, Any], Any]) -> tuple[_Operator, _Operator]:
    def forward(self: Vector, other: Any) -> Vector:
        return self.map(function, other)

    def reflected(self: Vector, other: Any) -> Vector:
        return self.map(lambda mine, theirs: function(theirs, mine), other)

    return forward, reflected


class Vector:
    """The parameters, an update or a moment: a list of tensors with arithmetic.

    Args:
        parts: A tensor for each parameter. One that takes no part in a step is a hole (None),
            which every operation skips.

    >>> import plugrad as pg
    >>> v = pg.optim.modules.Vector([pg.tensor([3.0]), None, pg.tensor(4.0)])
    >>> (2 * v).norm().item()
    10.0
    """

    __slots__ = ("parts",)
    __array_ufunc__ = None

    def __init__(self, parts: Iterable[Tensor | None]) -> None:
        self.parts: list[Any] = list(parts)

    @property
    def tensors(self) -> list[Tensor]:
        """The parts that are not holes."""
        return [part for part in self.parts if part is not None]

    def map(self, function: Callable[..., Tensor | None], *others: Any) -> Vector:
        """Apply `function` part by part. Each of `others` is a vector or a scalar."""
        columns = [x.parts if isinstance(x, Vector) else self._spread(x) for x in others]
        return Vector(
            None if any(x is None for x in row) else function(*row)
            for row in zip(self.parts, *columns, strict=True)
        )

    def _spread(self, scalar: Any) -> list[Any]:
        if not isinstance(scalar, Tensor):
            return [scalar] * len(self.parts)
        examples = {(part.dtype, part.device): part for part in self.tensors}
        casts = {kind: like(scalar, part) for kind, part in examples.items()}
        return [None if x is None else casts[x.dtype, x.device] for x in self.parts]

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __pow__, __rpow__ = _operators(operator.pow)

    def __neg__(self) -> Vector:
        return self.map(operator.neg)

    def zeros(self) -> Vector:
        """Zeros in place of every part."""
        return self.map(pg.zeros_like)

    def scalars(self, value: float) -> Vector:
        """A scalar in place of every part, of its dtype and on its device."""
        return self.map(lambda part: pg.full((), value, part.dtype, device=part.device))

    def sqrt(self) -> Vector:
        """The elementwise square root, with derivative 0 at 0."""
        return self.map(root)

    def lerp(self, end: Vector | Scalar, weight: Vector | Scalar) -> Vector:
        """self + weight * (end - self)."""
        return self.map(lambda a, b, w: a + (b - a) * w, end, weight)

    def where(self, condition: Tensor, other: Vector | Scalar) -> Vector:
        """This vector if the scalar `condition` holds, else `other`."""
        return self.map(lambda a, b: pg.where(condition.to(device=a.device), a, b), other)

    def only(self, members: Vector) -> Vector:
        """This vector with the holes of `members`."""
        return self.map(lambda part, _: part, members)

    def filled(self, fallback: Vector) -> Vector:
        """This vector with its holes taken from `fallback`."""
        pairs = zip(self.parts, fallback.parts, strict=True)
        return Vector(other if part is None else part for part, other in pairs)

    def equals(self, other: Vector) -> bool:
        """Whether two vectors have the same holes and the same elements."""
        pairs = zip(self.parts, other.parts, strict=True)
        return all(a is b if a is None or b is None else pg.all(a == b) for a, b in pairs)

    def fold(self, combine: Callable[[Tensor, Tensor], Tensor] = operator.add) -> Tensor:
        """Combine parts of one shape, on the device of the first: by default, add them up."""
        first, *rest = self.tensors
        return functools.reduce(combine, [part.to(device=first.device) for part in rest], first)

    def dot(self, other: Vector) -> Tensor:
        """The inner product over all elements."""
        return (self * other).map(pg.sum).fold()

    def norm(self, order: float = 2.0) -> Tensor:
        """The norm over all elements."""
        if order == 2:
            return root(self.dot(self))
        sizes = self.map(lambda x: pg.abs(x) if x.size else x.sum())
        if order == float("inf"):
            return sizes.map(pg.max).fold(pg.maximum)
        return (sizes**order).map(pg.sum).fold() ** (1 / order)
