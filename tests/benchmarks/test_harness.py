import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plugrad as pg
from benchmarks import __main__ as command_line, libraries, machine, report
from benchmarks.contest import DISAGREES, Section
from benchmarks.sections import SECTIONS, disagreeing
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
    (tmp_path / "round.json").write_text(
        json.dumps({"minutes": [1], "steps": {"tiny": {"torch": 1.0}}})
    )
    options = "-s steps -w tiny -c numpy-eager --rounds 1 --seconds 0 --out".split()  # noqa: SIM905
    command = [sys.executable, "-m", "benchmarks", *options, tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=300)
    text = (tmp_path / "round.md").read_text()
    assert "numpy-eager / torch" in text
    assert "Merged from 2 runs" in text


def rows_of(options):
    for name in options.workloads:
        if name == "broken":
            raise RuntimeError(name)
        yield name, {"plugrad": DISAGREES if name == "wrong" else 1.0}


@pytest.fixture
def run_on(monkeypatch, tmp_path):
    """Runs two sections that measure nothing."""
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # so that what a run does to it is undone
    monkeypatch.setitem(SECTIONS, "ode", Section(rows_of, ["a", "wrong", "broken", "b"]))
    monkeypatch.setitem(SECTIONS, "sparse", Section(rows_of, ["c"]))

    def run(options):
        command_line.main(["-s", "ode", "sparse", "--out", str(tmp_path), *options.split()])

    return run


def stored(folder):
    results = json.loads((folder / "round.json").read_text())
    return [*results.get("ode", ()), *results.get("sparse", ())]


def test_a_failure_is_reported_once_the_other_sections_have_run(run_on, tmp_path):
    with pytest.raises(SystemExit, match="wrong in ode disagree\nthe section ode failed"):
        run_on("")
    assert stored(tmp_path) == ["a", "wrong", "c"]


def test_only_the_named_workloads_run(run_on, tmp_path):
    run_on("-w b")
    assert stored(tmp_path) == ["b"]


def test_nothing_starts_after_the_budget(run_on, tmp_path):
    run_on("--budget 0")
    assert not (tmp_path / "round.json").exists()


def test_a_workload_of_another_section_says_which(run_on, capsys):
    with pytest.raises(SystemExit):
        run_on("-w padding")
    assert "add -s layers" in capsys.readouterr().err


def test_the_processor_is_named_with_its_family_and_model():
    cpuinfo = "cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: AMD EPYC\nflags\t\t: fma avx2\n"
    assert machine.processor(cpuinfo) == "AMD EPYC (family 25, model 1, AVX2)"
