"""The kernels that stand in for XLA's own, against mpmath."""

import mpmath
import numpy as np
import pytest
import scipy.special

import plugrad as pg

pytest.importorskip("jax")

NEAR_ENDS = 1 - np.geomspace(1e-7, 0.5, 20)
POSITIVE = np.concatenate([np.linspace(0.01, 0.99, 50), [0.414], np.geomspace(1e-30, 0.01, 9)])
INSIDE = np.concatenate([POSITIVE, NEAR_ENDS, -POSITIVE, -NEAR_ENDS])
FUNCTIONS = {
    "log1p": (pg.log1p, mpmath.log1p, np.log1p),
    "atanh": (pg.atanh, mpmath.atanh, np.atanh),
    "erfinv": (pg.special.erfinv, mpmath.erfinv, scipy.special.erfinv),
}


def worst_ulps(function, exact, x):
    got = function(pg.tensor(x, backend="jax")).numpy()
    with mpmath.workprec(150):
        wanted = [exact(mpmath.mpmathify(each)) for each in x.tolist()]
        errors = [float(abs(a - b)) for a, b in zip(got.tolist(), wanted, strict=True)]
    return max(errors / np.spacing(abs(got)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_errors_are_a_few_units_in_the_last_place(name, dtype):
    function, exact, _ = FUNCTIONS[name]
    assert worst_ulps(function, exact, INSIDE.astype(dtype)) < 6


@pytest.mark.parametrize("name", ["log", "log2", "log10", "log1p", "atanh"])
def test_complex_errors_are_too(name):
    function = getattr(pg, name)
    exact = (lambda z: mpmath.log(z, 2)) if name == "log2" else getattr(mpmath, name)
    assert worst_ulps(function, exact, (INSIDE[:, None] + [1e-9j, -0.01j, 0.3j]).ravel()) < 6


@pytest.mark.parametrize("name", FUNCTIONS)
def test_poles_and_signed_zeros(name):
    function, _, reference = FUNCTIONS[name]
    x = np.array([0, -0.0, 1, -1, -1.5, -3, np.inf, -np.inf, np.nan])
    got = function(pg.tensor(x, backend="jax")).numpy()
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, reference(x), rtol=1e-15)
    assert np.signbit(got[:2]).tolist() == [False, True]
