"""What runs inside the native call: loops, checks, routines and writes in place."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import scipy.special

import plugrad as pg
from plugrad import linalg, special
from plugrad.backends.fusion import fuse_loops
from plugrad.backends.fusion.tasks import Loop, walk
from plugrad.backends.numpy.compiler.executable import Executable
from plugrad.backends.numpy.compiler.graph.prepare import Preparer
from plugrad.backends.numpy.compiler.lowering.native import lower
from tests.fuzz.compiled_control import InPython
from tests.fuzz.compiled_steps import written

RNG = np.random.default_rng(0)


@pytest.fixture
def natively(capsys):
    """Call a function under `jit`, after checking that nothing in it ends the native call."""

    def call(function, *arguments):
        jitted = pg.jit(function)
        jitted.explain(*arguments)
        assert (report := capsys.readouterr().out).startswith("1 native call, 0 ops outside"), (
            report
        )
        return pg.tree_map(pg.Tensor.numpy, jitted(*arguments))

    return call


@pytest.mark.parametrize("size", [2, 5000], ids=["registers", "threads"])
def test_nested_loops_and_branches_with_their_gradient(size, natively):
    def run(w, scan, cond, while_loop):
        def halve(state):
            return state[0] + 1, cond(state[0] % 2 == 0, pg.sin, lambda x: x * w, state[1])

        def step(x, count):
            return while_loop(lambda state: state[0] < count, halve, (0, x))[1] + w, None

        return scan(step, w, pg.arange(4))[0].sum()

    w = RNG.normal(size=size)
    both = pg.value_and_grad(run)
    expected = both(w, InPython.scan, InPython.cond, InPython.while_loop)
    actual = natively(lambda w: both(w, pg.scan, pg.cond, pg.while_loop), w)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("size", [3, 3000])
def test_a_failure_in_a_body_raises_and_commits_nothing(size):
    total, table = pg.zeros(size), pg.ones((4, size))

    @pg.jit
    def run(indices, pivots):
        def step(_, row):
            matrix = pg.eye(2) * row[1]
            total.add_(table[row[0]] * linalg.solve(matrix, pg.ones(2))[0])
            return None, None

        pg.scan(step, None, (indices, pivots))

    run(pg.tensor([0, 1, 2]), pg.ones(3))
    with pytest.raises(IndexError, match="out of range"):
        run(pg.tensor([0, 4, 1]), pg.tensor([1.0, 1, 0]))
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        run(pg.tensor([0, 1, 4]), pg.tensor([1.0, 0, 1]))
    assert set(total.tolist()) == {3}


@pytest.mark.parametrize("size", [1, 50_000])
def test_ctrl_c_stops_an_endless_loop(size):
    code = f"""if True:
        import signal
        import plugrad as pg
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        steps = pg.zeros(())
        @pg.jit
        def run(limit):
            steps.add_(1)
            return pg.while_loop(lambda x: x[0] < limit, lambda x: pg.sin(x) + 1, pg.ones({size}))
        run(0.0)
        try:
            print("running", flush=True)
            run(5.0)
        except KeyboardInterrupt:
            print(steps.item(), run(1.5)[0].item() > 1.5)
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "running\n"
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "1.0 True\n"
        finally:
            child.kill()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 1), (50, 3, 3), (16, 16), (2, 40, 40)], ids=str)
@pytest.mark.extended
def test_linear_algebra(shape, dtype, natively):
    a, b = RNG.normal(size=shape) + 3 * np.eye(shape[-1])[::-1], RNG.normal(size=(*shape[:-1], 2))
    a, b = a.astype(dtype).astype(float), b.astype(dtype).astype(float)

    def everything(xp, a, b):
        la, definite = xp.linalg, a @ a.mT + xp.eye(shape[-1], dtype=a.dtype)
        q, r = la.qr(b)
        u, s, vh = la.svd(b.mT, full_matrices=False)
        values, vectors = la.eigh(definite)
        rebuilt = [q @ r, (u * s[..., None, :]) @ vh, (vectors * values[..., None, :]) @ vectors.mT]
        direct = [la.solve(a, b), la.inv(a), la.det(a), *la.slogdet(a), la.cholesky(definite)]
        return [*direct, a @ a, s, values, *rebuilt, abs(la.qr(b, "complete")[1]), la.svd(b)[1]]

    actual = natively(lambda a, b: everything(pg, a, b), a.astype(dtype), b.astype(dtype))
    tolerance = 50 * np.finfo(dtype).eps * np.linalg.cond(a).max() * shape[-1]
    for ours, theirs in zip(actual, everything(np, a, b), strict=True):
        assert ours.dtype == dtype
        np.testing.assert_allclose(ours, theirs, 0, tolerance * np.abs(theirs).max())


def test_the_gradient_of_a_singular_determinant(natively):
    a = np.array([[[1.0, 2, 3], [2, 4, 6], [1, 0, 1]], np.diag([0.0, 0, 1]), np.zeros((3, 3))])
    expected = [[[4, 4, -4], [-2, -2, 2], [0, 0, 0]], np.zeros((3, 3)), np.zeros((3, 3))]
    gradient = natively(pg.grad(lambda a: linalg.det(a).sum()), a)
    np.testing.assert_allclose(gradient, expected, atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_the_gradient_of_a_determinant_at_any_rank_and_scale(size, dtype, natively):
    factors = RNG.integers(-3, 4, (2, 30, size, size))
    ranks = RNG.integers(0, size + 1, (30, 1, 1))
    a = (factors[0] * (np.arange(size) < ranks)) @ factors[1]
    others = np.array([np.delete(np.arange(size), i) for i in range(size)])
    minors = np.linalg.det(a[:, others[:, None, :, None], others[None, :, None, :]])
    expected = minors * (-1.0) ** np.add.outer(np.arange(size), np.arange(size))
    gradient = natively(pg.grad(lambda a: linalg.det(a).sum()), a.astype(dtype))
    scales = np.linalg.svd(a, compute_uv=False)
    bound = 50 * np.finfo(dtype).eps * (1 + scales[:, 0] * (1 + scales[:, :-2]).prod(1))
    assert (np.abs(gradient - expected).max((1, 2)) <= bound).all()


def test_the_gradient_of_a_determinant_that_is_lopsided_or_lost(natively):
    lopsided = natively(pg.grad(linalg.det), np.diag([1e12, 1e-9, 0]))
    np.testing.assert_allclose(lopsided, np.diag([0, 0, 1e3]), rtol=1e-15)
    assert np.isnan(natively(pg.grad(linalg.det), np.full((3, 3), np.nan))).all()


@pytest.mark.parametrize("size", [2, 30])
def test_matrices_that_cannot_be_factored(size):
    for function, message in [(linalg.cholesky, "positive definite"), (linalg.inv, "singular")]:
        with pytest.raises(np.linalg.LinAlgError, match=message):
            pg.jit(function)(np.ones((size, size)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint64", "bool"])
def test_sorting_is_stable_with_nan_last(dtype, natively):
    def everything(x):
        rows = [x[:, :40], x]
        best = [
            pg.top_k(row, 7, largest=largest).indices for row in rows for largest in (False, True)
        ]
        found = pg.searchsorted(pg.sort(x[0]), x[1], side="right")
        return [*map(pg.sort, rows), *map(pg.argsort, rows), *best, found]

    x = RNG.integers(-9, 9, (3, 700)).astype(dtype)
    if x.dtype.kind == "f":
        x[:, 3:30:4] = np.nan, -0.0, 0.0, np.inf, -np.nan, -np.inf, 1e-40
    rows = [x[:, :40], x]
    orders = [np.argsort(row, stable=True) for row in rows]
    descending = [row.shape[1] - 1 - np.argsort(row[:, ::-1], stable=True)[:, ::-1] for row in rows]
    best = [order[:, :7] for pair in zip(orders, descending, strict=True) for order in pair]
    expected = [*map(np.sort, rows), *orders, *best, np.searchsorted(np.sort(x[0]), x[1], "right")]
    for ours, theirs in zip(natively(everything, x), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_round_trip_through_float32_rounds(natively):
    def rounded(x):
        return pg.scan(lambda y, _: (y.astype(pg.float32).astype(pg.float64) + y, y), x, length=3)

    arrays = [RNG.normal(size=size) for size in (2, 3, 4, 8, 67, 5000)]
    results = natively(lambda arrays: [rounded(x)[0] for x in arrays], arrays)
    for x, result in zip(arrays, results, strict=True):
        for _ in range(3):
            x = x.astype(np.float32) + x
        np.testing.assert_array_equal(result, x)


def test_special_functions(natively):
    x = np.array([-2.5, -1.0, 0.0, 1e-3, 0.3, 0.99, 7.0, 1e4, np.inf, np.nan])

    def everything(module, x):
        simple = [module.gammaln, module.digamma, module.erfinv, module.ndtri]
        return [*(f(x) for f in simple), *(module.polygamma(n, x) for n in (1, 2, 5))]

    actual = natively(lambda x: everything(special, x), x)
    np.testing.assert_allclose(actual, everything(scipy.special, x), rtol=1e-12)


def test_complex_arithmetic_in_a_loop(natively):
    def evolve(xp, z, h):
        for _ in range(2):
            z = xp.exp(-1j * abs(z) ** 2) * (h @ z) / (2 + xp.conj(z)) + xp.sqrt(z) * xp.log(z)
            z = xp.sin(z) / xp.cos(z + 1e-3) / 3
        return z

    z, h = RNG.normal(size=(5, 2)) @ [1, 1j], RNG.normal(size=(5, 5, 2)) @ [0.2, 0.2j]
    actual = natively(lambda z, h: pg.scan(lambda z, _: (evolve(pg, z, h), z), z, length=2), z, h)
    np.testing.assert_allclose(actual[0], evolve(np, actual[1][1], h), rtol=1e-11)
    np.testing.assert_allclose(actual[1], [z, evolve(np, z, h)], rtol=1e-11)


def work_in_regions(function, *arguments):
    """The size of each loop inside the program's regions, and the op of each other task."""
    preparer = Preparer(pg.ones(1).device.backend)
    graph = pg.extend.simplify(pg.jit(function).graph(*arguments), preparer.takes)
    program = fuse_loops(lower(preparer.prepared(graph)))
    inside = walk(task for region in program.tasks for block in region.blocks for task in block)
    return [np.prod(t.shape) if isinstance(t, Loop) else getattr(t, "op", "") for t in inside]


def test_a_window_in_a_loop_costs_the_window():
    def fill(cache, v):
        def step(cache, i):
            cache = cache.clone()
            cache[:, :, i] = v * cache[:, :, i - 1]
            cache[:, :, i] += v
            return pg.cond(
                i % 2 == 0, lambda: cache, lambda: written(cache, (..., 0, 0), 1.0)
            ), None

        return pg.scan(step, cache, pg.arange(1, 500))[0].sum()

    arguments = pg.ones((2, 3, 500, 4)), pg.ones((2, 3, 4)) / 2
    work = work_in_regions(pg.value_and_grad(fill, (0, 1)), *arguments)
    assert "scatter" in work and "scatter_add" not in work
    assert max(size for size in work if not isinstance(size, str)) <= 24
    assert pg.gradcheck(lambda v: fill(arguments[0], v), arguments[1])


def test_explain_names_what_ends_a_call(capsys):
    def run(x):
        def step(x, _):
            return pg.pure_callback(np.cbrt, x, x * 2 + 1), None  # the culprit

        return pg.scan(step, pg.sin(x) * 2, length=3)[0].astype(pg.float16) + 1

    pg.jit(run).explain(pg.ones(3))
    report = capsys.readouterr().out
    for expected in [
        "pure_callback: it calls Python",
        "# the culprit",
        "float16",
        "threads",
        "bytes",
    ]:
        assert expected in report


def test_profile_gives_time_by_line_and_commits_nothing(capsys):
    total = pg.zeros(())

    @pg.jit
    def step(x):
        product = x @ x  # the product
        total.add_(pg.grad(lambda y: pg.tanh(y).sum())(product).sum())  # the rest

    step.profile(pg.ones((64, 64)))
    rows = capsys.readouterr().out.splitlines()
    assert any("product" in row[:35] and row.endswith("# the product") for row in rows)
    assert any(row.endswith("# the rest") for row in rows) and total.item() == 0


def test_profile_writes_a_window_in_place_as_real_calls_do_but_in_a_copy(monkeypatch):
    cache, profile, were_in_place = pg.zeros((256, 256)), Executable.profile, []

    def noting(self, *inputs):
        results, times = profile(self, *inputs)
        were_in_place.append(any(np.shares_memory(x, y) for x in inputs for y in results))
        return results, times

    monkeypatch.setattr(Executable, "profile", noting)
    pg.jit(lambda at, row: cache.__setitem__(at, row)).profile(pg.tensor(3), pg.ones(256))
    assert were_in_place == [True, True] and not cache.any()


PRODUCT = """
import atexit, threading, time, plugrad as pg
def product():
    x = pg.ones((200, 200), pg.float32)
    print((x @ x.T)[0, 0].item(), flush=True)
"""


@pytest.mark.parametrize(
    "caller",
    [
        "atexit.register(product)",
        "threading.Thread(target=lambda: (threading.main_thread().join(), product())).start()",
        "threading.stack_size(128 * 1024); threading.Thread(target=product).start()",
    ],
    ids=["at exit", "after the main thread", "small stack"],
)
def test_a_product_from_an_awkward_place(caller):
    result = subprocess.run(
        [sys.executable, "-c", PRODUCT + caller], capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("200.0\n", "")


@pytest.mark.parametrize(
    "mishap",
    [
        "pg.jit(lambda x: x * x + 1)(1.0); import ctypes; ctypes.CDLL = fail",
        "pg.jit(lambda x: x * x + 1)(1.0); import pathlib; pathlib.Path.write_text = fail",
        "pg.jit(lambda x: x * x + 1)(1.0); toolchain.compiler = lambda: (which('false'),)",
    ],
    ids=["noexec", "disk full", "compiler fails midway"],
)
@pytest.mark.extended
def test_a_broken_toolchain_costs_one_warning(mishap, tmp_path):
    code = f"""{PRODUCT}
from shutil import which
from plugrad.backends.numpy.compiler import toolchain
def fail(*args, **kwargs): raise OSError("no")
{mishap}
product(); product()
print(pg.jit(lambda x: pg.scan(lambda c, _: (c * x, None), x, length=2)[0])(3.0).item())
"""
    settings = {"PLUGRAD_CACHE_DIR": str(tmp_path), "PLUGRAD_VERIFY": "0"}
    command = [sys.executable, "-W", "always", "-c", code]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    assert result.stdout == "200.0\n200.0\n27.0\n", result.stderr
    assert result.stderr.count("NumPy's kernels one by one") == 1
