import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plugrad as pg
from benchmarks import libraries, report
from benchmarks.sections import disagreeing
from benchmarks.workloads import WORKLOADS, loss_tolerance


@pytest.mark.parametrize("workload", WORKLOADS)
def test_two_steps_match_pytorch(workload):
    pytest.importorskip("torch")
    sizes = {"batch": 2} if workload == "gpt" else {}
    with pg.use_backend("numpy"):
        steps = [libraries.build(c, workload, odd=True, **sizes) for c in ("numpy-eager", "torch")]
        ours, theirs = ([step(), step()] for step in steps)
    np.testing.assert_allclose(ours, theirs, rtol=loss_tolerance(workload))


def test_a_stray_loss_is_caught():
    losses = {"a": [2.0, 1.0], "b": [2.0, 1.0001], "c": [2.0, 1.1], "d": [2.0, 1.0]}
    assert disagreeing(losses, 1e-3) == ["c"]
    assert disagreeing({"alone": [np.nan]}, 1e-3) == ["alone"]


def test_ratios_use_the_best_peer_that_has_a_result():
    row = {"numpy-jit": 1.0, "torch": 8.0, "jax.jit": 4.0, "torch.compile": "over 120 s"}
    assert report.ratios("steps", {"mlp": row}) == {"mlp": {"numpy-jit / best peer": 0.25}}


def test_runs_merge_into_one_report(tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "round.json").write_text(json.dumps({"steps": {"tiny": {"torch": 1.0}}}))
    options = "-s steps -w tiny -c numpy-eager --rounds 1 --seconds 0 --out".split()  # noqa: SIM905
    command = [sys.executable, "-m", "benchmarks", *options, tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=300)
    assert "numpy-eager / best of torch" in (tmp_path / "round.md").read_text()
    assert (tmp_path / "round.png").exists()
