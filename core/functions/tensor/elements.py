"""A Tensor's methods that work on each element."""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.operands import ArrayLike
from plugrad.functions.tensor.protocols import Protocols

if TYPE_CHECKING:
    from plugrad import Tensor


class Elements(Protocols):
    """The part of Tensor that mirrors the elementwise functions."""

    __slots__ = ()

    def abs(self) -> Tensor:
        """|x|, with gradient 0 at 0."""
        return pg.abs(self)

    def sign(self) -> Tensor:
        """-1, 0 or 1; for a complex number, x / |x|."""
        return pg.sign(self)

    def sqrt(self) -> Tensor:
        """The square root."""
        return pg.sqrt(self)

    def square(self) -> Tensor:
        """x ** 2."""
        return pg.square(self)

    def reciprocal(self) -> Tensor:
        """1 / x."""
        return pg.reciprocal(self)

    def exp(self) -> Tensor:
        """The exponential."""
        return pg.exp(self)

    def expm1(self) -> Tensor:
        """exp(x) - 1, accurate near 0."""
        return pg.expm1(self)

    def log(self) -> Tensor:
        """The natural logarithm."""
        return pg.log(self)

    def log1p(self) -> Tensor:
        """log(1 + x), accurate near 0."""
        return pg.log1p(self)

    def sin(self) -> Tensor:
        """The sine."""
        return pg.sin(self)

    def cos(self) -> Tensor:
        """The cosine."""
        return pg.cos(self)

    def tanh(self) -> Tensor:
        """The hyperbolic tangent."""
        return pg.tanh(self)

    def sigmoid(self) -> Tensor:
        """1 / (1 + exp(-x))."""
        return pg.sigmoid(self)

    def relu(self) -> Tensor:
        """max(x, 0), with gradient 0 at 0."""
        return pg.relu(self)

    def floor(self) -> Tensor:
        """Round down."""
        return pg.floor(self)

    def ceil(self) -> Tensor:
        """Round up."""
        return pg.ceil(self)

    def isnan(self) -> Tensor:
        """Where this is NaN."""
        return pg.isnan(self)

    def isinf(self) -> Tensor:
        """Where this is infinite."""
        return pg.isinf(self)

    def isfinite(self) -> Tensor:
        """Where this is neither NaN nor infinite."""
        return pg.isfinite(self)

    def conj(self) -> Tensor:
        """The complex conjugate. A real tensor is its own."""
        x = pg.asarray(self)
        return pg.conj(x) if x._spec.kind == "c" else x

    conjugate = conj

    def pow(self, exponent: ArrayLike) -> Tensor:
        """x ** exponent."""
        return pg.pow(self, exponent)

    def clip(self, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Tensor:
        """This tensor limited to [min, max]."""
        return pg.clip(self, min, max)

    def round(self, decimals: int = 0) -> Tensor:
        """Round to the nearest multiple of 10 ** -decimals; halves go to the even one."""
        return pg.round(self, decimals)

    @property
    def real(self) -> Tensor:
        """The real part."""
        return pg.real(self)

    @real.setter
    def real(self, value: ArrayLike) -> None:
        pg.real(self)[...] = value

    @property
    def imag(self) -> Tensor:
        """The imaginary part."""
        return pg.imag(self)

    @imag.setter
    def imag(self, value: ArrayLike) -> None:
        if pg.asarray(self)._spec.kind != "c":
            raise TypeError("a real tensor has no imaginary part to write to")
        pg.imag(self)[...] = value
