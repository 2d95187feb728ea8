"""What the univariate distributions share: `loc` and `scale`, the support, invalid parameters.

Each is a frozen dataclass of its parameters, with formulas for its standard form: the tail, and the
density as a regular factor times the powers that can vanish.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import ClassVar

import plugrad as pg
from plugrad.engine.dtypes import DType
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.special import masked_divide
from plugrad.special.edges import Power, log_product, nan_unless, product
from plugrad.special.operands import evaluated
from plugrad.special.tails import Tail
from plugrad.transforms.jit.guards import Guarded


class Univariate(Guarded):
    """A distribution with its parameters. Invalid ones give NaN, as in SciPy."""

    _precision: ClassVar[DType] = pg.float32  # the narrowest dtype in which the formulas hold up
    _log_regular: Callable[..., Tensor]  # all three are functions of (standard point, *shapes)
    _tail: Callable[..., Tail]
    _powers: Callable[..., list[Power]] = staticmethod(lambda *operands: [])

    def _placed_tail(self, x: Tensor, *parameters: Tensor) -> Tail:
        raise NotImplementedError

    def _at(self, x: ArrayLike, method: str, formula: Callable[..., Tensor]) -> Tensor:
        caller = f"{type(self).__name__}.{method}"
        return evaluated(caller, formula, x, *vars(self).values(), at_least=self._precision)

    def cdf(self, x: ArrayLike) -> Tensor:
        """The probability of `x` or less."""
        return self._at(x, "cdf", lambda *operands: self._placed_tail(*operands).lower())

    def logcdf(self, x: ArrayLike) -> Tensor:
        """The logarithm of `cdf`, finite where that underflows."""
        return self._at(x, "logcdf", lambda *operands: self._placed_tail(*operands).log_lower())

    def sf(self, x: ArrayLike) -> Tensor:
        """The probability of more than `x`."""
        return self._at(x, "sf", lambda *operands: self._placed_tail(*operands).upper())

    def logsf(self, x: ArrayLike) -> Tensor:
        """The logarithm of `sf`, finite where that underflows."""
        return self._at(x, "logsf", lambda *operands: self._placed_tail(*operands).log_upper())


class Continuous(Univariate):
    """Its parameters are positive shapes, then `loc` and `scale`."""

    _support: ClassVar[tuple[float, float]] = (-math.inf, math.inf)

    def logpdf(self, x: ArrayLike) -> Tensor:
        """The logarithm of the density."""
        return self._at(x, "logpdf", self._placed_log_density)

    def pdf(self, x: ArrayLike) -> Tensor:
        """The density."""
        return self._at(x, "pdf", self._placed_density)

    def _placed_log_density(self, x: Tensor, *parameters: Tensor) -> Tensor:
        *shapes, loc, scale = self._checked(*parameters)
        z = (x - loc) / scale
        value = log_product(self._log_regular(z, *shapes) - pg.log(scale), self._powers(z, *shapes))
        return self._on_support(z, value, -math.inf)

    def _placed_density(self, x: Tensor, *parameters: Tensor) -> Tensor:
        *shapes, loc, scale = self._checked(*parameters)
        z = masked_divide(x - loc, scale)
        value = product(self._log_regular(z, *shapes) - pg.log(scale), self._powers(z, *shapes))
        return self._on_support(z, value, 0)

    def _placed_tail(self, x: Tensor, *parameters: Tensor) -> Tail:
        *shapes, loc, scale = self._checked(*parameters)
        z, (low, high) = masked_divide(x - loc, scale), self._support
        shapes = [nan_unless(shape > 0, shape) for shape in shapes]  # NaN ** 0 would be 1
        # A finite end belongs to the formula, which has the slope from inside.
        is_below = z < low if low > -math.inf else z == low
        is_above = z > high if high < math.inf else z == high
        return self._tail(z, *shapes).emptied(is_below, True).emptied(is_above, False)

    def _checked(self, *parameters: Tensor) -> list[Tensor]:
        """If any is invalid the scale is NaN, which reaches every result and derivative."""
        *shapes, loc, scale = parameters
        return [*shapes, loc, nan_unless(_are_positive(scale, *shapes), scale)]

    def _on_support(self, z: Tensor, value: Tensor, outside: float) -> Tensor:
        low, high = self._support
        if low == -math.inf:
            return value
        return pg.where((z < low) | (z > high) | (z == math.inf), outside, value)


class Discrete(Univariate):
    """Its parameters are shapes, then `loc`. Its support is the whole numbers up to `_highest`."""

    _precision = pg.float64
    _is_valid: Callable[..., Tensor]  # a function of the shapes

    def _highest(self, *shapes: Tensor) -> Tensor | float:
        return math.inf

    def logpmf(self, k: ArrayLike) -> Tensor:
        """The logarithm of the probability of `k`."""
        return self._at(k, "logpmf", self._placed_log_density)

    def pmf(self, k: ArrayLike) -> Tensor:
        """The probability of `k`."""
        return self._at(k, "pmf", self._placed_density)

    def _placed_log_density(self, x: Tensor, *parameters: Tensor) -> Tensor:
        k, *shapes = self._checked(x, *parameters)
        value = log_product(self._log_regular(k, *shapes), self._powers(k, *shapes))
        return pg.where(self._is_outside(k, *shapes), -math.inf, value)

    def _placed_density(self, x: Tensor, *parameters: Tensor) -> Tensor:
        k, *shapes = self._checked(x, *parameters)
        value = product(self._log_regular(k, *shapes), self._powers(k, *shapes))
        return pg.where(self._is_outside(k, *shapes), 0, value)

    def _placed_tail(self, x: Tensor, *parameters: Tensor) -> Tail:
        k, *shapes = self._checked(x, *parameters)
        k = pg.floor(k)
        tail = self._tail(k, *shapes).emptied(k < 0, True)
        return tail.emptied(k >= self._highest(*shapes), False)

    def _checked(self, x: Tensor, *parameters: Tensor) -> list[Tensor]:
        """The count and the shapes. If those are invalid the count is NaN, and all that uses it."""
        *shapes, loc = parameters
        return [pg.stop_gradient(nan_unless(self._is_valid(*shapes), x - loc)), *shapes]

    def _is_outside(self, k: Tensor, *shapes: Tensor) -> Tensor:
        return (k < 0) | (k > self._highest(*shapes)) | (k > pg.floor(k)) | (k == math.inf)


def _are_positive(*parameters: Tensor) -> Tensor:
    return functools.reduce(operator.and_, [x > 0 for x in parameters])
