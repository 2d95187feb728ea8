"""The GPU script's verdict, on pretend cards and stages, and the manual's recipes for it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import types

import pytest

from benchmarks import gpu


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """One on which all goes well, until a test changes it. `verdict()` runs the script."""
    state = types.SimpleNamespace(jax=["gpu:0"], torch=True, failing=None, missing=None)
    state.steps = {"mlp": {"cupy-jit": 1.0, "torch-cuda": 2.0}}

    def info(name):
        devices = state.jax if name == "jax" else ["gpu:0", "gpu:1"]
        return types.SimpleNamespace(devices=devices, unavailable=None)

    def run(command, **options):
        if "benchmarks" in command:
            (tmp_path / "round.json").write_text(json.dumps({"steps": state.steps}))
        return types.SimpleNamespace(returncode=int(state.failing in command))

    def verdict():
        with pytest.raises(SystemExit) as stop:
            gpu.main(["--out", str(tmp_path)])
        lines = (tmp_path / "summary.txt").read_text().splitlines()
        return stop.value.code, [line for line in lines if not line.endswith("passed")]

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(gpu.pg, "backend_info", info)
    monkeypatch.setattr(gpu, "torch_has_gpu", lambda: state.torch)
    monkeypatch.setattr(gpu.subprocess, "run", run)
    monkeypatch.setattr(gpu.shutil, "which", lambda name: name != state.missing)
    monkeypatch.setattr(gpu, "is_installed", lambda name: name != state.missing)
    state.verdict = verdict
    return state


def test_it_succeeds_if_every_stage_passes(machine):
    assert machine.verdict() == (0, [])


@pytest.mark.parametrize(
    ("change", "line"),
    [
        ({"jax": ["cpu"]}, "jax: NOT RUN: jax sees no GPU"),
        ({"torch": False}, "torch: NOT RUN"),
        ({"missing": "nvidia-smi"}, "card: NOT RUN"),
        ({"missing": "mpmath"}, "cupy-gpu0: NOT RUN"),
        ({"steps": {"mlp": {"cupy-jit": "crashed"}}}, "no time for cupy-jit on mlp (crashed)"),
        ({"steps": {}}, "benchmarks: NOT RUN"),
        ({"failing": "pytest"}, "tests: FAILED"),
    ],
)
def test_a_stage_that_fails_or_did_not_run_fails_it(machine, change, line):
    vars(machine).update(change)
    status, problems = machine.verdict()
    assert status == 1 and line in problems[0]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("arguments", "status"), [(["benchmarks.gpu"], 1), (["pytest", "--cupy=gpu"], 4)]
)
def test_without_a_gpu_it_says_why(arguments, status):
    command, hidden = [sys.executable, "-m", *arguments], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, cwd=gpu.ROOT, env=hidden, capture_output=True)
    assert result.returncode == status
    assert b"the cupy backend is unavailable" in result.stderr


RECIPES = re.findall(r"^pip install (.*)", (gpu.ROOT / "docs/gpu.md").read_text(), re.MULTILINE)


@pytest.mark.extended
@pytest.mark.skipif(not shutil.which("uv"), reason="resolving needs uv")
@pytest.mark.parametrize("cuda", [12, 13])
def test_the_manuals_recipes_resolve_to_one_cuda(cuda):
    """It asks the package index, for metadata only. A recipe without PyTorch is for either."""
    lines = [x if "torch" in x else x.replace("cuda13", f"cuda{cuda}") for x in RECIPES]
    recipes = [shlex.split(line, comments=True) for line in lines if f"cuda{cuda}" in line]
    assert any("optax" in recipe for recipe in recipes)
    for project, *others in recipes:
        extras = [f"--extra={name}" for name in project.strip(".[]").split(",")]
        command = ["uv", "pip", "compile", "pyproject.toml", "-", *extras, "--no-annotate"]
        command += ["--python", sys.executable, "--python-platform", "x86_64-manylinux_2_28"]
        result = subprocess.run(
            command, cwd=gpu.ROOT, input="\n".join(others), capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        pins = dict(re.findall(r"^([\w-]+)==(\d+)", result.stdout, re.MULTILINE))
        assert f"cupy-cuda{cuda}x" in pins and pins["cuda-toolkit"] == str(cuda)
        assert ("jax" in pins) == (f"jax-cuda{cuda}-plugin" in pins)
        assert set(re.findall(r"-cu(\d+)\b", " ".join(pins))) <= {str(cuda)}
