"""Tails, long sums and special points. The slow tier runs the sweeps in full on every backend."""

import math

import numpy as np
import pytest
import scipy.special

import plugrad as pg
from plugrad import special
from plugrad.backends.conformance import curves, sums, tails
from plugrad.nn import functional as F


@pytest.mark.parametrize("name", tails.CHECKS)
def test_tails(name):
    tails.CHECKS[name](["eagerly"])


@pytest.mark.extended
@pytest.mark.skipif("strict" not in pg.list_backends(), reason="needs the example plugin")
@pytest.mark.parametrize("name", sums.CHECKS)
def test_sums_on_kernels_that_drift(name):
    with pg.use_backend("strict"):
        sums.CHECKS[name](["eagerly"])


def test_the_sweeps_catch_cancellation_and_drift():
    naive = curves.CURVES["softsign"]._replace(function=lambda x: x / (1 + abs(x)), limits={})
    with pytest.raises(AssertionError, match="float64 jvp at"):
        tails._check(naive, ["eagerly"])
    drifting = sums.SWEEPS["mean_of_columns"]._replace(
        function=lambda x: pg.tensor(x.numpy().sum(0)) / len(x) + 0 * x[0]
    )
    with pytest.raises(AssertionError, match="float32 value"):
        sums._check(drifting, ["eagerly"])


def test_long_sums_in_any_layout(backend):
    x = np.random.default_rng(0).uniform(100, 101, (300_000, 2)).astype(np.float32)
    exact, columns = x.astype(float), pg.tensor(x)
    for mean in (columns.mean(0), columns.T.mean(1)):
        np.testing.assert_allclose(mean.numpy(), exact.mean(0), rtol=2e-6)
    np.testing.assert_allclose(columns.var(0).numpy(), exact.var(0), rtol=1e-5)


@pytest.mark.parametrize(("dtype", "count"), [("float16", 4096), ("float32", 200_000)])
def test_many_reads_of_one_row_add_up(backend, dtype, count):
    def total(table):
        return (table[pg.zeros(count, int)] * 0.1).sum()

    gradient = pg.grad(total)(pg.ones(2, dtype))
    assert gradient[0].item() == pytest.approx(count * 0.1, rel=4 * pg.finfo(gradient).eps)


def test_half_precision_pooling(backend):
    assert F.avg_pool2d(pg.full((1, 7, 7), 1500, "float16"), 7).tolist() == [[[1500]]]


def test_norms_scale_exactly(backend):
    assert pg.linalg.norm(pg.tensor([5.0, 12.0])).item() == 13
    value, gradient = pg.value_and_grad(pg.linalg.norm)(pg.tensor([1e20, 1, 1], "float32"))
    np.testing.assert_allclose([value.item(), *gradient.tolist()], [1e20, 1, 1e-20, 1e-20], 1e-6)


def test_special_points(backend, maybe_jit):
    @maybe_jit
    def gradients(rows, origin):
        return (
            pg.grad(lambda x: pg.logsumexp(x, 1).sum())(rows),
            pg.grad(lambda p: pg.atan2(p[0], p[1]) + np.angle(p[0] + 1j * p[1]))(origin),
        )

    rows = pg.tensor([[2, math.inf], [math.inf, math.inf], [-math.inf, -math.inf]])
    shares, turns = gradients(rows, pg.zeros(2))
    assert (shares.tolist(), turns.tolist()) == ([[0, 1], [0.5, 0.5], [0, 0]], [0, 0])


def test_activations_have_their_limits(maybe_jit):
    """Each is compared with itself far out, where it is already as straight as it will get."""
    names = "celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish"
    names += " relu relu6 selu sigmoid silu softplus softshrink softsign tanh tanhshrink"
    x = pg.tensor([-math.inf, math.inf, -1e100, 1e100])

    def orders(function):
        slope = pg.grad(lambda x: function(x).sum())
        return lambda x: pg.stack([function(x), slope(x), pg.grad(lambda x: slope(x).sum())(x)])

    curves = {name: orders(getattr(F, name)) for name in names.split()}
    for name, found in maybe_jit(lambda x: {n: f(x) for n, f in curves.items()})(x).items():
        limits, far = np.split(found.numpy(), 2, axis=1)
        expected = np.where(abs(far) > 1e90, np.copysign(math.inf, far), far)
        np.testing.assert_allclose(limits, expected, atol=1e-12, equal_nan=False, err_msg=name)


@pytest.mark.parametrize(
    "norm",
    [
        lambda x: F.layer_norm(x, 2),
        lambda x: F.rms_norm(x, 2),
        lambda x: F.group_norm(x, 1),
        lambda x: F.batch_norm(x.T, None, None, training=True).T,
    ],
)
def test_a_norm_whose_squares_overflow_is_not_zero(norm, maybe_jit):
    found = maybe_jit(norm)(pg.tensor([[-1e18, 1e18], [-1e20, 1e20]], "float32")).numpy()
    np.testing.assert_allclose(found, [[-1, 1], [math.nan, math.nan]], rtol=1e-6)


def test_logsumexp_keeps_a_small_term():
    assert pg.logsumexp(pg.tensor([0.0, -50])).item() == pytest.approx(math.exp(-50), 1e-12, 0)


@pytest.mark.parametrize("order", [1, 2])
def test_polygamma_far_from_zero(backend, order):
    x = np.array([-83.3, -9.3125, -0.4, 2.5, 3e4, 1e120])
    found = special.polygamma(order, x).numpy()
    np.testing.assert_allclose(found, scipy.special.polygamma(order, x), rtol=1e-12)


def test_rounding_does_not_overflow():
    assert pg.round(pg.tensor([1000.0], "float16"), 2).tolist() == [1000]
    assert pg.round(pg.tensor([1e300]), 20).tolist() == [1e300]


def test_no_differences_ignore_what_is_prepended():
    assert pg.diff(pg.tensor([1, 4]), n=0, prepend=7).tolist() == [1, 4]


def test_circular_padding_wraps_what_cropping_leaves():
    assert F.pad(pg.tensor([[[0, 1, 2, 3]]]), (-1, 1), "circular").tolist() == [[[1, 2, 3, 1]]]


@pytest.mark.parametrize("dtype", [pg.bfloat16, pg.float16])
def test_a_half_precision_weight_gets_the_gradient_of_every_step(backend, maybe_jit, dtype):
    def total(w):
        return pg.scan(lambda _, i: (None, w[i] + w[1]), None, pg.zeros(4096, pg.int64))[1].sum()

    assert maybe_jit(pg.grad(total))(pg.ones(3, dtype)).tolist() == [4096, 4096, 0]


@pytest.mark.parametrize(("rows", "width", "axis"), [(3, 1, 0), (400_000, 1, 0), (40_000, 5, 1)])
def test_many_additions_to_one_place(backend, maybe_jit, rows, width, axis):
    rng = np.random.default_rng(0)
    places = np.where(rng.random(200_000) < 0.9, rng.integers(2, size=200_000), rows - 1)
    places[::7] = rng.integers(rows, size=len(places[::7]))
    terms, table = np.full((200_000, width), 0.1, np.float32), np.ones((rows, width), np.float32)
    add = maybe_jit(lambda x, at, y: (x * 1).index_add(axis, at, y))
    found = add(*(pg.tensor(x.T if axis else x) for x in (table, places, terms))).numpy()
    expected = 1 + np.bincount(places, minlength=rows)[:, None] * terms[0].astype(float)
    np.testing.assert_allclose(found.T if axis else found, expected, rtol=2e-6)


def test_a_python_number_is_not_rounded_to_half_precision(backend, maybe_jit):
    x = pg.tensor([30_000], pg.float16)
    results = maybe_jit(lambda x, n: [x / 100_000, x / n, 1e5 - 3 * (x / 2), x * (1 / n)])(x, 1e5)
    assert all(result.dtype == pg.float16 for result in results)
    np.testing.assert_allclose([y.item() for y in results], [0.3, 0.3, 55_000, 0.3], rtol=1e-3)


def test_a_half_precision_weight_in_the_carry_gets_the_gradient_of_every_step(backend, maybe_jit):
    def step(carry, x):
        total, weight = carry
        return (total + (weight * x).float().sum(), weight), None

    def loss(weight):
        xs = pg.ones((1024, 1), pg.bfloat16)
        total, last = pg.scan(step, (pg.zeros((), pg.float32), weight), xs)[0]
        return total + 8 * last.float().sum()

    assert maybe_jit(pg.grad(loss))(pg.ones(1, pg.bfloat16)).item() == 1032
