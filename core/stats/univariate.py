"""What the univariate distributions share: `loc` and `scale`, the support, invalid parameters.

Each is a frozen dataclass of its parameters, with two formulas for its standard form.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import ClassVar

import plugrad as pg
from plugrad.engine.dtypes import DType
from plugrad.extend import Guarded
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.special.operands import evaluated
from plugrad.special.tails import Tail


class Univariate(Guarded):
    """A distribution with its parameters. Invalid ones give NaN, as in SciPy."""

    _precision: ClassVar[DType] = pg.float32  # the narrowest dtype in which the formulas hold up
    _log_density: Callable[..., Tensor]  # both are functions of (standard point, *shapes)
    _tail: Callable[..., Tail]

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
        return self._at(x, "pdf", lambda *operands: pg.exp(self._placed_log_density(*operands)))

    def _placed_log_density(self, x: Tensor, *parameters: Tensor) -> Tensor:
        *shapes, loc, scale = parameters
        z, (low, high) = (x - loc) / scale, self._support
        value = self._log_density(z, *shapes) - pg.log(scale)
        if low > -math.inf:
            value = pg.where((z < low) | (z > high) | (z == math.inf), -math.inf, value)
        return pg.where(_are_positive(scale, *shapes), value, math.nan)

    def _placed_tail(self, x: Tensor, *parameters: Tensor) -> Tail:
        *shapes, loc, scale = parameters
        z, (low, high) = (x - loc) / scale, self._support
        tail = self._tail(z, *shapes).emptied(z <= low, True).emptied(z >= high, False)
        return tail.only(_are_positive(scale, *shapes))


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
        return self._at(k, "pmf", lambda *operands: pg.exp(self._placed_log_density(*operands)))

    def _placed_log_density(self, x: Tensor, *parameters: Tensor) -> Tensor:
        *shapes, loc = parameters
        k = pg.stop_gradient(x - loc)
        is_outside = (k < 0) | (k > self._highest(*shapes)) | (k > pg.floor(k)) | (k == math.inf)
        value = pg.where(is_outside, -math.inf, self._log_density(k, *shapes))
        return pg.where(self._is_valid(*shapes), value, math.nan)

    def _placed_tail(self, x: Tensor, *parameters: Tensor) -> Tail:
        *shapes, loc = parameters
        k = pg.floor(x - loc)
        tail = self._tail(k, *shapes).emptied(k < 0, True)
        tail = tail.emptied(k >= self._highest(*shapes), False)
        return tail.only(self._is_valid(*shapes) & ~pg.isnan(k))


def _are_positive(*parameters: Tensor) -> Tensor:
    return functools.reduce(operator.and_, [x > 0 for x in parameters])
