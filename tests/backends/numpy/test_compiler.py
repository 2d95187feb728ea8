"""Generated code: right on awkward shapes, on other compilers and CPUs, and among threads."""

import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import plugrad as pg
from tests.fuzz import sizes
from tests.fuzz.compiled import THREADS, check, compiling_for

ROOT = Path(__file__).parents[3]
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 CPU")


def run_programs(first, count, resized=0, **environment):
    """`resized` more programs, and the layers too if there are any, meet changing sizes."""
    for fuzzer, cases in [("compiled", count), ("layers", 4), ("sizes", resized)][
        : 2 + bool(resized)
    ]:
        options = ["--first", str(first), "--count", str(cases), "--threads", "3"]
        options += ["--resizes", str(2 * bool(resized))] * (fuzzer == "layers")
        command = [sys.executable, "-m", f"tests.fuzz.{fuzzer}", *options]
        result = subprocess.run(
            command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
        )
        assert result.returncode == 0, (result.stdout + result.stderr)[-3000:]


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.extended
def test_random_programs_agree_with_numpys_kernels(threads):
    check(range(12 * threads, 12 * threads + 12), threads)


@pytest.mark.parametrize("threads", [2, 7])
@pytest.mark.extended
def test_random_programs_at_changing_sizes(threads):
    sizes.check(range(5 * threads, 5 * threads + 5), threads)


@pytest.mark.parametrize("threads", [2, 7])
@pytest.mark.parametrize("reduction", [pg.any, pg.all, pg.max])
def test_a_mask_reduced_over_rows_by_several_threads(reduction, threads):
    with compiling_for(threads):
        assert pg.jit(lambda x: reduction(x > 0, axis=0))(pg.ones((1000, 128))).sum().item() == 128


@pytest.mark.extended
@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
def test_clang():
    run_programs(1000, 20, CC="clang")


@x86_only
@pytest.mark.extended
@pytest.mark.parametrize("flags", ["-mno-avx512f", "-march=x86-64"])
def test_narrower_vectors(flags):
    run_programs(1000, 12, PLUGRAD_CFLAGS=flags)


@pytest.mark.extended
@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
@pytest.mark.parametrize(("kind", "library"), [("address", "libasan.so"), ("thread", "libtsan.so")])
def test_sanitizers(kind, library):
    found = subprocess.run(["gcc", f"-print-file-name={library}"], capture_output=True, text=True)
    if not Path(runtime := found.stdout.strip()).is_absolute():
        pytest.skip(f"gcc has no {library} here")
    sanitizer = {
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0",
        "OPENBLAS_NUM_THREADS": "1",
    }
    run_programs(1100, 12, 5, CC="gcc", PLUGRAD_CFLAGS=f"-fsanitize={kind}", **sanitizer)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_every_shape_and_layout(dtype):
    rng = np.random.default_rng(0)
    sizes = [(2, 2, 2), (7, 65, 3), (8, 129, 16), (97, 300, 271), (200, 17, 513), (40, 3000, 33)]
    pairs = [(rng.normal(size=(m, k)), rng.normal(size=(k, n))) for m, k, n in sizes]
    operands = [[x.astype(dtype) for x in (a, b, a.T.copy(), b.T.copy())] for a, b in pairs]

    @pg.jit
    def products(operands):
        return [
            [a @ b, at.T @ b, a @ bt.T, (bt @ at).T, a[:, ::-1] @ b[::-1]]
            for a, b, at, bt in operands
        ]

    for (a, b), results in zip(pairs, products(operands), strict=True):
        for result in results:
            np.testing.assert_allclose(result.numpy(), a @ b, atol=4000 * np.finfo(dtype).eps)


@pytest.fixture(scope="module")
def gradient():
    rng = np.random.default_rng(0)
    w, x = (pg.tensor(rng.normal(size=shape), pg.float32) for shape in [(64, 64), (2000, 64)])
    compiled = pg.jit(pg.grad(lambda w, x: pg.tanh(x @ w).sum()))
    return lambda: compiled(w, x).numpy().tobytes()


def test_results_repeat_bit_for_bit_from_several_threads(gradient):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: gradient(), range(60))) == {gradient()}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_fork(gradient):
    expected = gradient()
    if (child := os.fork()) == 0:
        try:
            os._exit(gradient() != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_strided_and_scalar_inputs():
    x = pg.arange(6.0).reshape(2, 3)
    assert pg.jit(lambda x, y: x * y + 1)(x.T, x.sum()).tolist() == [[1, 46], [16, 61], [31, 76]]


def test_impossible_allocation():
    def huge(x):
        outer = x[:, None, None] * x[:, None] + x
        return (outer * outer.T).sum()

    with pytest.raises(MemoryError):
        pg.jit(huge)(pg.ones(300_000))


def test_bad_thread_count(monkeypatch):
    monkeypatch.setenv("PLUGRAD_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="PLUGRAD_NUM_THREADS must be a positive integer"):
        pg.jit(lambda x: x * x + 1)(pg.ones(3))


def test_large_eager_ops_read_views_in_place():
    a = np.random.default_rng(0).normal(size=(600, 600)).astype(np.float32)
    views = [
        lambda x: x,
        lambda x: x.T,
        lambda x: x[::-1, ::-1],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: np.broadcast_to(x[:, :1], x.shape),
        lambda x: np.concatenate([x, x], axis=1)[:, ::2],
    ]
    for left, right in zip(views * 2, views[1:] + views[::-1] + views[:1], strict=True):
        x, y, p, q = left(pg.tensor(a)), right(pg.tensor(a)), left(a), right(a)
        np.testing.assert_array_equal((x * y).numpy(), p * q)
        np.testing.assert_allclose((x @ y).numpy(), p.astype(float) @ q, rtol=1e-5, atol=1e-3)
        expected = np.log(np.exp(p.astype(float)).sum(axis=0))
        np.testing.assert_allclose(pg.logsumexp(x, axis=0).numpy(), expected, rtol=1e-5)
