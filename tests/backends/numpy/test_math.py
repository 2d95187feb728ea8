"""The float32 functions that generated C uses in place of libm's."""

import numpy as np
import pytest
import scipy.special

import plugrad as pg

# The bounds, in units in the last place, that docs/performance.md states.
FUNCTIONS = {
    "exp": (pg.exp, np.exp, 1.5),
    "log": (pg.log, np.log, 1.5),
    "log1p": (pg.log1p, np.log1p, 1.5),
    "sin": (pg.sin, np.sin, 2.5),
    "cos": (pg.cos, np.cos, 2.5),
    "tanh": (pg.tanh, np.tanh, 3),
    "erf": (pg.special.erf, scipy.special.erf, 1.5),
}


@pytest.fixture(scope="module")
def results():
    spread = np.arange(0, 2**32, 2039, dtype=np.uint64).astype(np.uint32).view(np.float32)
    near_zeros = (np.arange(1, 200_000) * (np.pi / 2)).astype(np.float32)
    limits = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 88.72, 88.73, -103.9, 1e-45])
    x = np.concatenate([spread, near_zeros, limits])
    compiled = pg.jit(lambda x: {name: row[0](x) for name, row in FUNCTIONS.items()})
    return x, compiled(pg.tensor(x, backend="numpy"))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy_over_the_whole_range(name, results):
    x, actual = results[0], results[1][name].numpy()
    _, reference, bound = FUNCTIONS[name]
    with np.errstate(all="ignore"):
        exact = reference(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]))
    errors = np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert errors.max() <= bound, f"{errors.max():.2f} ULP at {x[finite][errors.argmax()]}"


def test_long_sums_are_as_accurate_as_numpys():
    x = np.random.default_rng(0).uniform(size=(3, 3_000_001)).astype(np.float32)
    sums = pg.jit(lambda x: (x.sum(), x.sum(axis=1), x.T.sum(axis=0)))(pg.tensor(x))
    for actual, axis in zip(sums, (None, 1, 1), strict=True):
        exact = x.sum(axis, dtype=np.float64)
        allowed = max(np.abs(x.sum(axis) - exact).max(), np.spacing(np.float32(exact.max())))
        assert np.abs(actual.numpy() - exact).max() <= allowed


def test_long_sums_down_columns():
    total = pg.jit(lambda x: (x * 2).sum(axis=0))(pg.full((2**21, 2), 0.1, pg.float32))
    np.testing.assert_allclose(total.numpy(), 0.2 * 2**21, rtol=1e-6)
