"""A loop's body is traced once, so what would differ from step to step is refused."""

import itertools

import numpy as np
import pytest

import plugrad as pg

LOOPS = {
    "scan": lambda f: pg.scan(lambda x, _: (f(x), x), pg.ones(()), length=3),
    "while_loop": lambda f: pg.while_loop(lambda x: x < 9, lambda x: abs(f(x)) + 9, pg.ones(())),
    "solve_ivp": lambda f: pg.integrate.solve_ivp(lambda t, y: f(y), (0.0, 1.0), pg.ones(1)),
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("kind", ["numpy", "generator", "counter", "iterator"])
def test_a_body_that_would_be_frozen_is_refused(loop, kind, maybe_jit):
    rng, state, stream = np.random.default_rng(0), {"steps": 0}, itertools.count()

    def counts(x):
        state["steps"] += 1
        return x * state["steps"]

    body = {
        "numpy": lambda x: x + np.random.randn(),
        "generator": lambda x: x + rng.normal(),
        "counter": counts,
        "iterator": lambda x: x + next(stream),
    }[kind]
    with pytest.raises(pg.TraceError):
        maybe_jit(lambda: LOOPS[loop](body))()
