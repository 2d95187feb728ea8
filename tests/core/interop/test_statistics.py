"""The corners of quantiles, counts and piecewise functions."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg

METHODS = """
    linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased
"""
LEVELS = np.linspace(0, 1, 17)


@pytest.mark.filterwarnings("ignore:All-NaN slice")
@pytest.mark.parametrize("method", METHODS.split())
def test_every_method_of_quantile(method):
    rng = np.random.default_rng(0)
    ragged = np.where(np.tri(9, 8, -1), rng.normal(size=(9, 8)), np.nan)  # 0 to 8 values a row
    for data in (ragged, rng.integers(0, 50, (2, 4))):
        for function in (np.quantile, np.nanquantile):
            result = function(pg.tensor(data), LEVELS, axis=1, method=method)
            assert_allclose(result.numpy(), function(data, LEVELS, axis=1, method=method))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["nanmax", "nanmin", "nanvar", "nanstd", "nanmedian", "nanprod"])
def test_a_slice_of_only_nan_has_no_gradient_and_spoils_no_other(name):
    data = np.array([[np.nan, np.nan, np.nan], [1, np.nan, 4]], np.float32)
    function = getattr(np, name)
    assert_allclose(function(pg.tensor(data), 1).numpy(), function(data, 1), strict=True)
    gradient = pg.grad(lambda x: function(x, 1).sum())(data).numpy()
    assert np.isfinite(gradient).all() and not gradient[np.isnan(data)].any()


def test_bincount_finds_its_length_or_needs_minlength():
    x = pg.tensor([1, 4, 1])
    assert np.bincount(x, minlength=2).tolist() == [0, 2, 0, 0, 1]
    assert pg.vmap(lambda x: np.bincount(x, minlength=3))(pg.stack([x // 2, x % 2])).tolist() == [
        [2, 0, 1],
        [1, 2, 0],
    ]
    with pytest.raises(pg.TraceError, match="minlength"):
        pg.jit(np.bincount)(x)
    with pytest.raises(ValueError, match="< minlength"):
        pg.jit(lambda x: np.bincount(x, minlength=4))(x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: np.bincount(x.long() - 1), "negative"),
        (lambda x: np.quantile(x, 1.5), "between 0 and 1"),
        (lambda x: np.percentile(x, x * np.nan), "between 0 and 100"),
        (lambda x: np.quantile(x, 0.5, method="best"), "one of linear"),
        (lambda x: np.nanargmax(x * np.nan), "all NaN"),
        (lambda x: np.fill_diagonal(x, 0), "needs a matrix"),
        (lambda x: np.polyfit(x, x[1:], 1), "cannot fit"),
        (lambda x: np.piecewise(x, [x > 0], [1, 2, 3]), "3 functions"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(pg.arange(3.0))


def test_a_piece_sees_only_its_elements_when_they_are_known():
    x = pg.tensor([-5.0, 1.0, 3.0])
    assert np.piecewise(x, [x > 0], [lambda part: part - part.mean()]).tolist() == [0, -1, 1]


def test_polyfit_warns_as_numpy_does():
    with pytest.warns(np.exceptions.RankWarning):
        np.polyfit(pg.ones(4), pg.arange(4.0), 2)


def test_a_long_correlation_does_not_hold_every_window():
    data = np.random.default_rng(0).normal(size=3000)
    tracemalloc.start()
    result = np.correlate(pg.tensor(data), data, "full")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(result.numpy(), np.correlate(data, data, "full"), atol=1e-9)
    assert peak < 2 * data.size**2 * data.itemsize / 3
