"""Other systems: the C builds for Windows and macOS, and computes rightly on an emulated ARM."""

import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import fft, linalg, sparse, special
from plugrad.backends.numpy.compiler import libraries, toolchain
from plugrad.backends.numpy.compiler.lowering import rounding
from plugrad.backends.numpy.compiler.toolchain import Unit, read_c
from tests.core.exporting.c.building import Toolchain, run_exported, zig
from tests.fuzz import compiled, layers
from tests.fuzz.compiled_control import Compiled

pytestmark = pytest.mark.extended

# Linux makes `char` unsigned on ARM, and `long double` 128 bits wide.
ARM = Toolchain(
    ["aarch64-linux-gnu-gcc", "-static", *(flag for flag in toolchain.FLAGS if flag != "-shared")],
    ["qemu-aarch64"],
)
ARM_WITH_DOTS = Toolchain([*ARM.compiler, "-march=armv8.6-a"], ["qemu-aarch64", "-cpu", "max"])


def in_ci_and_beyond(in_ci, beyond):
    return [*in_ci, *(pytest.param(value, marks=pytest.mark.slow) for value in beyond)]


def of_every_kind(image, weight, small, large):
    """A program that needs each file of C."""
    y = F.conv2d(image, weight, padding=1)
    results = [y, F.scaled_dot_product_attention(y, y, y), large.mT + 0, pg.sin(y).sum()]
    results += [pg.scan(lambda total, row: (pg.tanh(total) + row, None), small[0], small)[0]]
    for a in (small, large):
        results += [linalg.cholesky(a), linalg.det(a), linalg.solve_triangular(a, a, lower=True)]
    results += [linalg.eigh(small), linalg.qr(small), linalg.svd(small)]
    results += [pg.grad(linalg.det)(small), sparse.eye_array(3, dtype="float64") @ small]
    rows, multiply = y.reshape(-1, 128), pg.extend.get_op("quantized_matmul")
    parts = pg.zeros((64, 64), "uint8"), pg.ones((64, 4), "bfloat16")
    results += [multiply(x, *parts, transposed=True) for x in (rows, rows[:1])]
    results += [F.scaled_dot_product_attention(y[:, :, :1], y, y)]
    results += [F.conv2d(y, weight[:, :1], groups=64), pg.autocast()(F.conv2d)(y, weight)]
    results += [fft.irfft2(fft.rfft2(large)), fft.irfft(fft.rfft(large.ravel()))]
    results += [large @ large[0]]
    row = small[0]
    results += [pg.sort(row), pg.top_k(row, 2), pg.cumsum(row, 0), pg.searchsorted(row, row)]
    return [*results, special.gammaln(row), special.polygamma(2, row)]


@pytest.fixture(scope="module")
def units():
    """What `jit` would give the compiler for that program, with the functions it then looks up."""
    image, weight = pg.ones((2, 64, 16, 16), "float32"), pg.ones((64, 64, 3, 3), "float32")
    arguments = image, weight, pg.eye(3, dtype="float64"), pg.eye(80, dtype="float64")
    with (
        mock.patch.object(libraries, "build", side_effect=InterruptedError) as build,
        mock.patch.object(rounding, "has_paired_dots", lambda: True),
        pytest.raises(InterruptedError),
    ):
        pg.jit(of_every_kind)(*arguments)
    [kernels] = build.call_args.args
    found = {
        Unit(read_c("python.c")): {"pg_call", "pg_python"},
        Unit(libraries.prelude() + libraries.source_of(libraries.generated(kernels))): {"kernel0"},
    }
    for builtin in {kernel.builtin for kernel in kernels if kernel.builtin}:
        found.setdefault(libraries._unit_of(builtin), set()).add(builtin.function)
    return found


def test_the_sample_has_every_file(units):
    sources = "".join(unit.source for unit in units)
    files = Path(toolchain.__file__).with_name("c").rglob("*.[ch]")
    longest_lines = {file.name: max(file.read_text().splitlines(), key=len) for file in files}
    assert len(longest_lines) > 20
    assert [name for name, line in longest_lines.items() if line.strip() not in sources] == []


def build(folder, target, source, output, *options):
    pytest.importorskip("ziglang")
    file = (folder / output).with_suffix(".c")  # Zig names the import library after this
    file.write_text(source)
    command = [*zig(target, *toolchain.FLAGS), file, *options, "-o", output]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]


def test_every_library_compiles_for_windows(units, tmp_path):
    for source, flags in units:
        build(tmp_path, "x86_64-windows-gnu", source, "unit.obj", *flags, "-c", "-mcpu=haswell")


@pytest.mark.parametrize(  # to link for Windows, Zig first spends minutes on MinGW's C library
    "target", in_ci_and_beyond(["aarch64-macos"], ["x86_64-macos", "x86_64-windows-gnu"])
)
def test_every_library_links_and_exports_its_functions(units, target, tmp_path):
    shared, to_link = (".dll", ".lib") if "windows" in target else (".dylib", ".dylib")
    for (source, flags), names in units.items():
        build(tmp_path, target, source, f"unit{shared}", *flags, "-lm")
        # On both systems a library that needs a name does not link unless another exports it.
        user = "".join(f"extern char {name}; void *to_{name} = &{name};" for name in names)
        build(tmp_path, target, user, f"user{shared}", f"unit{to_link}")


@pytest.fixture
def target():
    return ARM


@pytest.fixture
def exporting_jit(target, tmp_path, monkeypatch):
    """Make `pg.jit` export its function, and build and run that with the `target` toolchain."""

    def run(function, *arguments):
        threads = int(os.environ["PLUGRAD_NUM_THREADS"])
        pg.export(function, arguments, tmp_path / "model.c", threads=threads)
        layout = function(*arguments)
        call, like = ([x.numpy() for x in pg.tree_leaves(tree)] for tree in (arguments, layout))
        [results] = run_exported(tmp_path, [call], like, target)
        assert not isinstance(results, str), results
        arrays = iter(results)
        return pg.tree_map(lambda _: pg.tensor(next(arrays)), layout)

    monkeypatch.setattr(pg, "jit", lambda function: lambda *arguments: run(function, *arguments))


@pytest.mark.parametrize("first", in_ci_and_beyond([0], range(16, 160, 16)))
def test_random_programs_on_arm(first, exporting_jit, tmp_path):
    def exports(seed):
        program = compiled.Program(seed)
        try:
            return pg.export(lambda x: program(Compiled, x), program.input, tmp_path / "one.c")
        except pg.ExportError:  # it has an op that is not compiled
            return False

    seeds = list(filter(exports, range(first, first + 16)))
    assert len(seeds) >= 8
    compiled.check(seeds, threads=3)


@pytest.mark.parametrize("seed", in_ci_and_beyond([2, 6], [0, 1, 3, 4, 5, *range(7, 28)]))
def test_random_layers_on_arm(seed, exporting_jit):
    layers.check(seed, threads=3)


@pytest.mark.parametrize(
    "target", [ARM_WITH_DOTS, Toolchain(["cc", "-O2", "-DPLAIN_DOTS"])], ids=["bfdot", "plain"]
)
@pytest.mark.parametrize("seed", in_ci_and_beyond([1, 2, 7], [0, 4, 5, 6, *range(8, 48)]))
def test_dot_products_that_this_processor_may_lack(seed, exporting_jit, monkeypatch):
    monkeypatch.setattr(rounding, "has_paired_dots", lambda: True)
    layers.check(seed, threads=3, dtype="autocast")
