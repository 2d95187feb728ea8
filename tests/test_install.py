"""The package works away from the checkout, as a user installs it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_a_first_gradient_imports_nothing_heavy(tmp_path):
    program = "import sys, plugrad as pg; pg.grad(pg.sin)(1.0); print(*sys.modules)"
    loaded = run(sys.executable, "-c", program, cwd=tmp_path).stdout.split()
    assert {"cupy", "jax", "mpi4py", "safetensors", "scipy", "torch"}.isdisjoint(loaded)


@pytest.mark.extended
def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    pip, plugrad = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/plugrad"
    run("git", "clone", ROOT, "clone", cwd=tmp_path)
    run(pip, "wheel", "--no-deps", "./clone", cwd=tmp_path)
    shutil.rmtree(tmp_path / "clone")
    (wheel,) = tmp_path.glob("plugrad-*.whl")

    for source in (wheel.as_uri(), f"git+file://localhost{ROOT}"):
        run(pip, "install", "--no-compile", f"plugrad[demo] @ {source}", cwd=tmp_path)
        result = run(plugrad, "demo", cwd=tmp_path)
        assert float(re.search(r"test accuracy: (.*)%", result.stdout)[1]) >= 97
        assert "Warning" not in result.stderr
        (tmp_path / "plugrad-demo.png").unlink()
        run(pip, "uninstall", "--yes", "plugrad", cwd=tmp_path)
