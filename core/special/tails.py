"""A probability and its complement, both to full relative accuracy."""

from __future__ import annotations

import math
from typing import NamedTuple

import plugrad as pg
from plugrad.functions.tensor.tensor import Tensor


class Tail(NamedTuple):
    """The mass on one side of a point: whichever side can be computed without cancellation.

    Its logarithm is kept too. That holds the digits of a mass that underflows or is close to 1.
    """

    mass: Tensor
    log_mass: Tensor
    is_lower: Tensor | bool

    @classmethod
    def from_log(cls, log_mass: Tensor, is_lower: Tensor | bool) -> Tail:
        return cls(pg.exp(log_mass), log_mass, is_lower)

    def lower(self) -> Tensor:
        """The mass below the point."""
        complement = pg.where(self.mass < 0.5, 1 - self.mass, 0 - pg.expm1(self.log_mass))
        return pg.where(self.is_lower, self.mass, complement)

    def log_lower(self) -> Tensor:
        is_small = self.mass < 0.5
        complement = pg.where(is_small, pg.log1p(0 - self.mass), pg.log(-pg.expm1(self.log_mass)))
        return pg.where(self.is_lower, self.log_mass, complement)

    def upper(self) -> Tensor:
        """The mass above the point."""
        return self.mirrored().lower()

    def log_upper(self) -> Tensor:
        return self.mirrored().log_lower()

    def mirrored(self) -> Tail:
        return self._replace(is_lower=self.is_lower ^ True)

    def emptied(self, where: Tensor, is_lower: Tensor | bool, mass: Tensor | float = 0.0) -> Tail:
        """This tail, but with nothing on one side of the points `where`.

        `mass` is zero at those points. It can bring the derivatives that the tail has there.
        """
        return Tail(
            pg.where(where, mass, self.mass),
            pg.where(where, -math.inf, self.log_mass),
            pg.where(where, is_lower, self.is_lower),
        )

    def starting(self, distance: Tensor, is_lower: bool, mass: Tensor | float) -> Tail:
        """This tail, but growing as `mass` does where the distance from the support's end is 0."""
        is_end = distance == 0
        return Tail(
            pg.where(is_end, mass, self.mass),
            pg.where(is_end, pg.log(distance), self.log_mass),  # -inf, and infinitely steep
            pg.where(is_end, is_lower, self.is_lower),
        )
