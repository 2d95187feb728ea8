"""The distributions, against SciPy's, and the stream that they draw from."""

import itertools
import math

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import random

N = 20_000
P = np.array([0.5, 0.0, 0.3, 0.2])
LOGITS = [math.log(p) + 1000 if p else -math.inf for p in P]
UNLIKELY = 1e-4  # seeds are fixed, so a p-value never changes from run to run


def draw_everything(source):
    return [
        source.uniform(size=3),
        source.normal(size=3, dtype=pg.float32),
        source.bernoulli(0.5, 3),
        source.integers(-5, 5, 3),
        source.permutation(3),
        source.categorical(pg.tensor(LOGITS), 3),
        source.multinomial(pg.tensor(P), 3),
    ]


def assert_frequencies(samples, probabilities):
    probabilities = np.asarray(probabilities)
    counts = np.bincount(samples.numpy().astype(int), minlength=probabilities.size)
    possible = probabilities > 0
    assert not counts[~possible].any()
    expected = probabilities[possible] * samples.size
    assert scipy.stats.chisquare(counts[possible], expected).pvalue > UNLIKELY


def test_the_bits_are_threefry(backend):
    """Known answers from the Random123 distribution."""
    generator = random.Generator(0)
    device = pg.zeros(1).device
    assert generator.bits((), device).item() == 0x6B200159_99BA4EFE
    generator.load_state_dict({"key": 0x13198A2E_03707344, "counter": 0x243F6A88_85A308D3})
    assert generator.bits((), device).item() % 2**64 == 0xC4923A9C_483DF7A0


def test_a_seed_gives_the_same_draws_on_every_backend(backend, maybe_jit):
    with pg.use_backend("numpy"):
        reference = random.Generator(7)
        expected = draw_everything(reference) + draw_everything(reference)
    random.seed(7)
    draw = maybe_jit(lambda: draw_everything(random))
    for ours, theirs in zip(draw() + draw(), expected, strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-5, strict=True)


def test_generators_are_separate_and_resumable(backend):
    first, second = random.Generator(1), random.Generator(2)
    state = first.state_dict()
    expected = first.random(3).tolist()
    assert second.random(3).tolist() != expected
    second.load_state_dict(state)
    assert pg.rand(3, generator=second).tolist() == expected


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda: random.uniform(-1, 3, N), scipy.stats.uniform(-1, 4)),
        (lambda: pg.rand(N, dtype=pg.float32), scipy.stats.uniform()),
        (lambda: random.normal(2, 3, N), scipy.stats.norm(2, 3)),
        (lambda: pg.randn(N), scipy.stats.norm()),
        (lambda: random.integers(2**63, size=N), scipy.stats.uniform(0, 2.0**63)),
    ],
)
def test_continuous_distributions(backend, draw, distribution):
    assert scipy.stats.kstest(draw().numpy().astype(float), distribution.cdf).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("draw", "probabilities"),
    [
        (lambda: random.bernoulli(0.3, N), [0.7, 0.3]),
        (lambda: random.integers(1, 4, N, pg.uint8), [0, 1 / 3, 1 / 3, 1 / 3]),
        (lambda: random.integers(pg.full(N, -1), 1) + 1, [0.5, 0.5]),
        (lambda: random.categorical(LOGITS, N), P),
        (lambda: random.categorical(pg.tile(LOGITS, (2000, 1))), P),
        (lambda: random.multinomial(P * 7, N, replacement=True), P),
        (lambda: random.choice([3, 2, 1, 0], N, p=P), P[::-1]),
        (lambda: random.choice(2, N), [0.5, 0.5]),
    ],
)
def test_discrete_distributions(backend, draw, probabilities):
    assert_frequencies(draw(), probabilities)


def test_draws_without_replacement_follow_one_another(backend):
    pairs = random.multinomial(pg.tile(P, (N, 1)), 2)
    expected = [P[i] * P[j] / (1 - P[i]) * (i != j) for i in range(4) for j in range(4)]
    assert_frequencies(pairs[:, 0] * 4 + pairs[:, 1], expected)
    assert sorted(random.choice(5, 5, replace=False).tolist()) == [0, 1, 2, 3, 4]


def test_every_permutation_is_equally_likely(backend):
    rows = pg.vmap(random.permutation, randomness="different")(pg.tile(pg.arange(3), (6000, 1)))
    expected = [(len(set(row)) == 3) / 6 for row in itertools.product(range(3), repeat=3)]
    assert_frequencies(rows @ pg.tensor([9, 3, 1]), expected)


def test_samples_are_differentiable_in_their_parameters(backend):
    loc, scale = (pg.full(3, value, requires_grad=True) for value in (1.0, 2.0))
    sample = random.normal(loc, scale)
    sample.sum().backward()
    assert loc.grad.tolist() == [1, 1, 1]
    assert_allclose(scale.grad.numpy(), (sample.numpy() - 1) / 2)
    sample, slope = pg.value_and_grad(lambda high: random.uniform(0, high))(4.0)
    assert_allclose(slope.item(), sample.item() / 4)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: random.normal(pg.zeros(3), size=1), r"shape \(3,\) do not fit size \(1,\)"),
        (lambda: random.normal(0, -1), "scale must not be negative"),
        (lambda: random.bernoulli([0.5, 1.5]), "between 0 and 1"),
        (lambda: random.bernoulli(math.nan), "between 0 and 1"),
        (lambda: random.integers(3, 3), "less than high"),
        (lambda: random.integers(300, dtype=pg.uint8), "must fit uint8"),
        (lambda: random.integers(-(2**63), 2**63), "wider than"),
        (lambda: random.integers(2.5), "must be integers"),
        (lambda: random.uniform(dtype=pg.int32), "real floating dtype"),
        (lambda: random.multinomial(P, 4), "at least 4 categories"),
        (lambda: random.multinomial([0, 0], 1, True), "at least 1 categories"),
        (lambda: random.multinomial([1, -1], 1), "not negative"),
        (lambda: random.categorical([0, math.nan]), "NaN"),
        (lambda: random.choice(3, 4, replace=False), "cannot draw 4 from a population of 3"),
        (lambda: random.choice(3, p=P), "p has shape"),
    ],
)
def test_bad_parameters_are_refused(backend, draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw()


def test_a_tiny_probability_is_not_rounded_up(backend):
    def at_a_small_draw():
        generator = random.Generator()
        generator.load_state_dict({"key": 0, "counter": 5_297_128})
        return generator

    assert at_a_small_draw().random(dtype=pg.float32).item() == 0
    assert not at_a_small_draw().bernoulli(1e-12)
    assert at_a_small_draw().bernoulli(1e-7)
