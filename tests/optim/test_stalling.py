"""Levenberg-Marquardt tells being stuck from having arrived."""

import numpy as np
import pytest

import plugrad as pg
from plugrad.optim import Modular, modules as m

TIMES = np.linspace(0, 2, 12)
NOISY = 3 * np.exp(-1.5 * TIMES) + np.random.default_rng(0).normal(0, 0.1, 12)

SOLVABLE = {
    "to zero": lambda x: pg.stack([10 * (x[1] - x[0] ** 2), 1 - x[0]]),
    "to rounding": lambda x: pg.stack([x[0] ** 2 - 2, x[1] + 0.1 + 0.2 - 0.3]),
    "to noise": lambda x: x[0] * pg.exp(x[1] * TIMES.astype(x.dtype)) - NOISY.astype(x.dtype),
}
STUCK = {
    "wrong derivative": lambda x: 2 * x.detach() - x - 5,
    "kink": lambda x: pg.stack([abs(x[0] + 1) * 3 + x[0] + 9, x[1] - 1]),
    "not finite": lambda x: pg.log(x),
}


def fit(residuals, wrap, dtype="float64", steps=40):
    x = pg.tensor([-1.0, 1.0], dtype, requires_grad=True)
    opt = Modular([x], m.LevenbergMarquardt())
    step, flags = wrap(lambda: opt.minimize(lambda: residuals(x))), []
    for _ in range(steps):
        step()
        flags.append(bool(opt.state[x]["stalled"]))
    return x, flags


@pytest.mark.filterwarnings("error:LevenbergMarquardt")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", SOLVABLE)
def test_staying_at_the_minimum_is_no_stall(name, dtype):
    x, flags = fit(SOLVABLE[name], lambda f: f, dtype)
    gradient = pg.grad(lambda x: (SOLVABLE[name](x) ** 2).sum())(x.detach())
    assert not any(flags) and abs(gradient).max() < 10 * np.finfo(dtype).eps ** 0.5


@pytest.mark.parametrize("name", STUCK)
def test_a_stall_warns(name):
    with pytest.warns(RuntimeWarning, match="LevenbergMarquardt has stalled"):
        assert fit(STUCK[name], lambda f: f, steps=5)[1][-1]


@pytest.mark.extended
def test_a_compiled_stall_shows_in_the_state(backend):
    x, flags = fit(STUCK["wrong derivative"], pg.jit, steps=5)
    assert flags[-1] and x.tolist() == [-1, 1]


def test_a_damping_that_is_far_too_high_comes_down():
    x = pg.zeros(1, requires_grad=True)
    Modular([x], m.LevenbergMarquardt(damping=1e15)).minimize(lambda: 1e-2 * (x - 3), steps=60)
    np.testing.assert_allclose(x.tolist(), 3)
