"""These need a GPU. Without one, `test_without_gpu.py` runs them on the simulator."""

import numpy as np
import pytest

import plugrad as pg

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def gpus():
    try:
        pg.zeros(1, backend="cupy")
    except pg.BackendError as error:
        pytest.skip(str(error))
    with pg.use_backend("cupy"):
        yield pg.zeros(1).device.backend.devices()


def assert_matches_numpy_backend(function, *arrays, tolerance=1e-11):
    """Eagerly and compiled."""
    with pg.use_backend("numpy"):
        expected = function(*map(pg.tensor, arrays))
    for run in (function, pg.jit(function)):
        for got, want in zip(run(*map(pg.tensor, arrays)), expected, strict=True):
            assert got.backend == "cupy"
            np.testing.assert_allclose(got.numpy(), want.numpy(), tolerance, tolerance, strict=True)


def test_long_reductions_are_shared_between_threads():
    def reductions(x):
        y = x * x - 1
        axes = [None, 0, 1, 2, (0, 2), (0, 1)]
        return [
            y,
            *(y.sum(axis) for axis in axes),
            y.max(2),
            y.mT.min(1),
            (y > 9).any(),
            y.argmax(),
        ]

    assert_matches_numpy_backend(reductions, rng.normal(size=(67, 5, 131)))


def test_products_of_views():
    def loss(a, b):
        return ((a[:, ::-1, 1:] @ b.mT[::-1][1:]).transpose((1, 0, 2)).reshape(-1).cumsum()).var()

    def program(a, b):
        return [
            *pg.grad(loss, (0, 1))(a, b),
            *pg.grad(lambda w: ((w @ a) ** 2).sum())(b[None, :, :3]),
        ]

    assert_matches_numpy_backend(program, rng.normal(size=(2, 3, 5)), rng.normal(size=(4, 5)))


def test_overlapping_windows_add_their_gradients():
    def gradients(x, w):
        return pg.grad(lambda x, w: (pg.nn.functional.conv2d(x, w) ** 2).sum(), (0, 1))(x, w)

    assert_matches_numpy_backend(
        gradients, rng.normal(size=(2, 2, 5, 5)), rng.normal(size=(3, 2, 3, 3))
    )


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "complex64"])
def test_repeated_indices_in_dtypes_without_atomics(dtype):
    def program(x, indices):
        written = pg.zeros_like(x)
        written[indices] = x
        return written, pg.extend.get_op("scatter_add")(indices, x, size=3)

    x = np.array([-100, 3, -100, 7]).astype(dtype)
    assert_matches_numpy_backend(program, x, np.array([2, 0, 2, 0]), tolerance=0)


def test_division_and_shifts_follow_numpy():
    def program(x, n):
        return x[:, None] // x, x[:, None] % x, n[:, None] << n, n[:, None] >> n, n[:, None] // n

    x = np.array([1, 0.1, -0.1, 0, -7, 1e17, np.inf, np.nan])
    assert_matches_numpy_backend(program, x, np.array([-128, -1, 0, 3, 8], "int8"), tolerance=0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nextafter_reaches_subnormals(dtype):
    x = np.array([0, -0.0, 1, -1, np.finfo(dtype).smallest_subnormal, np.inf, np.nan], dtype)
    assert_matches_numpy_backend(lambda x: [pg.nextafter(x[:, None], x)], x, tolerance=0)


def test_a_failed_factorization_raises(maybe_jit):
    for function in (pg.linalg.cholesky, pg.linalg.inv):
        with pytest.raises(pg.linalg.LinAlgError):
            maybe_jit(function)(pg.stack([pg.eye(2), pg.ones((2, 2))]))


def test_gradients_flow_back_across_devices(gpus, maybe_jit):
    last = len(gpus) - 1

    def loss(x):
        y = (x.gpu(0) * pg.asarray([1.0, 2.0])).gpu(last)
        assert y.device == gpus[last]
        return (y * y + pg.arange(2, device=y.device)).sum().cpu()

    value, gradient = maybe_jit(pg.value_and_grad(loss))(pg.ones(2, backend="numpy"))
    assert (value.item(), value.device) == (6, "cpu")
    assert (gradient.tolist(), gradient.backend) == ([2, 8], "numpy")


def test_a_gpu_that_does_not_exist(gpus):
    with pytest.raises(pg.BackendError, match="gpu:0"):
        pg.ones(2).gpu(len(gpus))
