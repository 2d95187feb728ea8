"""PyTorch's Tensor methods that compute."""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.operands import ArrayLike
from plugrad.functions.arguments import (
    AxisLike,
)
from plugrad.functions.pytorch.keywords import reduced_axes
from plugrad.functions.supplied import Supplied
from plugrad.functions.tensor.in_place import scaled
from plugrad.functions.tensor.protocols import Protocols

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.functions.sorting import ValuesAndIndices


class TorchMath(Protocols):
    """The part of Tensor that has PyTorch's names for arithmetic and reductions."""

    __slots__ = ()

    def add(self, other: ArrayLike, *, alpha: complex = 1) -> Tensor:
        """x + alpha * other."""
        return pg.add(self, scaled(other, alpha))

    def sub(self, other: ArrayLike, *, alpha: complex = 1) -> Tensor:
        """x - alpha * other."""
        return pg.subtract(self, scaled(other, alpha))

    def div(self, other: ArrayLike, *, rounding_mode: str | None = None) -> Tensor:
        """x / other. `rounding_mode` is "floor" or "trunc", and keeps integers integers."""
        if rounding_mode is None:
            return pg.divide(self, other)
        if rounding_mode not in ("floor", "trunc"):
            raise ValueError(f"div: rounding_mode is 'floor' or 'trunc', not {rounding_mode!r}")
        floored = pg.floor_divide(self, other)
        if rounding_mode == "floor":
            return floored
        if floored._spec.inexact:
            return pg.trunc(pg.divide(self, other))
        return floored + ((floored < 0) & (pg.remainder(self, other) != 0))

    def mul(self, other: ArrayLike) -> Tensor:
        """x * other."""
        return pg.multiply(self, other)

    def eq(self, other: ArrayLike) -> Tensor:
        """x == other."""
        return pg.equal(self, other)

    def ne(self, other: ArrayLike) -> Tensor:
        """x != other."""
        return pg.not_equal(self, other)

    def lt(self, other: ArrayLike) -> Tensor:
        """x < other."""
        return pg.less(self, other)

    def le(self, other: ArrayLike) -> Tensor:
        """x <= other."""
        return pg.less_equal(self, other)

    def gt(self, other: ArrayLike) -> Tensor:
        """x > other."""
        return pg.greater(self, other)

    def ge(self, other: ArrayLike) -> Tensor:
        """x >= other."""
        return pg.greater_equal(self, other)

    def mm(self, mat2: ArrayLike) -> Tensor:
        """x @ mat2."""
        return pg.matmul(self, mat2)

    bmm = mm

    def outer(self, vec2: ArrayLike) -> Tensor:
        """The products of each element with each of `vec2`."""
        return pg.outer(self, vec2)

    def neg(self) -> Tensor:
        """-x."""
        return pg.negative(self)

    def rsqrt(self) -> Tensor:
        """1 / sqrt(x)."""
        return 1 / pg.sqrt(self)

    def log2(self) -> Tensor:
        """The logarithm to base 2."""
        return pg.log2(self)

    def clamp(self, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Tensor:
        """This tensor limited to [min, max]."""
        return pg.clip(self, min, max)

    def clamp_min(self, min: ArrayLike) -> Tensor:
        """This tensor, but no less than `min`."""
        return pg.clip(self, min)

    def clamp_max(self, max: ArrayLike) -> Tensor:
        """This tensor, but no more than `max`."""
        return pg.clip(self, None, max)

    def where(self, condition: ArrayLike, other: ArrayLike) -> Tensor:
        """This tensor where `condition` holds, else `other`."""
        return pg.where(condition, self, other)

    def diff(
        self,
        n: int = 1,
        dim: int = -1,
        prepend: ArrayLike | None = None,
        append: ArrayLike | None = None,
    ) -> Tensor:
        """The differences between neighbours along `dim`, taken `n` times."""
        return pg.diff(self, n, dim, prepend, append)

    def amax(self, dim: AxisLike = None, keepdim: bool = False) -> Tensor:
        """The maximum over `dim`."""
        return pg.max(self, reduced_axes(None, dim), keepdims=keepdim)

    def amin(self, dim: AxisLike = None, keepdim: bool = False) -> Tensor:
        """The minimum over `dim`."""
        return pg.min(self, reduced_axes(None, dim), keepdims=keepdim)

    def topk(
        self, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
    ) -> ValuesAndIndices:
        """The `k` largest (or smallest) elements along `dim`, best first, and their indices."""
        return pg.top_k(self, k, dim, largest=largest)

    def norm(
        self,
        p: float | str | None = "fro",
        dim: AxisLike = None,
        keepdim: bool = False,
        dtype: DTypeLike = None,
    ) -> Tensor:
        """The `p`-norm of the elements over `dim`, or with "nuc" the nuclear norm of a matrix."""
        x, linalg = pg.asarray(self, dtype), Supplied.linalg()
        if p == "nuc":
            return linalg.norm(x, p, dim, keepdim)
        return linalg.vector_norm(x, dim=dim, keepdims=keepdim, ord=2 if p in ("fro", None) else p)
