"""The plugins in examples/, once installed, conform and stay small."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plugrad as pg
from plugrad.backends.conformance import check, families, pytest_suite
from plugrad.backends.conformance.suite import SWEEPS
from plugrad.engine.plugins.registry import get_backend

pytestmark = pytest.mark.extended

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugins"


def needs(name):
    missing = name not in pg.list_backends()
    return pytest.mark.skipif(missing, reason=f"pip install ./examples/plugins/plugrad-{name}")


def run_check(*arguments):
    """On a CPU, MLX runs g++ for a second on each fused kernel, of which the suite has thousands.

    Where it finds no g++, `mx.compile` still traces and simplifies.
    """
    command = [sys.executable, "-m", "plugrad.cli", "check", *arguments]
    run = subprocess.run(command, env={**os.environ, "PATH": ""}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


FAMILIES = [family for family in families() if family not in SWEEPS]

test_torch = needs("torch")(pytest_suite("torch", only=FAMILIES, quick=True))
test_strict = needs("strict")(pytest_suite("strict", only=FAMILIES, quick=True))
test_torch_in_full = pytest.mark.slow(needs("torch")(pytest_suite("torch")))
test_strict_in_full = pytest.mark.slow(needs("strict")(pytest_suite("strict")))


@needs("mlx")
@pytest.mark.parametrize(
    "names", [FAMILIES[::2], FAMILIES[1::2], pytest.param(SWEEPS, marks=pytest.mark.slow)]
)
def test_mlx(names):
    run_check("mlx", "--device", "cpu", "--only", *names)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=needs(n)) for n in ("torch", "strict", "mlx")]
)
def test_no_gap_excuses_views_free_sizes_or_reduced_precision(name, tmp_path):
    path = tmp_path / "report.json"
    run_check(name, "--json", path, "--only", "aliasing", "sizes", "rounding")
    assert {result["status"] for result in json.loads(path.read_text())["results"]} == {"passed"}


@needs("mlx")
def test_mlx_with_fused_kernels():
    report = check("mlx", only=["shared_arrays", "masked_gradients", "fresh_results"])
    assert not report.failures, report
    x = pg.tensor([1, -2], "float32", backend="mlx")
    assert pg.jit(lambda x: 1 / pg.where(x > 0, x, -0.0))(x).tolist() == [1, -np.inf]


@needs("torch")
def test_a_torch_tensor_is_copied_without_its_tape():
    import torch

    source = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    x = pg.asarray(source, backend="torch")
    source.detach().zero_()
    assert (x.tolist(), x.dtype) == ([1, 1], pg.bfloat16)
    assert not x._value.data.requires_grad


@needs("strict")
def test_a_strict_array_moves_to_the_device_asked_for():
    source = get_backend("strict").from_numpy(np.ones(2), "device2")
    for device in ("device1", "device2"):
        x = pg.asarray(source, backend="strict", device=device)
        assert (x.tolist(), x.device) == ([1, 1], device)


@pytest.mark.parametrize(("name", "limit"), [("torch", 200), ("mlx", 200), ("strict", 60)])
def test_size(name, limit):
    files = list((EXAMPLES / f"plugrad-{name}" / f"plugrad_{name}").glob("*.py"))
    assert 0 < sum(len(path.read_text().splitlines()) for path in files) < limit


@needs("strict")
def test_strict_arrays_cannot_leak_to_the_host():
    array = get_backend("strict").from_numpy(np.ones(2), "device1")
    with pytest.raises((RuntimeError, BufferError, TypeError, ValueError), match="device"):
        np.asarray(array)


@needs("strict")
def test_a_gradient_flows_back_between_devices(maybe_jit):
    x = pg.tensor([1.0, 2.0], backend="strict", requires_grad=True)
    maybe_jit(lambda x: (x.to(device="device2") ** 2)[[1, 1]].sum())(x).backward()
    assert (x.grad.tolist(), x.grad.device) == ([0, 8], "device1")
    with pytest.raises(pg.DeviceMismatchError, match=r"device1.*device2"):
        x + x.to(device="device2")
