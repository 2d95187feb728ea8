import runpy
from pathlib import Path

import pytest

check = runpy.run_path(str(Path(__file__).with_name("run.py")))["check"]


@pytest.mark.parametrize("seed", range(3))
def test_backends_and_jit_agree(seed, backend):
    check(seed, [backend], [backend])


@pytest.mark.parametrize("seed", range(3, 30))
def test_derivatives_agree_with_finite_differences(seed):
    check(seed, [])
