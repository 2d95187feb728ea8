"""`plugrad.stats`, against `scipy.stats`, and against mpmath where SciPy underflows."""

import mpmath
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import stats

INF, NAN = np.inf, np.nan
TAILS = ["cdf", "sf", "logcdf", "logsf"]
STANDARD = np.array([-INF, -30, -2, -1e-9, 0, 2**-30, 0.25, 0.5, 0.875, 1, 3, 30, INF, NAN])
COUNTS = np.array([-INF, -1, 0, 1, 2, 2.5, 7, 12, 13, 60, INF, NAN])
CONTINUOUS = {
    **{name: {} for name in ["norm", "cauchy", "laplace", "logistic", "uniform", "expon"]},
    "lognorm": {"s": [0.7, 1, 3, -1]},
    "t": {"df": [0.5, 3, 1e5, 0]},
    "gamma": {"a": [0.4, 1, 25, -1]},
    "chi2": {"df": [1, 2, 7.5, 0]},
    "weibull_min": {"c": [0.6, 1, 1.5, 0]},
    "beta": {"a": [0.4, 1, 25, 2], "b": [2, 1, 0.7, -1]},
}
DISCRETE = {
    "bernoulli": {"p": [0.3, 0.9, 0, 1, 1.5]},
    "binom": {"n": [12, 100, 12, 12, 2.5], "p": [0.3, 0.99, 0, 1, 0.5]},
    "nbinom": {"n": [2.5, 40, 1e-3, 3, 3], "p": [0.3, 0.9, 0.5, 1, 0]},
    "poisson": {"mu": [2.5, 40, 1e-3, 0, -1]},
}


def columns(shapes):
    return {key: np.array(values, float)[:, None] for key, values in shapes.items()}


def scipys(name, method, x, **parameters):
    """SciPy's result. It takes some logarithms of a rounded mass, so those come from the rest."""
    frozen = getattr(scipy.stats, name)(**parameters)
    with np.errstate(all="ignore"):
        result = getattr(frozen, method)(x)
        if method in ("logcdf", "logsf"):
            rest = frozen.sf(x) if method == "logcdf" else frozen.cdf(x)
            return np.where(rest >= 0.5, result, np.log1p(-rest))
    if method[-3:] in ("pdf", "pmf"):  # and it has inf - inf at infinity
        is_valid = ~np.isnan(frozen.cdf(x))
        return np.where(np.isinf(x) & is_valid, -INF if "log" in method else 0, result)
    return result


@pytest.mark.parametrize("name", CONTINUOUS)
@pytest.mark.extended
def test_continuous_values(name):
    x, parameters = 2 + 4 * STANDARD, columns(CONTINUOUS[name]) | {"loc": 2, "scale": 4}
    for method in ["pdf", "logpdf", *TAILS]:
        found = getattr(getattr(stats, name), method)(x, **parameters).numpy()
        assert_allclose(found, scipys(name, method, x, **parameters), 2e-12, err_msg=method)
    assert pg.isnan(getattr(stats, name)(**parameters | {"scale": 0}).cdf(x)).all()


@pytest.mark.parametrize("name", DISCRETE)
@pytest.mark.extended
def test_discrete_values(name):
    k, parameters = COUNTS + 3, columns(DISCRETE[name]) | {"loc": 3}
    for method in ["pmf", "logpmf", *TAILS]:
        found = getattr(getattr(stats, name), method)(k, **parameters).numpy()
        slack = 1e-14 if method == "logpmf" else 0
        assert_allclose(found, scipys(name, method, k, **parameters), 2e-12, slack, err_msg=method)


def upper_gamma(a, x):
    return mpmath.gammainc(a, x, regularized=True)


def lower_beta(a, b, x):
    return mpmath.betainc(a, b, 0, x, regularized=True)


@pytest.mark.parametrize(
    ("method", "point", "mass"),
    [
        (stats.norm.logsf, (1e3,), lambda x: mpmath.ncdf(-x)),
        (stats.cauchy.logsf, (1e100,), lambda x: mpmath.acot(x) / mpmath.pi),
        (stats.laplace.logcdf, (-1e4,), lambda x: mpmath.exp(x) / 2),
        (stats.logistic.logsf, (1e4,), lambda x: 1 / (1 + mpmath.exp(x))),
        (stats.expon.logcdf, (1e-100,), lambda x: -mpmath.expm1(-x)),
        (stats.lognorm.logcdf, (1e-50, 0.5), lambda x, s: mpmath.ncdf(mpmath.log(x) / s)),
        (stats.weibull_min.logcdf, (1e-100, 5.0), lambda x, c: -mpmath.expm1(-(x**c))),
        (stats.t.logsf, (1e100, 7.0), lambda x, n: lower_beta(n / 2, 0.5, n / (n + x * x)) / 2),
        (stats.t.logcdf, (-90.0, 900.0), lambda x, n: lower_beta(n / 2, 0.5, n / (n + x * x)) / 2),
        (stats.gamma.logsf, (1e5, 2.0), lambda x, a: upper_gamma(a, x)),
        (stats.chi2.logcdf, (1.0, 900.0), lambda x, n: mpmath.gammainc(n / 2, 0, x / 2, True)),
        (stats.beta.logsf, (0.99, 2.0, 500.0), lambda x, a, b: lower_beta(b, a, 1 - x)),
        (lambda mu: stats.poisson.logcdf(3, mu), (5e3,), lambda mu: upper_gamma(4, mu)),
        (lambda p: stats.binom.logsf(900, 1000, p), (0.01,), lambda p: lower_beta(901, 100, p)),
        (lambda *xs: stats.nbinom.logcdf(2, *xs), (800.0, 0.1), lambda n, p: lower_beta(n, 3, p)),
    ],
)
def test_logarithms_and_their_slopes_far_in_the_tails(method, point, mass):
    value, slopes = pg.value_and_grad(method, tuple(range(len(point))))(*point)
    with mpmath.workdps(40):

        def exact(moved=None, factor=1):
            xs = [mpmath.mpf(x) * (factor if i == moved else 1) for i, x in enumerate(point)]
            return mpmath.log(mass(*xs))

        h = mpmath.mpf(10) ** -15
        expected = [(exact(i, 1 + h) - exact(i, 1 - h)) / (2 * h * x) for i, x in enumerate(point)]
        assert_allclose(value.item(), float(exact()), 1e-13)
    assert_allclose([slope.item() for slope in slopes], np.array(expected, float), 1e-11)


def all_methods(name):
    """A function of every continuous argument, and a point at which it is smooth."""
    family = getattr(stats, name)
    if name in CONTINUOUS:
        methods, point = ["logpdf", *TAILS], [np.array([0.45, 2.2]), 0.2, 2.5]
        point[1:1] = [1.7, 2.0][: len(CONTINUOUS[name])]
        return lambda *xs: [getattr(family, method)(*xs) for method in methods], point
    fixed = [[0, 4], 9] if name == "binom" else [[0, 0 if name == "bernoulli" else 4]]
    methods, point = ["logpmf", *TAILS], [3.0, 0.4][-1 - (name == "nbinom") :]
    return lambda *xs: [getattr(family, method)(*fixed, *xs) for method in methods], point


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [*CONTINUOUS, *DISCRETE])
def test_derivatives_match_finite_differences(name, order):
    function, point = all_methods(name)
    modes = ["rev"] if order == 1 else ["fwd", "rev"]
    assert pg.gradcheck(function, tuple(point), order=order, modes=modes)


@pytest.mark.parametrize(
    "frozen", [stats.norm(), stats.cauchy(), stats.laplace(), stats.logistic(), stats.t(3)]
)
def test_the_slope_of_a_symmetric_cdf_at_its_centre(frozen):
    assert_allclose(pg.grad(frozen.cdf)(0.0).item(), frozen.pdf(0.0).item())
    assert_allclose(pg.grad(frozen.logsf)(0.0).item(), -2 * frozen.pdf(0.0).item())


@pytest.mark.parametrize("name", CONTINUOUS)
def test_points_outside_the_support_have_no_gradient(name):
    family, (_, *parameters) = getattr(stats, name), all_methods(name)[1]
    ends = [-INF, INF] if getattr(scipy.stats, name).a < 0 else [-5, 0.19]
    slopes = pg.grad(lambda xs: family.cdf(ends, *xs).sum())(parameters)
    assert [slope.item() for slope in slopes] == [0] * len(parameters)


def test_probabilities_at_the_edge_have_a_gradient():
    assert pg.grad(lambda p: stats.binom.logpmf(0, 5, p))(0.0).item() == -5
    assert pg.grad(lambda p: stats.bernoulli.logpmf(1, p))(1.0).item() == 1
    assert pg.grad(lambda mu: stats.poisson.logpmf(0, mu))(0.0).item() == -1
    assert pg.grad(lambda mu: stats.poisson.cdf(0, mu))(0.0).item() == -1


def test_t_becomes_the_normal_distribution():
    x = np.array([-20, -1, 0, 3.0])
    for method in ["logpdf", "logcdf"]:
        expected = getattr(scipy.stats.norm, method)(x)
        assert_allclose(getattr(stats.t, method)(x, [[1e20], [INF]]).numpy(), [expected] * 2, 1e-12)


def test_float32_keeps_its_dtype_and_its_digits():
    k = pg.tensor([1e6, 1.001e6], pg.float32)
    for found, expected in [
        (stats.poisson.logpmf(k, 1e6), scipy.stats.poisson.logpmf([1e6, 1.001e6], 1e6)),
        (stats.norm.sf(k, 1e6, 1e3), scipy.stats.norm.sf([0, 1])),
    ]:
        assert found.dtype == pg.float32
        assert_allclose(found.numpy(), expected, 1e-6)


RNG = np.random.default_rng(0)
ROOT, MEAN, POINTS = RNG.normal(size=(3, 3)), RNG.normal(size=3), RNG.normal(size=(4, 2, 3))
COV = ROOT @ ROOT.T


@pytest.mark.parametrize(
    ("x", "parameters"),
    [
        (POINTS, (MEAN, COV)),
        (POINTS[0, :1], (None, COV)),
        (POINTS[0, 0], (MEAN, [1, 2, 3])),
        (POINTS, (MEAN, 2.0)),
        (MEAN, (0.5, 2.0)),
        (0.3, ()),
        (np.stack([MEAN + ROOT[:, 0], MEAN + 1]), (MEAN, ROOT[:, :2] @ ROOT[:, :2].T, True)),
        (POINTS, (MEAN, COV, True)),
    ],
)
def test_multivariate_normal(x, parameters):
    expected = scipy.stats.multivariate_normal.logpdf(x, *parameters)
    assert_allclose(stats.multivariate_normal.logpdf(x, *parameters).numpy(), expected, strict=True)
    assert_allclose(stats.multivariate_normal(*parameters).pdf(x).numpy(), np.exp(expected))


def test_a_stack_of_covariances():
    found = stats.multivariate_normal.logpdf(POINTS, MEAN, np.stack([COV, 2 * COV])).numpy()
    for i in range(2):
        expected = scipy.stats.multivariate_normal.logpdf(POINTS[:, i], MEAN, (i + 1) * COV)
        assert_allclose(found[:, i], expected)


def test_dirichlet_and_multinomial():
    x, alpha = np.array([[0.2, 0.3, 0.5], [0.9, 0, 0.1]]), [0.5, 1, 4]
    for given in (x.T, x.T[:2], x[0]):
        assert_allclose(
            stats.dirichlet.pdf(given, alpha).numpy(), scipy.stats.dirichlet.pdf(given, alpha)
        )
    counts = np.array([[3, 0, 2], [1, 1, 3], [1, 1, 1], [6, -1, 0]])[:, None]
    with np.errstate(invalid="ignore"):
        expected = scipy.stats.multinomial.logpmf(counts, 5, x)
    assert_allclose(stats.multinomial.logpmf(counts, 5, x).numpy(), expected)
    assert pg.isnan(stats.multinomial(5, [0.5, 0.2, 0.1]).pmf([3, 0, 2]))


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (stats.multivariate_normal.logpdf, (POINTS[0], MEAN, COV)),
        (
            lambda z, a: stats.multivariate_normal.logpdf(a @ z, None, a @ a.T, True),
            (MEAN[:2], ROOT[:, :2]),
        ),
        (stats.dirichlet.logpdf, (np.array([0.2, 0.3]), np.array([0.5, 1, 4]))),
        (lambda z: stats.multinomial.logpmf([3, 0, 2], 5, pg.softmax(z)), MEAN),
    ],
)
def test_multivariate_derivatives(function, point):
    assert pg.gradcheck(function, point)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.gamma.cdf(1.0), "missing 1 required positional argument: 'a'"),
        (lambda: stats.norm.pdf(1j), "takes real numbers"),
        (lambda: stats.multivariate_normal.pdf([1, 2], MEAN, COV), "vectors of length 3"),
        (lambda: stats.multivariate_normal.pdf(MEAN, MEAN, -COV), "positive definite"),
        (lambda: stats.dirichlet.pdf([0.5, 0.6], [1, 1]), "must sum to 1"),
        (lambda: stats.dirichlet.pdf([0.5, 0.5], [1, 0]), "must be positive"),
        (lambda: stats.dirichlet.pdf([0.5, 0.5], [1]), "as long as x"),
        (lambda: stats.multinomial.pmf([1, 2], 3, [1.0]), "last axes of one length"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
