"""The elementary functions that generated C uses in place of libm's, and its sums."""

import ctypes
import functools
import itertools
import platform
import random
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from mpmath import mp

import plugrad as pg
from plugrad import special
from plugrad.backends.numpy.compiler import toolchain
from plugrad.backends.numpy.compiler.libraries import read_c
from plugrad.nn import functional as F

# In units in the last place, for float32 and float64, as docs/compiler.md states them.
BOUNDS = {
    "exp": (1, 1),
    "expm1": (1.5, 1.5),
    "log": (1, 1),
    "log1p": (1, 1),
    "log2": (1.5, 1.5),
    "log10": (1.5, 1.5),
    "pow": (1.5, 1.5),
    "sin": (2, 1.5),
    "cos": (2, 1.5),
    "tan": (4, 3),
    "asin": (2.5, 2.5),
    "acos": (1.5, 1.5),
    "atan": (2, 2),
    "atan2": (2, 2),
    "sinh": (2.5, 2.5),
    "cosh": (1.5, 1.5),
    "tanh": (3, 3),
    "sigmoid": (3, 3),
    "asinh": (2, 2),
    "acosh": (2.5, 2.5),
    "atanh": (2, 2),
    "erf": (1.5, 1.5),
    "erfc": (5, 5),
}
UNFUSED_ALLOWANCE = 0.5  # where there is no fused multiply-add
BINARY = ("pow", "atan2")
DTYPES = ("float32", "float64")
TARGETS = {"sse2": "x86-64", "avx2": "haswell", "avx512f": "skylake-avx512"}
COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)]
IS_X86 = platform.machine() == "x86_64"
CPU = Path("/proc/cpuinfo").read_text().split() if Path("/proc/cpuinfo").exists() else []

needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="long double is too short to be the reference"
)


def function(name):
    return getattr(special if name.startswith("erf") else pg, name)


def hardest_angles(dtype):
    """For each exponent, the float nearest a multiple of pi / 2, by continued fractions."""
    info, angles = np.finfo(dtype), []
    with mp.workprec(1300):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            one = 2**200
            a, b, before, best = one, int(mp.frac(mp.ldexp(2 / mp.pi, exponent)) * one), 0, 1
            while (following := a // b * best + before) < 2 ** (info.nmant + 1):
                a, b, before, best = b, a % b, best, following
            angles.append(np.ldexp(float(best), exponent))
    return angles


@functools.cache
def samples(dtype, count):
    """Any bits at all, the sizes that programs use, and the neighbours of every limit."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    limits = [0, 0.5, 1, 2, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    limits += [2.0**info.nmant + 1, 1 / info.eps, info.eps, 2**0.5, 0.5**0.5]
    limits += [*np.log([info.max, info.tiny, info.smallest_subnormal]), np.arccosh(info.max)]
    limits = np.array(limits, dtype)
    with np.errstate(over="ignore"):
        limits = np.concatenate([limits, np.nextafter(limits, 0), np.nextafter(limits, np.inf)])
    limits = np.concatenate([limits, -limits])
    parts = [
        np.frombuffer(rng.bytes(count * info.bits // 8), dtype),
        *(rng.uniform(-end, end, count) for end in (1, 2.5, 7, 30, 1.06 * np.log(info.max))),
        rng.choice([-1, 1], count) * 2 ** rng.uniform(-60, 60, count),
        1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant, 0, count),
        np.arange(count // 10) * (np.pi / 2),
        hardest_angles(dtype),
    ]
    x = np.concatenate([np.asarray(part, dtype) for part in parts])
    with np.errstate(all="ignore"):
        spanning = rng.uniform(-1.1, 1, len(x)) * np.log(info.max) / np.log(np.abs(x))  # for pow
        y = np.choose(rng.integers(3, size=len(x)), [rng.permutation(x), spanning, spanning // 1])
        pairs = np.array(list(itertools.product(limits, repeat=2))).T
        return tuple(np.concatenate([[x, y], pairs], axis=1).astype(dtype))


def loops(kind, suffix):
    """C that applies each function to arrays."""
    return "".join(
        f"void all_{name}{suffix}(long n, {kind} *x, {kind} *y, {kind} *out) {{\n"
        "#pragma omp simd\n"
        f"for (long i = 0; i < n; i++) out[i] = {name}{suffix}(x[i]{', y[i]' * (name in BINARY)});"
        "}\n"
        for name in BOUNDS
    )


def call(loop, x, y):
    out = np.empty_like(x)
    loop(ctypes.c_long(len(x)), *(a.ctypes.data_as(ctypes.c_void_p) for a in (x, y, out)))
    return out


@functools.cache
def exact_values(name, dtype, count):
    """By the C library, at the next precision up."""
    kind, suffix, wide = ("double", "", "d") if dtype == "float32" else ("long double", "l", "g")
    sigmoid = f"#define sigmoid{suffix}(x) (1 / (1 + exp{suffix}(-x)))\n"
    library = toolchain.load("#include <math.h>\n" + sigmoid + loops(kind, suffix))
    with np.errstate(invalid="ignore"):  # signalling NaNs
        arguments = [a.astype(wide) for a in samples(dtype, count)]
    return call(library[f"all_{name}{suffix}"], *arguments)


def largest_error(name, actual, count):
    """In ULP, with where it is. NaN, infinities and signs must be right."""
    (x, y), info = samples(actual.dtype.name, count), np.finfo(actual.dtype)
    exact = exact_values(name, actual.dtype.name, count)
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        unit = np.ldexp(exact.dtype.type(1), np.frexp(exact)[1] - 1 - info.nmant)
        unit = np.where(np.abs(exact) < info.tiny, info.smallest_subnormal, unit)
        errors = np.abs(actual - exact) / unit
    errors[(actual == rounded) & np.isinf(rounded)] = 0
    errors[np.isnan(errors) | (np.signbit(actual) != np.signbit(exact))] = np.inf
    errors[(exact == 0) & (actual != 0) & (x == 0)] = np.inf
    errors[np.isnan(actual) & np.isnan(exact)] = 0
    if name == "sigmoid":  # as 1 / (1 + exp(-x)) does where the exponential overflows
        errors[(actual == 0) & (x < -np.log(info.max))] = 0
    worst = errors.argmax()
    return errors[worst], f"{name}: {errors[worst]:.2f} ULP at {x[worst]!r}, {y[worst]!r}"


def assert_accurate(name, actual, count, fused):
    error, where = largest_error(name, actual, count)
    bound = BOUNDS[name][DTYPES.index(actual.dtype.name)]
    assert error <= bound + (0 if fused else UNFUSED_ALLOWANCE), where


@needs_long_double
@pytest.mark.parametrize("count", [10_000, pytest.param(500_000, marks=pytest.mark.extended)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_accuracy_over_the_whole_range(dtype, count):
    def everything(x, y):
        return {name: function(name)(*(x, y)[: 1 + (name in BINARY)]) for name in BOUNDS}

    results = pg.jit(everything)(*(pg.tensor(a, backend="numpy") for a in samples(dtype, count)))
    for name, actual in results.items():
        assert_accurate(name, actual.numpy(), count, fused="fma" in CPU or not IS_X86)


@pytest.mark.parametrize("dtype", DTYPES)
def test_whole_numbers_come_out_whole(dtype):
    info = np.finfo(dtype)
    twos, tens = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(info.precision + 4)
    bases, exponents = np.mgrid[-27:28, :6]
    arguments = np.ldexp(1.0, twos), 10 ** tens.astype(object), bases, exponents
    results = pg.jit(lambda a, b, x, y: (pg.log2(a), pg.log10(b), x**y))(
        *(pg.tensor(a.astype(dtype), backend="numpy") for a in arguments)
    )
    for actual, expected in zip(results, (twos, tens, bases**exponents), strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_remainders_are_numpys(dtype):
    x, y = samples(dtype, 10_000)
    with np.errstate(all="ignore"):
        x, y = np.concatenate([x, np.rint(x) * y]), np.concatenate([y, y])  # near multiples too
        expected = -(x % y)
    actual = pg.jit(lambda x, y: -(x % y))(*(pg.tensor(a, backend="numpy") for a in (x, y))).numpy()
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(*(np.signbit(a[expected == 0]) for a in (actual, expected)))


def every_loop():
    return read_c("math.h") + loops("float", "f") + loops("double", "")


def build(compiler, source, output, *flags):
    command = [compiler, *toolchain.FLAGS, *flags, "-o", output, "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def scalar_functions(compiler, source, folder, *flags, vector=r"vfn?m\w*p[sd]\s.*%[yz]mm"):
    """Those that call an elementary function, but have no arithmetic on whole vectors."""
    build(compiler, source, folder / "code.s", "-S", *flags)
    assembly = (folder / "code.s").read_text()
    bodies = dict(re.findall(r"^(\w+):(.*?)\.cfi_endproc", assembly, re.M | re.S))
    generated = re.split(r"^void (\w+)", source, flags=re.M)
    sources = zip(generated[1::2], generated[2::2], strict=True)
    names = [name for name, text in sources if re.search(rf"\b({'|'.join(BOUNDS)})f?\(", text)]
    assert names
    return [name for name in names if not re.search(vector, bodies[name])]


@pytest.mark.extended
@pytest.mark.skipif(not IS_X86, reason="the targets are x86's")
@pytest.mark.parametrize("feature", TARGETS)
@pytest.mark.parametrize("compiler", COMPILERS)
def test_accuracy_on_each_target(compiler, feature, tmp_path):
    if feature not in CPU:
        pytest.skip(f"this processor lacks {feature}")
    build(compiler, every_loop(), tmp_path / "all.so", f"-march={TARGETS[feature]}")
    library = ctypes.CDLL(tmp_path / "all.so")
    for name, (dtype, suffix) in itertools.product(BOUNDS, zip(DTYPES, ("f", ""), strict=True)):
        actual = call(library[f"all_{name}{suffix}"], *samples(dtype, 10_000))
        assert_accurate(name, actual, 10_000, fused=feature != "sse2")


@pytest.mark.extended
@pytest.mark.skipif(not IS_X86, reason="the targets are x86's")
@pytest.mark.parametrize("target", ["haswell", "znver3", "skylake-avx512"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_each_function_vectorises(compiler, target, tmp_path):
    assert not scalar_functions(compiler, every_loop(), tmp_path, f"-march={target}")


@pytest.mark.extended
@pytest.mark.skipif("clang" not in COMPILERS, reason="needs a cross compiler")
def test_each_function_vectorises_for_neon(tmp_path):
    flags = "--target=aarch64-linux-gnu", "-funwind-tables"
    assert not scalar_functions(
        "clang", every_loop(), tmp_path, *flags, vector=r"fmla\s+v\d+\.[24]"
    )


def composition(seed):
    """Functions and selections whose conditions bear on one another."""
    rng = random.Random(seed)
    unary = [function(name) for name in BOUNDS if name not in BINARY]
    unary += [F.relu, F.relu6, F.elu, F.softplus, pg.sigmoid, pg.abs, pg.sqrt]
    binary = [pg.pow, pg.atan2, pg.maximum, pg.logaddexp, pg.add, pg.multiply]
    steps = [(rng.choice(unary), rng.choice(binary), rng.randrange(2)) for _ in range(2)]

    def composed(x):
        y = x
        for f, g, constant in steps:
            y = g(pg.where((x > 0) & (y < 3), f(y), constant), pg.where(x > 1, y, f(x)))
        return y

    return composed


def with_gradient(f, x):
    y, pull_back = pg.vjp(f, x)
    return y, pull_back(x)


FAMILIAR = [
    F.softplus,
    F.mish,
    lambda x: pg.log(1 + pg.exp(x)),
    lambda x: pg.stop_gradient(pg.where(x > 0, pg.sin(x), 0)) + x,
]


@pytest.mark.skipif(not IS_X86, reason="reads x86 assembly")
@pytest.mark.parametrize(
    "functions",
    [
        pytest.param(FAMILIAR, id="familiar"),
        pytest.param(list(map(composition, range(4))), id="few", marks=pytest.mark.extended),
        pytest.param(list(map(composition, range(4, 44))), id="many", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_compositions_vectorise(dtype, functions, monkeypatch, tmp_path):
    monkeypatch.setattr("plugrad.backends.numpy.compiler.libraries._recent", {})
    sources, load = [], toolchain.load_all
    monkeypatch.setattr(
        toolchain, "load_all", lambda units: sources.extend(u.source for u in units) or load(units)
    )
    arrays = [pg.ones(1000 + n, dtype, backend="numpy") for n in range(len(functions))]
    pg.jit(lambda arrays: list(map(with_gradient, functions, arrays)))(arrays)  # a loop for each
    generated = [source for source in sources if read_c("math.h") in source]
    assert generated
    for compiler, source in itertools.product(COMPILERS, generated):
        assert not scalar_functions(compiler, source, tmp_path, "-march=haswell"), compiler


@pytest.mark.slow
def test_coefficients_are_those_that_the_script_derives():
    script = runpy.run_path(Path(__file__).with_name("derive_coefficients.py"))
    assert script["header"]() == read_c("coefficients.h")


def test_long_sums_are_as_accurate_as_numpys():
    x = np.random.default_rng(0).uniform(size=(3, 3_000_001)).astype(np.float32)
    sums = pg.jit(lambda x: (x.sum(), x.sum(axis=1), x.T.sum(axis=0)))(pg.tensor(x))
    for actual, axis in zip(sums, (None, 1, 1), strict=True):
        exact = x.sum(axis, dtype=np.float64)
        allowed = max(np.abs(x.sum(axis) - exact).max(), np.spacing(np.float32(exact.max())))
        assert np.abs(actual.numpy() - exact).max() <= allowed


def test_long_sums_down_columns():
    total = pg.jit(lambda x: (x * 2).sum(axis=0))(pg.full((2**21, 2), 0.1, pg.float32))
    np.testing.assert_allclose(total.numpy(), 0.2 * 2**21, rtol=1e-6)
