"""The samplers that loop. Seeds are fixed, so a p-value never changes from run to run."""

import math

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import random

N, UNLIKELY = 10_000, 1e-4


def assert_follows(samples, distribution):
    """Kolmogorov and Smirnov's test, with a count spread evenly over its step of the cdf."""
    x = samples.numpy()
    levels = distribution.cdf(x)
    if x.dtype.kind == "i":
        levels -= np.random.default_rng(0).random(x.shape) * (levels - distribution.cdf(x - 1))
    assert scipy.stats.kstest(levels, "uniform").pvalue > UNLIKELY


@pytest.mark.parametrize("a", [0.02, 0.9, 1, 3.5, 1e12])
def test_gamma(a):
    assert_follows(random.gamma(a, 2, N), scipy.stats.gamma(a, scale=2))


@pytest.mark.parametrize(("a", "b"), [(0.05, 0.5), (2, 700)])
def test_beta(a, b):
    assert_follows(random.beta(a, b, N), scipy.stats.beta(a, b))


def test_dirichlet():
    x = random.dirichlet([0.3, 1, 4], N)
    assert_follows(x[:, 0], scipy.stats.beta(0.3, 5))
    assert_follows(x[:, 1] / (1 - x[:, 0]), scipy.stats.beta(1, 4))


def test_tiny_concentrations_pick_a_corner():
    x = random.dirichlet([1e-9, 3e-9], N, dtype=pg.float32).numpy()
    assert x.dtype == np.float32 and set(x.ravel()) == {0, 1}
    assert scipy.stats.binomtest(int(x[:, 0].sum()), N, 0.25).pvalue > UNLIKELY


@pytest.mark.parametrize("mean", [0.1, 9.99, 10, 300, 1e14])
def test_poisson(mean):
    exact = scipy.stats.poisson(mean) if mean < 1e6 else scipy.stats.norm(mean, mean**0.5)
    assert_follows(random.poisson(mean, N), exact)


@pytest.mark.parametrize(("n", "p"), [(1, 0.3), (19, 0.5), (20, 0.5), (500, 0.9), (10**12, 3e-12)])
def test_binomial(n, p):
    assert_follows(random.binomial(n, p, N), scipy.stats.binom(n, p))


def test_degenerate_parameters():
    assert random.binomial([0, 7, 7], [0.5, 0, 1]).tolist() == [0, 0, 7]
    assert random.poisson(0, 3).tolist() == random.gamma(0, size=3).tolist() == [0, 0, 0]
    assert random.poisson(size=(0, 2)).shape == (0, 2)


def test_a_draw_does_not_depend_on_its_neighbours():
    first, second = random.Generator(3), random.Generator(3)
    assert first.poisson([50, 0, 4]).tolist()[::2] == second.poisson([50, 1e6, 4]).tolist()[::2]
    assert first.random(3).tolist() == second.random(3).tolist()


def slopes(function, a):
    return pg.grad(lambda a: function(a).sum())(a)


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_gamma_sample_moves_along_its_quantile(order):
    a = np.array([0.05, 0.5, 1, 1, 1, 2, 30, 1e4])

    def draw(a):
        return random.Generator(5).gamma(a)

    level, h = scipy.special.gammainc(a, draw(a).numpy()), 1e-4 * a
    below, at, above = (scipy.special.gammaincinv(a + step, level) for step in (-h, 0, h))
    if order == 1:
        assert_allclose(slopes(draw, a).numpy(), (above - below) / (2 * h), 1e-5)
    else:
        found = slopes(lambda a: slopes(draw, a), a).numpy()
        assert_allclose(found, (above - 2 * at + below) / h**2, 1e-4, 1e-9)


def test_pathwise_gradients_are_unbiased():
    a = np.tile([0.3, 1.2], (N, 1))
    found = slopes(lambda a: random.beta(a[:, 0], a[:, 1]), a).numpy()
    error = found.mean(0) - np.array([1.2, -0.3]) / 1.5**2
    assert (abs(error) < 4 * found.std(0) / N**0.5).all()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: random.gamma(-1), "shape must be finite and not negative"),
        (lambda: random.gamma(math.nan), "shape must be finite"),
        (lambda: random.gamma(1, -1), "scale must not be negative"),
        (lambda: random.beta(1, 0), "a and b must be positive"),
        (lambda: random.dirichlet(1.0), "needs an axis of categories"),
        (lambda: random.dirichlet([1, math.inf]), "alpha must be positive and finite"),
        (lambda: random.poisson(1e300), "between 0 and 2"),
        (lambda: random.binomial(2.5, 0.5), "whole number"),
        (lambda: random.binomial(2, 1.5), "between 0 and 1"),
        (lambda: random.poisson([1, 2], 3), "broadcast"),
    ],
)
def test_bad_parameters_are_refused(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
