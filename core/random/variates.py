"""Samplers that need an unknown number of random numbers.

Each element takes one draw from the generator, as the key of a stream of its own. So its value
does not depend on its neighbours, and the generator advances by an amount that is known ahead.
Under `jit` these run even on parameters that were refused, so every loop ends for any input.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import plugrad as pg
from plugrad.functions.inspection import widest_float
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.random_bits import random_bits
from plugrad.ops.special import ndtri
from plugrad.random.arguments import count_digits
from plugrad.special.incomplete import gamma_quantile_slope
from plugrad.special.series import NEGLIGIBLE, one_graph_per_shape
from plugrad.special.stirling import log_beta_kernel, log_gamma_kernel

_SMALL_MEAN = 10  # Hörmann's constants hold from here on
_MAX_ATTEMPTS = 100  # valid parameters have more than two in three accepted


def _unit(keys: Tensor, position: Tensor | int) -> Tensor:
    """The number at `position` of each stream, uniform on (0, 1)."""
    dtype, digits = widest_float(keys.device), count_digits(keys.device)
    top = (random_bits(keys, position) >> (64 - digits)) & (2**digits - 1)
    return (top.astype(dtype) + 0.5) * 2.0**-digits


def _first_accepted(
    keys: Tensor, wanted: Tensor, propose: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
) -> Tensor:
    """Rejection sampling. `propose` turns two uniforms into a value and whether to accept it."""

    def goes_on(state: tuple[Tensor, ...]) -> Tensor:
        attempt, pending, _ = state
        return (attempt <= _MAX_ATTEMPTS) & pg.any(pending)

    def try_again(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        attempt, pending, value = state
        proposal, is_accepted = propose(_unit(keys, 2 * attempt - 1), _unit(keys, 2 * attempt))
        return attempt + 1, pending & ~is_accepted, pg.where(pending, proposal, value)

    first = pg.ones((), pg.int64, device=keys.device)
    start = first, wanted, pg.zeros_like(keys, widest_float(keys.device))
    return pg.while_loop(goes_on, try_again, start)[2]


def _draw_log_gamma(keys: Tensor, a: Tensor) -> Tensor:
    """Marsaglia and Tsang, "A simple method for generating gamma variables" (2000).

    A shape below 1 is drawn as Gamma(a + 1) U^(1/a), of which only the logarithm is safe to form.
    """
    d = pg.where(a < 1, a + 1, a) - 1 / 3

    def propose(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        z = ndtri(u)
        step = z / (3 * pg.sqrt(d))
        log_cube = 3 * pg.log1p(step)
        return log_cube, pg.log(v) < z * z / 2 + d * (log_cube - pg.expm1(log_cube))

    drawn = pg.log(d) + _first_accepted(keys, a >= 0, propose)
    return pg.where(a < 1, drawn + pg.log(_unit(keys, 0)) / a, drawn)


@pg.custom_jvp
def _at_fixed_quantile(a: Tensor, log_x: Tensor) -> Tensor:
    """A gamma sample as a function of its shape.

    See Figurnov, Mohamed and Mnih, "Implicit reparameterization gradients" (2018).
    """
    return log_x


@_at_fixed_quantile.defjvp
def _move_with_shape(primals: Sequence[Tensor], tangents: Sequence[Tensor]) -> tuple[Tensor, ...]:
    log_x = _at_fixed_quantile(*primals)
    return log_x, tangents[0] * gamma_quantile_slope(primals[0], log_x)


@one_graph_per_shape
def log_gamma(keys: Tensor, a: Tensor) -> Tensor:
    """The logarithms of gamma samples."""
    return _at_fixed_quantile(a, _draw_log_gamma(keys, pg.stop_gradient(a)))


def _by_inversion(keys: Tensor, mass_at_zero: Tensor, rate: Tensor, decay: Tensor | int) -> Tensor:
    """Count up until the masses, with p(k + 1) / p(k) = (rate - decay k) / (k + 1), exceed U."""

    def is_short(state: tuple[Tensor, ...]) -> Tensor:
        _, mass, remainder = state
        return (remainder > mass) & (mass > NEGLIGIBLE)

    def count_one(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        k, mass, remainder = state
        following = k + 1, mass * (rate - decay * k) / (k + 1), remainder - mass
        moves = is_short(state)
        return tuple(pg.where(moves, new, old) for new, old in zip(following, state, strict=True))

    start = pg.zeros_like(rate), mass_at_zero, _unit(keys, 0)
    return pg.while_loop(lambda state: pg.any(is_short(state)), count_one, start)[0]


def _under_hat(u: Tensor, a: Tensor, b: Tensor, centre: Tensor) -> tuple[Tensor, Tensor]:
    """Hörmann's transformation of a uniform into a count, and its slope there."""
    margin = 0.5 - pg.abs(u - 0.5)
    return pg.floor((2 * a / margin + b) * (u - 0.5) + centre), a / (margin * margin) + b


@one_graph_per_shape
def poisson(keys: Tensor, mean: Tensor) -> Tensor:
    """Hörmann, "The transformed rejection method for generating Poisson random variables"."""
    b = 0.931 + 2.53 * pg.sqrt(mean)
    a, height = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)

    def propose(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        # With the usual shift, 0.43, the hat dips 0.6% below the masses for a mean near 14.
        k, slope = _under_hat(u, a, b, mean + 0.445)
        return k, (k >= 0) & (pg.log(v * height * mean / slope) <= log_gamma_kernel(k + 1, mean))

    is_large = mean >= _SMALL_MEAN
    small = _by_inversion(keys, pg.where(is_large, 1, pg.exp(-mean)), mean, 0)
    return pg.where(is_large, _first_accepted(keys, is_large, propose), small).astype(pg.int64)


@one_graph_per_shape
def binomial(keys: Tensor, n: Tensor, probability: Tensor) -> Tensor:
    """Hörmann, "The generation of binomial random variates" (1993), for the rarer outcome."""
    p = pg.minimum(probability, 1 - probability)
    deviation, odds = pg.sqrt(n * p * (1 - p)), p / (1 - p)
    b = 1.15 + 2.53 * deviation
    a, height = 0.0248 * b - 0.0873 + 0.01 * p, (2.83 + 5.1 / b) * deviation

    def log_mass(k: Tensor) -> Tensor:  # up to a constant
        return log_beta_kernel(k + 1, n - k + 1, p, 1 - p)

    at_mode = log_mass(pg.floor((n + 1) * p))

    def propose(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        k, slope = _under_hat(u, a, b, n * p + 0.5)
        return k, (k >= 0) & (k <= n) & (pg.log(v * height / slope) <= log_mass(k) - at_mode)

    is_large = n * p >= _SMALL_MEAN
    small = _by_inversion(keys, pg.where(is_large, 1, pg.exp(n * pg.log1p(-p))), n * odds, odds)
    rarer = pg.where(is_large, _first_accepted(keys, is_large, propose), pg.minimum(small, n))
    return pg.where(probability > 0.5, n - rarer, rarer).astype(pg.int64)
