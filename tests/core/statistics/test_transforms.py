"""On every backend, and under `jit` and `vmap`, results are those of eager numpy."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import distributions as D, random, special, stats

X = np.array([0.3, 2.0, 27.0])


def functions(x):
    return [special.gamma(x), special.erfcx(x), special.i1e(x), special.y1(x)]


def tails(x):
    return [stats.gamma.logsf(3.0, x), stats.t.logcdf(-x, x)]


def samples(x):
    source = random.Generator(7)
    return [source.gamma(x), source.poisson(x), source.binomial(60, x / 100)]


def evidence_bound(x):
    random.seed(7)
    q = D.Gamma(x, 2.0)
    likelihood = D.NegativeBinomial(q.rsample(), logits=0.3).log_prob(4)
    return [likelihood - D.kl_divergence(q, D.Exponential(1.0))]


def with_slopes(program):
    """The results, and their derivatives in both modes."""

    def run(x):
        results = program(x)
        total = lambda x: sum(y.sum() for y in program(x))  # noqa: E731
        return [*results, pg.grad(total)(x), pg.jvp(total, (x,), (x,))[1]]

    return run


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-10, strict=True)


def on_eager_numpy(function):
    with pg.use_backend("numpy"):
        return function(pg.tensor(X))


@pytest.mark.slow
@pytest.mark.parametrize("program", [functions, tails, samples, evidence_bound])
def test_jit_gives_the_same_values_and_slopes(backend, program):
    assert_same(pg.jit(with_slopes(program))(pg.tensor(X)), on_eager_numpy(with_slopes(program)))


@pytest.mark.slow
def test_jit_gives_the_same_second_derivatives(backend):
    hessian = pg.hessian(lambda x: special.betainc(x[0], x[1], x[2] / 100))
    assert_same([pg.jit(hessian)(pg.tensor(X))], [on_eager_numpy(hessian)])


@pytest.mark.extended
@pytest.mark.parametrize("program", [functions, tails, samples])
def test_jit_gives_the_same_values(backend, program):
    assert_same(pg.jit(program)(pg.tensor(X)), on_eager_numpy(program))


@pytest.mark.slow
def test_a_seed_gives_the_same_samples_without_jit(backend):
    assert_same(samples(pg.tensor(X)), on_eager_numpy(samples))


@pytest.mark.extended
@pytest.mark.parametrize("program", [functions, tails])
def test_vmap_of_grad(program):
    def total(x):
        return sum(y.sum() for y in program(x))

    assert_same([pg.vmap(pg.grad(total))(X)], [pg.grad(total)(X)])


def test_vmap_draws_as_a_batch_does():
    assert_same(pg.vmap(samples, randomness="different")(X), samples(pg.tensor(X)))


@pytest.mark.extended
def test_jit_refuses_bad_parameters_and_leaves_the_stream_alone():
    source = random.Generator(0)
    draw = pg.jit(lambda x: source.poisson(x) + D.Exponential(x).log_prob(1.0))
    for bad, message in [(np.nan, "lam must be"), (-1e9, "lam must be"), (0, "rate must be")]:
        with pytest.raises(ValueError, match=message):
            draw(X * bad)
    assert source.state_dict()["counter"].item() == 0


@pytest.mark.extended
def test_a_differentiated_number_follows_the_data_to_its_backend(backend):
    x = pg.tensor(X)
    with pg.use_backend("numpy"):
        slope = pg.grad(lambda scale: stats.expon.logpdf(x, scale=scale).sum())(1.0)
    assert_allclose(slope.item(), (X - 1).sum())


def test_jit_sees_a_change_to_a_frozen_distributions_array():
    loc = np.zeros(())
    frozen = stats.norm(loc)
    slope = pg.jit(lambda x: pg.grad(frozen.logpdf)(x))
    assert slope(1.0).item() == -1
    loc += 3
    assert slope(1.0).item() == 2


HERE = Path(__file__)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted({x.name for x in HERE.parent.glob("test_*.py")} - {HERE.name})
)
@pytest.mark.parametrize("backend", ["jax", "cupy"], indirect=True)
def test_the_other_files_pass_on_this_backend(backend, name):
    """They use the default backend. The time goes into compiling.

    For the two longest XLA leaves out its optimizer, which halves that but moves last bits.
    The second derivatives at edges are thousands of programs, and are left to numpy.
    """
    command = [sys.executable, "-m", "pytest", "-m", "not slow", HERE.with_name(name)]
    command += ["-k", "not 2]"] if name == "test_edges.py" else []  # the order ends a case's name
    is_long = name in ("test_distributions.py", "test_edges.py")
    settings = {"PLUGRAD_BACKEND": backend, "JAX_DISABLE_MOST_OPTIMIZATIONS": str(is_long)}
    subprocess.run(command, check=True, env=os.environ | settings)
