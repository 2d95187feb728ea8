"""The built-in backends take the same suite as anyone's."""

import os
import subprocess
import sys

import pytest

import plugrad as pg
from plugrad.backends.conformance import families, pytest_suite
from plugrad.backends.conformance.suite import SCENARIOS, SWEEPS
from plugrad.backends.conformance.table import sample_families

pytestmark = pytest.mark.extended

# Thousands of tiny programs spend their time in XLA's code generator. These flags more than halve
# that, and leave its graph rewrites on. `test_jax_in_full` runs without them.
LIGHT_CODEGEN = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"


def needs(name):
    reason = pg.backend_info(name).unavailable
    return pytest.mark.skipif(bool(reason), reason=str(reason))


FAMILIES = [family for family in families() if family not in SWEEPS]
SCENARIOS_BUT_SWEEPS = [family for family in SCENARIOS if family not in SWEEPS]

test_numpy = pytest_suite("numpy", only=FAMILIES)
test_numpy_sweeps = pytest.mark.slow(pytest_suite("numpy", only=SWEEPS))
test_cupy = pytest.mark.cupy(pytest_suite("cupy", only=SCENARIOS_BUT_SWEEPS))
test_cupy_ops_and_sweeps = pytest.mark.slow(
    pytest.mark.cupy(pytest_suite("cupy", only=[*sample_families(), *SWEEPS]))
)
test_jax_in_full = pytest.mark.slow(needs("jax")(pytest_suite("jax")))


@pytest.mark.cupy
@pytest.mark.slow
@pytest.mark.parametrize("family", ["sizes", "programs", "training"])
def test_cupy_as_cuda_graphs(family, monkeypatch):
    monkeypatch.setenv("PLUGRAD_CUDA_GRAPHS", "1")
    pytest_suite("cupy")(family)


@needs("jax")
@pytest.mark.parametrize("half", [0, 1])
def test_jax(half):
    command = [sys.executable, "-m", "plugrad.cli", "check", "jax", "--quick", "--only"]
    for flags in (LIGHT_CODEGEN, ""):  # XLA aborts on a flag that its version does not know
        run = subprocess.run(
            [*command, *FAMILIES[half::2]],
            env={**os.environ, "XLA_FLAGS": flags},
            capture_output=True,
            text=True,
        )
        if "Unknown flag" not in run.stderr:
            break
    assert run.returncode == 0, run.stdout + run.stderr
