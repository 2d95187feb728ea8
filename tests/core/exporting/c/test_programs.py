"""Exported C computes what `jit` does, whoever builds it."""

import random
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import integrate, linalg, nn, optim, special
from plugrad.backends.conformance.comparison import difference
from plugrad.backends.conformance.ops import probes_of
from plugrad.backends.conformance.table import rows_of, sample_families
from plugrad.backends.numpy.compiler import toolchain
from tests.core.exporting.c.building import (
    TOOLCHAINS,
    assert_as_jit,
    beside_jit,
    run_exported,
)
from tests.fuzz import layers
from tests.fuzz.compiled import Program
from tests.fuzz.compiled_control import Compiled

C_FOLDER = Path(toolchain.__file__).with_name("c")
RNG = np.random.default_rng(0)


def test_the_jacobian_of_a_pendulum(tmp_path):
    def advance(x, torque):
        return x + 0.1 * pg.stack([x[1], torque - 9.8 * pg.sin(x[0])])

    pg.export(pg.jacfwd(advance, argnums=(0, 1)), (np.zeros(2), 0.0), tmp_path / "model.c")
    call = np.array([0.3, -1.0]), np.array(2.0)
    [(a, b)] = run_exported(tmp_path, [call], [np.empty((2, 2)), np.empty(2)])
    np.testing.assert_allclose(a, [[1, 0.1], [-0.98 * np.cos(0.3), 1]], 1e-15)
    np.testing.assert_allclose(b, [0, 0.1], 1e-15)


def test_an_ode_takes_as_many_steps_as_its_input_needs(tmp_path):
    times = pg.linspace(0, 2, 5)

    def solve(y0, rate):
        def slope(t, y):
            return rate * pg.stack([y[1], -y[0]])

        return integrate.solve_ivp(slope, (0, 2), y0, t_eval=times, rtol=1e-9, atol=1e-9).y

    pg.export(solve, (np.zeros(2), 1.0), tmp_path / "model.c")
    calls = [(np.array([0.0, 1.0]), np.array(rate)) for rate in (0.5, 12.0)]
    for (_, rate), [y] in zip(
        calls, run_exported(tmp_path, calls, [np.empty((2, 5))]), strict=True
    ):
        angles = rate * times.numpy()
        np.testing.assert_allclose(y, [np.sin(angles), np.cos(angles)], atol=1e-6)


def test_results_that_no_op_makes(tmp_path):
    weight = pg.arange(3.0)

    def passed_on(x, unused, nothing, z):
        y = x + 1
        return x, y, y, weight, pg.ones(2), nothing, x > 0, z * z, x.float().half() / 3

    call = RNG.normal(size=(2, 3)), np.ones(4), np.ones((0, 2)), np.array([1 + 2j], np.complex64)
    assert_as_jit(tmp_path, passed_on, [call])


def test_a_complex_input_that_is_only_passed_on(tmp_path):
    assert_as_jit(tmp_path, lambda z: z, [(np.array([1 + 2j, -3j], np.complex64),)])


def state_size(folder):
    return int((folder / "model.h").read_text().split("memory[")[1].split("]")[0])


def test_a_cache_is_written_in_place_unless_a_check_fails(tmp_path):
    cache = pg.zeros((4096, 64))

    def remember(row, position):
        cache[position] = row
        return cache[:3].sum()

    calls = [(np.full(64, 1.0), np.array(position)) for position in (0, 5000, 2)]
    files = pg.export(remember, calls[0], tmp_path / "model.c")
    first, error, last = run_exported(tmp_path, calls, [np.empty(())])
    assert (first, last) == ([64], [128]) and error.startswith("IndexError")
    assert state_size(tmp_path) < 1.1 * cache.nbytes and len(files) == 2  # zeros need no data file


@pytest.mark.extended
def test_large_parameters_are_updated_where_they_lie(tmp_path):
    pg.random.seed(0)
    layer = nn.Linear(300, 300).double()
    optimizer = optim.Adam(layer.parameters())

    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(layer(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    first, last = ((RNG.normal(size=(4, 300)), np.arange(4) + n) for n in range(2))
    pg.export(step, first, tmp_path / "model.c")
    calls = [first, (first[0], first[1] + 300), last, first]
    before, error, *after = run_exported(tmp_path, calls, [np.empty(())])
    expected = [[step(*map(pg.tensor, call)).item()] for call in (first, last, first)]
    np.testing.assert_allclose([before, *after], expected, 1e-9)
    assert error.startswith("IndexError")
    assert state_size(tmp_path) < 6 * layer.weight.nbytes  # which two of each state would take


def mixed_training():
    """A step with every kind of kernel, in both widths, and the state of an optimizer."""
    pg.random.seed(0)
    words, convolution = nn.Embedding(11, 16), nn.Conv1d(16, 16, 3, padding=1)
    block = nn.TransformerEncoderLayer(16, 2, 48, 0.1, "gelu", batch_first=True)
    head = nn.Linear(16, 70).double()
    model = nn.ModuleList([words, convolution, block, head])
    image, filters = (
        pg.random.normal(size=(n, 64, m, m)).float() / 8 for n, m in [(2, 16), (64, 3)]
    )
    narrow = pg.tensor(RNG.integers(-2, 3, (70, 40))).astype(pg.bfloat16)  # so sums are exact
    quantized = nn.quantize(nn.Linear(128, 40), bits=4).requires_grad_(False)
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(tokens):
        optimizer.zero_grad()
        logits = head(block(convolution(words(tokens).mT).mT))
        loss = F.cross_entropy(logits.reshape(-1, 70), tokens.reshape(-1))
        loss.backward()
        optimizer.step()
        q = logits.detach()[None]
        attended = sum(F.scaled_dot_product_attention(x, x, x)[0, 0] for x in (q, q.float()))
        matrix = attended[:20, :20] + 5 * pg.eye(20)
        decayed = pg.scan(lambda total, row: (total / 2 + row, None), attended[0], attended)[0]
        routines = pg.sort(decayed), linalg.solve(matrix, decayed[:20]), special.gammaln(loss)
        rows = image.reshape(-1, 128)
        layers = F.conv2d(image, filters, padding=1), F.conv2d(image, filters[:, :1], groups=64)
        decoded = F.scaled_dot_product_attention(rows[:1], rows, rows), quantized(rows[:1])
        waves = [pg.fft.irfft2(pg.fft.rfft2(x) * 0.5j) for x in (attended[:6, :70], rows[:1])]
        routines += (
            *waves,
            rows @ rows[0],
            abs(pg.fft.fft(rows[0])),
            linalg.expm(matrix[:3, :3] / 9),
        )
        return loss, routines, layers, decoded, quantized(rows), (narrow @ narrow.T).float()

    return step, [(RNG.integers(11, size=(6, 37)),) for _ in range(3)]


@pytest.mark.parametrize(
    "name",
    [
        *(
            pytest.param(x, marks=pytest.mark.extended)
            for x in ("gcc", "clang", "address", "thread")
        ),
        pytest.param("aarch64", marks=pytest.mark.slow),
    ],
)
def test_every_toolchain_trains_alike_and_without_a_warning(name, tmp_path):
    assert_as_jit(tmp_path, *mixed_training(), TOOLCHAINS[name], tolerance=1e-4, threads=3)
    kernels = [x for x in C_FOLDER.glob("*.c") if x.stem not in ("python", "runtime", "sizes")]
    source = (tmp_path / "model.c").read_text()
    assert [x.name for x in kernels if x.read_text().split("\n")[0] not in source] == []


@pytest.mark.extended
@pytest.mark.parametrize("name", ["gcc", "clang"])
def test_generated_code_rounds_exactly_as_under_jit(name, tmp_path):
    def formula(x, y):
        return x * y + x, pg.tanh(x) * y - pg.sqrt(abs(y)), x.astype(pg.float32).astype(pg.float64)

    call = RNG.normal(size=1001), RNG.normal(size=1001)
    assert_as_jit(tmp_path, formula, [call], TOOLCHAINS[name], tolerance=0)


@pytest.mark.extended
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_factorizations_need_no_lapack(dtype, tmp_path):
    def factor(square, wide):
        positive = square @ square.mT + pg.eye(23, dtype=dtype)
        lower, (values, vectors) = linalg.cholesky(positive), linalg.eigh(positive)
        results = [lower, values, vectors * values @ vectors.mT, linalg.inv(positive)]
        results += [linalg.slogdet(square)[1], linalg.solve_triangular(lower, square, lower=True)]
        for x in (wide, wide.mT):
            for is_full in (False, True):
                u, s, vt = linalg.svd(x, full_matrices=is_full)
                q, r = linalg.qr(x, mode="complete" if is_full else "reduced")
                results += [s, u[:, :5] * s @ vt[:5], u.mT @ u, vt @ vt.mT, q @ r, q.mT @ q]
        return results

    square, wide = (RNG.normal(size=shape).astype(dtype) for shape in [(23, 23), (5, 9)])
    of_rank_one = np.outer(wide[:, 0], wide[0])
    tolerance = 3000 * np.finfo(dtype).eps
    assert_as_jit(tmp_path, factor, [(square, wide), (square, of_rank_one)], tolerance=tolerance)


def test_special_functions_need_no_scipy(tmp_path):
    def functions(x, p):
        return special.gammaln(x), special.digamma(x), special.erfinv(2 * p - 1), special.ndtri(p)

    x = np.array([1e-300, 1e-3, 0.5, 1, 2.5, 13.9, 99, 101, 1e8, -0.3, -7.5, -300.25, np.inf, 0])
    p = np.array([0, 1e-300, 1e-20, 1e-5, 0.1, 0.25, 0.4, 0.5, 0.6, 0.9, 1 - 1e-12, 1, 2, np.nan])
    pg.export(functions, (x, p), tmp_path / "model.c")
    s = scipy.special
    expected = [s.gammaln(x), s.digamma(x), s.erfinv(2 * p - 1), s.ndtri(p)]
    np.testing.assert_allclose(run_exported(tmp_path, [(x, p)], expected)[0], expected, 1e-13)


def is_native(probe, capsys):
    operands = list(map(pg.tensor, probe.operands))
    pg.jit(probe.function).explain(*operands)
    return capsys.readouterr().out.startswith("1 native call, 0 ops outside")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gcc", "clang"])
@pytest.mark.parametrize("family", sorted({*sample_families()} - {"plugins", "distributed", "fft"}))
def test_each_sample_that_the_native_call_takes(family, name, tmp_path, capsys):
    rows = [row for row in rows_of(family) if row.jits]
    probes = [p for row in rows for p in probes_of(row, missing=()) if "values" in p.kind]
    probes = [p for p in probes if all(x.size for x in p.expected) and is_native(p, capsys)]
    assert probes

    def program(operands):
        return [probe.function(*x) for probe, x in zip(probes, operands, strict=True)]

    pg.export(program, [[pg.tensor(x) for x in p.operands] for p in probes], tmp_path / "model.c")
    call, like = [x for p in probes for x in p.operands], [y for p in probes for y in p.expected]
    results = iter(run_exported(tmp_path, [call], like, TOOLCHAINS[name])[0])
    problems = [
        (p.row.op, difference(pg.tensor(next(results)), expected, p.tolerance, p.floor))
        for p in probes
        for expected in p.expected
    ]
    assert [(op, problem) for op, problem in problems if problem] == []


SANITIZED_FIRST = [
    pytest.param("address", marks=pytest.mark.extended),
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("gcc", "clang")),
]


@pytest.mark.parametrize("name", SANITIZED_FIRST)
def test_random_layers_and_their_gradients(name, tmp_path):
    rng = random.Random(name)
    dtypes, numbers = ["float64", "float32", "float16", "bfloat16"], np.random.default_rng(0)
    drawn = [(*kind(rng), rng.choice(dtypes)) for kind in layers.KINDS]
    call = [numbers.normal(size=x).astype(dtype) for _, shapes, dtype in drawn for x in shapes]

    def together(*inputs):
        rest = iter(inputs)
        pairs = [pg.vjp(layer, *(next(rest) for _ in shapes)) for layer, shapes, _ in drawn]
        return [(out, pull(out / 8)) for out, pull in pairs]

    [actual], [expected] = beside_jit(tmp_path, together, [call], TOOLCHAINS[name], threads=2)
    for x, y in zip(actual, expected, strict=True):
        tolerance = layers.TOLERANCES[y.dtype.name] * max(1, float(abs(y).max()))
        np.testing.assert_allclose(x.astype(float), y.astype(float), 0, tolerance)


@pytest.mark.parametrize("name", SANITIZED_FIRST)
def test_random_programs(name, tmp_path):
    def exports(program):
        try:
            return pg.export(lambda x: program(Compiled, x), program.input, tmp_path / "one.c")
        except pg.ExportError:
            return False

    first = 1000 * list(TOOLCHAINS).index(name)
    programs = list(filter(exports, map(Program, range(first, first + 60))))
    assert len(programs) > 30

    def together(*inputs):
        return [program(Compiled, x) for program, x in zip(programs, inputs, strict=True)]

    call = [program.input for program in programs]
    [actual], [expected] = beside_jit(tmp_path, together, [call], TOOLCHAINS[name], threads=3)
    results = iter(zip(actual, expected, strict=True))
    for program, outputs in zip(programs, pg.jit(together)(*call), strict=True):
        pairs = [list(map(pg.tensor, next(results))) for _ in outputs]
        program.compare(*zip(*pairs, strict=True))
