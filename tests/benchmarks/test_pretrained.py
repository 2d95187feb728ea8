import json
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import plugrad as pg
from benchmarks import pretrained, whole_jobs
from benchmarks.contest import DISAGREES, straying
from benchmarks.worker import Pretrained, Worker


def test_a_stray_result_is_caught():
    right = np.array([10.0, 0.0])
    results = {
        "far": [right + 0.1],
        "near": [right + 0.001],
        "not a number": [right * np.nan],
        "misshapen": [right[None]],
        "torch": [right],
    }
    assert straying(results, 1e-3) == ["far", "not a number", "misshapen"]


def test_a_step_that_starts_a_process_is_noticed():
    commands = iter([[sys.executable, "-c", ""], None])
    measurements = Pretrained("numpy-jit")
    measurements.step = lambda: (command := next(commands)) and subprocess.run(command, check=True)
    assert [measurements.watched_steps(1)[2] for _ in range(2)] == [1, 0]


def test_a_workers_peak_is_not_its_parents(tmp_path):
    ballast = np.ones(200_000_000, np.uint8)
    worker = Worker("numpy-jit", str(tmp_path), 60, Pretrained)
    try:
        assert 10e6 < worker.ask("peak_bytes") < ballast.nbytes
    finally:
        worker.close()


@pytest.mark.slow
def test_the_section_reports_a_part_beside_pytorch(tmp_path):
    pytest.importorskip("torch")
    options = "-s layers -w padding -c numpy-eager torch --rounds 1 --seconds 0 --out".split()  # noqa: SIM905
    command = [sys.executable, "-m", "benchmarks", *options, tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=300)
    assert list(json.loads((tmp_path / "round.json").read_text())["layers"]) == ["padding"]
    assert "numpy-eager / torch" in (tmp_path / "round.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("workload", ["resnet_inference", "minilm_inference", "token_float32"])
def test_a_published_model_matches_pytorch(workload):
    pytest.importorskip("torch")
    pytest.importorskip("huggingface_hub")
    with pg.use_backend("numpy"):
        results = {c: pretrained.build(workload, c).results() for c in ("numpy-jit", "torch")}
    assert straying(results, 1e-4) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("epoch", {"steps": 5, "batch": 3}),
        ("decode", {"tokens": 3, "lengths": (4,)}),
        ("generate", {"tokens": 3, "lengths": (4,)}),
    ],
)
def test_a_short_job_on_an_imported_model_matches_pytorch(name, settings):
    pytest.importorskip("transformers")
    from benchmarks.imported import jobs, libraries

    with pg.use_backend("numpy"):
        ours, theirs = (
            getattr(jobs, name)(**settings)(libraries.LIBRARIES[contender]())
            for contender in ("from_torch", "torch")
        )
    assert whole_jobs.agrees(name, ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ours", "settings"),
    [("serve", "from_torch", {"requests": 9}), ("graphs", "numpy-jit", {"count": 3})],
)
def test_a_short_job_is_timed_beside_pytorch(name, ours, settings):
    pytest.importorskip("transformers")
    options = types.SimpleNamespace(contenders=["torch", ours], time_limit=60, odd=False)
    ((title, row),) = whole_jobs.whole_job(name, options, **settings)
    assert title == name
    assert [type(x) for x in row.values()] == [float] * 5


@pytest.mark.parametrize("name", ["epoch", "graphs"])
def test_a_job_with_other_losses_is_caught(name, monkeypatch):
    losses = iter([[2.0, 1.0], [2.0, 1.1], [2.0, 1.0]])
    monkeypatch.setattr(whole_jobs, "_run", lambda *_: (5.0, np.array([next(losses)]), 1e6))
    options = types.SimpleNamespace(contenders=["torch", "from_torch", "numpy-jit"])
    ((_, row),) = whole_jobs.whole_job(name, options)
    assert (row["torch"], row["empty cache"], row["plugrad"]) == (5.0, DISAGREES, 5.0)
