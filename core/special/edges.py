"""Derivatives at the edge of a range and beyond it.

A constant that `where` puts in has the slope 0, and so has exp(log(x)) at 0. These give the same
values with the slope from inside the range, or with NaN where there is none.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import plugrad as pg
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.arithmetic import masked_multiply
from plugrad.ops.special import power_of_zero, xlog1py, xlogy


def nan_unless(is_valid: Tensor, x: Tensor) -> Tensor:
    """`x`, but NaN where it is not valid, as is every derivative that passes through it."""
    return x * pg.where(is_valid, pg.ones((), x.dtype, device=x.device), math.nan)


def undefined(*operands: Tensor) -> Tensor:
    """NaN, whose derivatives of every order by these operands are NaN."""
    return pg.exp(sum(operands, math.nan))


def unknown_multiple(zero: Tensor, *operands: Tensor) -> Tensor:
    """`zero` times an unknown function of the operands: 0, with a NaN slope if `zero` moves."""
    return masked_multiply(zero, undefined(*operands), both=False)


def log_unless_zero(x: Tensor) -> Tensor:
    """The logarithm of what `power_of_zero` leaves of x."""
    return pg.log(pg.where(x == 0, 1, x))


def weighted(weight: Tensor, logarithm: Tensor) -> Tensor:
    """weight * logarithm, but 0 where the weight is, even if the logarithm is infinite."""
    return masked_multiply(weight, logarithm, both=False)


class Power(NamedTuple):
    """A factor of a density that can vanish: x ** exponent, or (1 - x) ** exponent."""

    x: Tensor
    exponent: Tensor
    of_complement: bool = False

    def log(self) -> Tensor:
        if self.of_complement:
            return xlog1py(self.exponent, -self.x)
        return xlogy(self.exponent, self.x)

    def split(self) -> tuple[Power, Tensor]:
        """Two factors: one that is 1 where the base is 0, and one that is 1 everywhere else."""
        base = 1 - self.x if self.of_complement else self.x
        regular = self._replace(x=pg.where(base == 0, 1 - self.x.detach(), self.x))
        return regular, power_of_zero(base, self.exponent, logs=0)


class PowerOfCount(Power):
    """A power whose exponent does not vary where it is 0, and so has a cheaper logarithm."""

    def log(self) -> Tensor:
        return weighted(self.exponent, pg.log1p(-self.x) if self.of_complement else pg.log(self.x))


def log_product(log_regular: Tensor, powers: Sequence[Power]) -> Tensor:
    """The logarithm of exp(log_regular) times the powers."""
    return sum((power.log() for power in powers), log_regular)


def product(log_regular: Tensor, powers: Sequence[Power]) -> Tensor:
    """exp(log_regular) times the powers, with one-sided derivatives where a base is 0."""
    if not powers:  # the selection keeps the slope 0 at infinity, where that of the log is not
        return pg.where(log_regular == -math.inf, 0, pg.exp(log_regular))
    regular, zeros = zip(*(power.split() for power in powers), strict=True)
    return scaled(functools.reduce(operator.mul, zeros), log_product(log_regular, regular))


def scaled(power: Tensor, log_factor: Tensor) -> Tensor:
    """power * exp(log_factor). A power of 0 or infinity outweighs a factor that is out of range."""
    value = power * pg.exp(log_factor)
    return pg.where(pg.isnan(value) & pg.isfinite(log_factor), power, value)
