"""These need a GPU. Without one, `pytest --cupy=simulator` runs them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plugrad as pg

pytestmark = pytest.mark.cupy

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def gpus():
    with pg.use_backend("cupy"):
        yield pg.zeros(1).device.backend.devices()


@pytest.fixture(params=["stepped", "replayed"])
def either_launch(request, monkeypatch):
    """Run the test once with CUDA graphs and once without."""
    monkeypatch.setenv("PLUGRAD_CUDA_GRAPHS", str(int(request.param == "replayed")))


def assert_matches_numpy_backend(function, *arrays, tolerance=1e-11):
    """Eagerly, and compiled twice, since only a second call replays a CUDA graph."""
    with pg.use_backend("numpy"):
        expected = function(*map(pg.tensor, arrays))
    for run in (function, *[pg.jit(function)] * 2):
        for got, want in zip(run(*map(pg.tensor, arrays)), expected, strict=True):
            assert got.backend == "cupy"
            np.testing.assert_allclose(got.numpy(), want.numpy(), tolerance, tolerance, strict=True)


def test_new_sizes_reuse_the_kernels(either_launch, monkeypatch):
    from plugrad.backends.cupy.compiler import runtime

    def program(x, rows):
        def loss(x):
            heads = x.reshape(*x.shape[:2], 2, 3).transpose((0, 2, 1, 3))
            mixed = pg.softmax(heads @ heads.mT) @ heads
            return pg.sin(mixed[rows][:, :, 1:]).mean() * x.shape[1]

        written = x.clone()
        written[rows] = x[:1] * pg.arange(x.shape[1])[:, None]
        return [*pg.value_and_grad(loss)(x), written, x.max((0, 1))]

    builds, lower = [], runtime.lower
    monkeypatch.setattr(runtime, "lower", lambda g, **kw: builds.append(g) or lower(g, **kw))
    jitted = pg.jit(program)
    for batch, length in [(8, 9), (9, 12), (13, 10), (20, 31), (11, 11), (20, 31)]:
        arrays = rng.normal(size=(batch, length, 6)), rng.integers(-batch, batch, 5)
        with pg.use_backend("numpy"):
            expected = program(*map(pg.tensor, arrays))
        for got, want in zip(jitted(*map(pg.tensor, arrays)), expected, strict=True):
            np.testing.assert_allclose(got.numpy(), want.numpy(), 1e-11, 1e-11, strict=True)
    assert len(builds) == 2
    with pytest.raises(IndexError, match="of size 14"):
        jitted(pg.ones((14, 9, 6)), pg.full(5, 14))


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


def test_products_of_views(either_launch):
    def loss(a, b):
        return ((a[:, ::-1, 1:] @ b.mT[::-1][1:]).transpose((1, 0, 2)).reshape(-1).cumsum()).var()

    def program(a, b):
        return [
            *pg.grad(loss, (0, 1))(a, b),
            *pg.grad(lambda w: ((w @ a) ** 2).sum())(b[None, :, :3]),
        ]

    assert_matches_numpy_backend(program, rng.normal(size=(2, 3, 5)), rng.normal(size=(4, 5)))


@pytest.mark.parametrize("precision", ["float32", "float64", "bfloat16", "float16"])
def test_products_in_every_layout(either_launch, precision):
    @pg.autocast(dtype=precision, enabled=precision != "float64")
    def program(a, w):
        heads = a.transpose((0, 2, 1, 3))  # no one stride leads from matrix to matrix
        square = w[0] @ w[0].mT
        return [
            square,
            square @ square,
            (heads @ heads.mT @ heads).transpose((0, 2, 1, 3)),
            a[::-1] @ w,
            a[:, :, :1] @ w,
            a[..., ::2] @ w[:, ::2, ::-1],
            pg.broadcast_to(w[0], (2, 4, 6)) @ pg.broadcast_to(w[1].mT, (2, 6, 4)),
            pg.broadcast_to(w[0, :1], (3, 6)) @ w[1].mT,
            (a @ w).sum(0),
            (a.mT @ a).sum((0, 1)),
            (w.mT[None] @ a.mT[:, :, :, :2]).sum(0),
            (w[:, :1].mT[None][..., [0, 0]] @ a[:, :, :2]).sum(1),
        ]

    dtype = "float64" if precision == "float64" else "float32"
    a, w = (rng.integers(-3, 4, shape).astype(dtype) for shape in [(2, 3, 5, 4), (3, 4, 6)])
    assert_matches_numpy_backend(program, a, w, tolerance=0)


def test_autocast_gives_cublas_halves_where_the_card_has_them(gpus, monkeypatch):
    import cupy

    from plugrad.backends.cupy.compiler import cublas

    names, call = [], cublas._call
    monkeypatch.setattr(cublas, "_call", lambda name, *a: names.append(name) or call(name, *a))
    whole = rng.integers(1, 9, (2, 40, 24)).astype("float32")
    for ordinal, gpu in enumerate(gpus):
        a, b = pg.tensor(whole * (1 + 2**-10), device=gpu)
        product = pg.jit(pg.autocast()(lambda a, b: a @ b.T))(a, b)
        np.testing.assert_array_equal(product.numpy(), whole[0] @ whole[1].T, strict=True)
        has_them = int(cupy.cuda.Device(ordinal).compute_capability) >= 80
        assert names[-1] == ("GemmStridedBatchedEx" if has_them else "SgemmStridedBatched")


@pytest.mark.parametrize(("outputs", "groups"), [(3, 1), (24, 2)])
def test_overlapping_windows_add_their_gradients(outputs, groups):
    def loss(x, w):
        return (pg.nn.functional.conv2d(x, w, groups=groups) ** 2).sum()

    x, w = rng.normal(size=(2, 2 * groups, 5, 5)), rng.normal(size=(outputs, 2, 3, 3))
    assert_matches_numpy_backend(pg.grad(loss, (0, 1)), x, w)


def test_results_outlive_later_calls_from_any_thread(either_launch):
    @pg.jit
    def step(x, w):
        return pg.tanh(x @ w) @ w + x

    w = rng.normal(size=(3, 3))
    batches = rng.normal(size=(16, 2, 3))
    weight, inputs = pg.tensor(w), [pg.tensor(x) for x in batches]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(step, inputs, [weight] * len(inputs)))
    np.testing.assert_allclose(pg.stack(results).numpy(), np.tanh(batches @ w) @ w + batches)


def test_the_first_failed_check_raises_and_commits_nothing(either_launch):
    total = pg.zeros(())

    @pg.jit
    def step(x, index):
        pg.extend.raise_if(x < 0, ValueError, "negative")
        total.add_(x[index].sum())

    x, good, bad = pg.tensor([1.0, 2.0]), pg.tensor([1, -1]), pg.tensor([0, 10**12])
    for _ in range(2):
        with pytest.raises(IndexError):
            step(x, bad)
        with pytest.raises(ValueError, match="negative"):
            step(-x, bad)
        step(x, good)
    assert total.item() == 8


def test_where_keeps_every_bit_of_bfloat16():
    x = np.array([1e-40, -0.0, 3e38, 1.5], pg.bfloat16)
    chosen = pg.where(pg.tensor([True, True, False, False]), pg.tensor(x), pg.tensor(x)[::-1])
    assert chosen.numpy().tobytes() == x[[0, 1, 1, 0]].tobytes()


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "float16", "complex64"])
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


def test_a_cupy_array_is_copied_in(gpus):
    import cupy

    with cupy.cuda.Device(len(gpus) - 1):
        source = cupy.arange(6).reshape(2, 3).transpose()
        x = pg.asarray(source, device=gpus[-1])
        source[0] = 9
    assert (x.tolist(), x.device) == ([[0, 3], [1, 4], [2, 5]], gpus[-1])


def test_a_gpu_that_does_not_exist(gpus):
    with pytest.raises(pg.BackendError, match="gpu:0"):
        pg.ones(2).gpu(len(gpus))
