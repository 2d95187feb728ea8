"""What can be checked with CuPy and NVRTC installed, but no GPU."""

import ast
import functools
import inspect
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import plugrad as pg
import plugrad.backends.cupy

pytestmark = pytest.mark.extended

cupy = pytest.importorskip("cupy")

HERE = Path(__file__).parent
SOURCES = sorted(Path(plugrad.backends.cupy.__file__).parent.rglob("*.py"))


def dotted_name(node):
    """["cupy", "linalg", "svd"] for `cupy.linalg.svd`; None for anything outside CuPy."""
    if isinstance(node, ast.Attribute) and (parent := dotted_name(node.value)):
        return [*parent, node.attr]
    return [node.id] if isinstance(node, ast.Name) and node.id in ("cupy", "cupyx") else None


def check_uses_of_cupy(source):
    with mock.patch.dict(vars(cupy.cuda), cublas=mock.Mock()):  # its signatures need no cuBLAS
        import cupyx.scipy.linalg
        import cupyx.scipy.special

    roots = {"cupy": cupy, "cupyx": cupyx}
    for node in ast.walk(ast.parse(source)):
        is_call = isinstance(node, ast.Call)
        if not (name := dotted_name(node.func if is_call else node)):
            continue
        target = functools.reduce(getattr, name[1:], roots[name[0]])
        if is_call and inspect.isfunction(target):
            inspect.signature(target).bind(*node.args, **{k.arg: k for k in node.keywords})
        elif is_call:  # compiled, so only its documentation has the signature
            for keyword in node.keywords:
                assert re.search(rf" {keyword.arg}(=| \()", target.__doc__), keyword.arg


def test_every_function_and_keyword_exists():
    for path in SOURCES:
        check_uses_of_cupy(path.read_text())


@pytest.mark.parametrize(
    "source", ["cupy.linalg.expm", "cupy.argsort(x, sideways=True)", "cupy.RawModule(text=x)"]
)
def test_a_wrong_function_or_keyword_is_noticed(source):
    with pytest.raises((AttributeError, TypeError, AssertionError)):
        check_uses_of_cupy(source)


def test_every_ufunc_has_a_loop_for_each_float():
    from plugrad.backends.cupy.kernels import KERNELS

    ufuncs = {name: k for name, k in KERNELS.items() if isinstance(k, cupy.ufunc)}
    assert "add" in ufuncs
    for name, ufunc in ufuncs.items():
        op = pg.extend.get_op(name)
        kinds = "fc" if op.floating and "c" in op.takes else op.takes
        # NumPy's letters for float16, bfloat16, float32, float64, complex64 and complex128.
        wanted = "eEfd" * ("f" in kinds) + "FD" * ("c" in kinds)
        assert set(wanted) <= {loop[0] for loop in ufunc.types}, name


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_the_real_cupy_on_a_stub_driver(marks):
    try:
        cupy.cuda.nvrtc.getVersion()
    except (ImportError, RuntimeError) as error:
        pytest.skip(f"NVRTC is not installed: {error}")
    arguments = ["-q", "-p", "no:cacheprovider", HERE / "on_stub_driver.py", "-m", marks]
    command = [sys.executable, HERE / "stub_driver.py", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=3600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout.splitlines()[-1], result.stdout
