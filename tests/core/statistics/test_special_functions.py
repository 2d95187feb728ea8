"""The special functions that are built from ops, against SciPy and mpmath."""

import itertools
import math
import os
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import special

INF, NAN = np.inf, np.nan
LINE = [-INF, -700, -170.5, -26, -3, -2.5, -1e-9, -0.0, 0, 1e-150, 1e-8, 0.3, 1, 2, 5, 7.9, 8.1]
LINE += [12, 24.9, 25.1, 100, 171.5, 700, INF, NAN]
SHAPES = [-1, 0, 1e-14, 9e-4, 0.02, 0.5, 1, 2, 9.9, 30, 1000, 1e6, INF, NAN]
UNIT = [-1, 0, 1e-30, 1e-3, 0.3, 0.5, 0.97, 1 - 1e-7, 1, 2, NAN]
REALS = [-2.5, -0.5, -0.25, 1e-3, 0.5, 1, 2, 9.9, 30, 1000, 1e12, INF, NAN]
BESSEL = ["i0", "i1", "i0e", "i1e", "j0", "j1", "y0", "y1"]
AXES = {
    **{name: [LINE] for name in ["gamma", "gammasgn", "erfcx", "entr", "log_expit", *BESSEL]},
    **{name: [SHAPES, [*SHAPES, 1001, 1e6 + 900]] for name in ["gammainc", "gammaincc"]},
    **{name: [SHAPES, SHAPES, UNIT] for name in ["betainc", "betaincc"]},
    **{name: [REALS, REALS] for name in ["beta", "betaln"]},
}


@pytest.mark.parametrize("name", AXES)
def test_values_match_scipy_in_the_tails_and_at_the_edges(name):
    points = np.array(list(itertools.product(*AXES[name]))).T
    expected = getattr(scipy.special, name)(*points)
    assert_allclose(getattr(special, name)(*points).numpy(), expected, rtol=2e-12, atol=1e-300)


def test_factorials_are_exact():
    assert special.gamma(pg.arange(1, 19)).tolist() == [math.factorial(n) for n in range(18)]


def scaled(bessel):
    return lambda x: bessel(x) * mpmath.exp(-abs(x))


EXACT = {
    "gamma": mpmath.gamma,
    "erfcx": lambda x: mpmath.exp(x * x) * mpmath.erfc(x),
    "i0": lambda x: mpmath.besseli(0, x),
    "i1": lambda x: mpmath.besseli(1, x),
    "i0e": scaled(lambda x: mpmath.besseli(0, x)),
    "i1e": scaled(lambda x: mpmath.besseli(1, x)),
    "j0": mpmath.j0,
    "j1": mpmath.j1,
    "y0": lambda x: mpmath.bessely(0, x),
    "y1": lambda x: mpmath.bessely(1, x),
    "beta": mpmath.beta,
    "betaln": lambda a, b: mpmath.log(abs(mpmath.beta(a, b))),
    "gammainc": lambda a, x: mpmath.gammainc(a, 0, x, regularized=True),
    "gammaincc": lambda a, x: mpmath.gammainc(a, x, regularized=True),
    "betainc": lambda a, b, x: mpmath.betainc(a, b, 0, x, regularized=True),
    "betaincc": lambda a, b, x: mpmath.betainc(b, a, 0, 1 - x, regularized=True),
}
# Whole shapes end a continued fraction early, but not its derivative.
POINTS = {
    "gamma": [[-2.5], [0.1], [5], [10], [150]],
    "erfcx": [[-5], [0], [7.9], [8.1], [1e6]],
    **{name: [[-30], [-2], [0], [24.9], [25.1]] for name in ["i0", "i1", "j0", "j1"]},
    **{name: [[1e-3], [2], [24.9], [25.1], [1e9]] for name in ["i0e", "i1e", "y0", "y1"]},
    "beta": [[2, 2], [-1.5, 0.25], [0.5, 30], [-0.5, 4]],
    "betaln": [[2, 2], [30, 30], [0.5, 1e9], [-0.5, 40]],
    "gammainc": [[1, 2.5], [2, 3], [0.3, 0.01], [40, 3], [300, 290]],
    "gammaincc": [[1, 2], [3, 200], [1e-8, 0.5], [0.3, 0.01], [300, 320]],
    "betainc": [[1, 1, 0.3], [2, 3, 0.7], [0.5, 0.6, 0.45], [50, 2, 0.01], [200, 300, 0.41]],
    "betaincc": [[2, 1, 0.3], [1e-8, 2, 0.1], [0.5, 80, 0.9], [3, 1e-8, 0.9], [30, 20, 0.6]],
}


def exact_derivatives(name, orders):
    def one(point):
        exact = [mpmath.mpf(x) for x in point]
        return float(mpmath.diff(EXACT[name], exact, orders, h=mpmath.mpf(10) ** -18))

    with mpmath.workdps(30):
        return [one(point) for point in POINTS[name]]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", POINTS)
@pytest.mark.extended
def test_derivatives_match_mpmath(name, order):
    points = np.array(POINTS[name], float)
    derivative = pg.grad(lambda points: getattr(special, name)(*points.T).sum())
    for first in range(points.shape[1]):
        if order == 1:
            found, seconds = derivative(points).numpy(), [first]
        else:
            along = np.zeros_like(points) + np.eye(points.shape[1])[first]
            found, seconds = pg.jvp(derivative, (points,), (along,))[1].numpy(), range(first + 1)
        for second in seconds:
            orders = np.bincount([first, second][:order], minlength=points.shape[1]).tolist()
            expected = exact_derivatives(name, orders)
            assert_allclose(found[:, second], expected, rtol=10.0 ** (2 * order - 12), atol=1e-200)


@pytest.mark.parametrize("name", ["j0", "j1", "y0", "y1"])
def test_oscillations_keep_their_phase_far_out(name):
    x = [1e5, 1e15]
    assert_allclose(getattr(special, name)(x).numpy(), [float(EXACT[name](v)) for v in x], 1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gammaincc", "y1"])
def test_every_combination_of_modes(name):
    assert pg.gradcheck(getattr(special, name), tuple(np.array(POINTS[name], float)[:2].T), order=2)


def test_slopes_at_the_ends_of_the_support():
    a, zero = np.array([0.5, 1, 2, 3]), np.zeros(4)
    by_a, by_x = pg.grad(lambda a, x: special.gammainc(a, x).sum(), (0, 1))(a, zero)
    assert (by_a.tolist(), by_x.tolist()) == ([0] * 4, [INF, 1, 0, 0])
    assert_allclose(pg.grad(lambda x: special.betainc(a, 3, x).sum())(zero).numpy(), [INF, 3, 0, 0])
    assert_allclose(
        pg.grad(lambda x: special.betainc(3, a, x).sum())(zero + 1).numpy(), [INF, 3, 0, 0]
    )
    assert pg.grad(lambda a: special.gammainc(a, zero + INF).sum())(a).tolist() == [0] * 4
    assert_allclose(pg.grad(special.beta)(-0.5, 0.5).item(), -2 * np.pi)  # a zero of B


def test_a_fraction_that_does_not_converge_gives_nan():
    assert_allclose(special.gammainc([1e13, 1e13], [1e13, 2e13]).numpy(), [NAN, 1])


@pytest.mark.parametrize("dtype", [pg.bfloat16, pg.float32])
def test_narrow_dtypes_are_kept(dtype):
    x = pg.tensor([0.25, 0.625], dtype)
    for name, others in [("gamma", []), ("j1", []), ("betaln", [1e4]), ("betainc", [3, 0.1])]:
        result = getattr(special, name)(*others, x)
        expected = getattr(scipy.special, name)(*others, [0.25, 0.625])
        assert result.dtype == dtype
        assert_allclose(result.tolist(), expected, rtol=pg.finfo(dtype).eps)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_logsumexp_with_weights(axis, keepdims):
    a = np.array([[0, -1, 5], [-INF, 3, 2], [-INF, -INF, 0]])
    for b in [None, [2, 0.5, 0], [1, -4, 0]]:
        total = np.sum(np.exp(a) * (b or 1), axis, keepdims=keepdims)
        with np.errstate(all="ignore"):
            plain, signed = np.log(total) + 1000, (np.log(abs(total)) + 1000, np.sign(total))
        for return_sign, expected in [(False, plain), (True, signed)]:
            found = special.logsumexp(a + 1000, axis, b, keepdims, return_sign)
            assert_allclose(np.array(found), expected, rtol=1e-14, strict=True)


def test_a_weight_of_zero_has_a_derivative():
    a, b = np.array([1.0, 2, 3]), np.array([2.0, 0, 1])
    assert pg.gradcheck(lambda a, b: special.logsumexp(a, b=b), (a, b), order=2)
    assert pg.grad(lambda a: special.logsumexp(a, b=b))(np.array([0, INF, -INF])).tolist() == [
        1,
        0,
        0,
    ]


def test_multigammaln():
    a = np.array([[1.1, 4], [30, 1e5]])
    assert_allclose(special.multigammaln(a, 3).numpy(), scipy.special.multigammaln(a, 3))
    with pytest.raises(ValueError, match="greater than"):
        special.multigammaln(a, 4)
    with pytest.raises(ValueError, match="positive integer"):
        special.multigammaln(a, 1.5)


def test_complex_operands_are_refused():
    with pytest.raises(TypeError, match="gamma: is not defined for complex128"):
        special.gamma(1j)


def test_scipys_ufuncs_reach_them():
    x = pg.tensor([0.25, 0.625])
    for name, axes in AXES.items():
        others = [1.5] * (len(axes) - 1)
        result = getattr(scipy.special, name)(*others, x)
        assert result.tolist() == getattr(special, name)(*others, x).tolist()


@pytest.mark.extended
def test_scipy_in_its_array_api_mode():
    code = """
import numpy as np, plugrad as pg, scipy.special as s
x, h = np.array([0.3]), 1e-6
for f in [s.entr, s.psi, s.log1p, s.log_expit, s.i0e, s.psi.__wrapped__, lambda x: s.betaln(x, 2)]:
    slope = pg.grad(lambda x: f(x).sum())(x).numpy()
    np.testing.assert_allclose(slope, (f(x + h) - f(x - h)) / (2 * h), 1e-6)
"""
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"SCIPY_ARRAY_API": "1"}
    )
