import subprocess
import sys

import numpy as np
import pytest
import scipy.special

import plugrad as pg

INF, NAN = np.inf, np.nan
LINE = [-INF, -1e4, -40, -10.5, -9.5, -2.5, -1e-9, 0, 0.3, 1, 6, 12, INF, NAN]
UNIT = [-2, -1, 0, 1e-30, 0.1, 0.3, 0.5, 0.5 + 1e-12, 0.75, 0.999, 1, 2, NAN]
POINTS = {
    **dict.fromkeys(["erf", "erfc", "expit", "ndtr", "log_ndtr"], LINE),
    **dict.fromkeys(["erfinv", "logit", "ndtri"], UNIT),
    **dict.fromkeys(["gammaln", "digamma"], (-2.5, -1, 0, 1e-9, 0.3, 3, 1e6, INF, NAN)),
}


@pytest.mark.parametrize("name", POINTS)
def test_values_match_scipy_in_the_tails_and_at_the_poles(backend, name):
    x = np.array(POINTS[name])
    result = getattr(pg.special, name)(x).numpy()
    np.testing.assert_allclose(result, getattr(scipy.special, name)(x), rtol=1e-12)


@pytest.mark.parametrize("dtype", [pg.float16, pg.bfloat16, pg.float32])
def test_narrow_dtypes_are_kept(backend, dtype):
    x = pg.tensor([0.25, 0.625], dtype)
    for name in ["erf", "log_ndtr", "ndtri", "digamma"]:
        result = getattr(pg.special, name)(x)
        assert result.numpy().dtype == dtype
        np.testing.assert_allclose(
            result.tolist(), getattr(scipy.special, name)([0.25, 0.625]), rtol=1e-2
        )


def test_the_slope_of_log_ndtr_keeps_its_digits_far_out(backend):
    x = np.array([-1e8, -1e3, -10.001, -10, -9.999, 0, 5, 50])
    slope = pg.grad(lambda x: pg.special.log_ndtr(x).sum())
    expected = np.sqrt(2 / np.pi) / scipy.special.erfcx(-x / np.sqrt(2))
    np.testing.assert_allclose(slope(x).numpy(), expected, rtol=1e-12)
    curvature = pg.grad(lambda x: slope(x).sum())(x).numpy()
    np.testing.assert_allclose(curvature[[0, -1]], [-1, 0], atol=1e-12)


@pytest.mark.parametrize(("name", "pole"), [("xlogy", 0.0), ("xlog1py", -1.0)])
def test_zero_times_a_logarithm(backend, name, pole):
    function = getattr(pg.special, name)
    x, y = np.array([0.0, 0, 2, 0]), pole + np.array([0, 2, 4, NAN])
    np.testing.assert_allclose(function(x, y).numpy(), getattr(scipy.special, name)(x, y))
    by_x, by_y = pg.grad(lambda x, y: function(x, y).sum(), (0, 1))(x[:3], y[:3])
    np.testing.assert_allclose(by_x.numpy(), [-INF, np.log(2), np.log(4)])
    assert by_y.tolist() == [0, 0, 0.5]


def test_polygamma(backend):
    x = np.array([-1.5, 0.2, 7])
    for n in range(3):
        result = pg.special.polygamma(n, x).numpy()
        np.testing.assert_allclose(result, scipy.special.polygamma(n, x), rtol=1e-11)
    with pytest.raises(ValueError, match="order must not be negative"):
        pg.special.polygamma(-1, x)


def test_scipy_is_imported_on_first_use():
    code = "import sys, plugrad.special as s; assert 'scipy' not in sys.modules; s.erf(1.0)"
    subprocess.run([sys.executable, "-c", code], check=True)
