"""`plugrad backends`, `plugrad check` and `plugrad new-backend`."""

import json
import os
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from plugrad.backends.conformance import families
from plugrad.cli import main
from plugrad.extend import BackendOffer

pytestmark = pytest.mark.extended


def test_backends_shows_versions_reasons_and_problems(plug_in, capsys):
    plug_in(plugrad_backends=lambda: [BackendOffer("new", lambda: 1 / 0, "Install it")])
    plug_in(plugrad_backends=lambda: [BackendOffer("numpy", object)])
    assert main(["backends"]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert lines["numpy"].split()[1:3] == [np.__version__, "cpu"]
    assert "division by zero. Install it" in lines["new"]
    assert "'numpy', which is taken" in lines["problem:"]
    assert main(["backends", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["problems"]) == 1


def test_check_prints_a_table_and_writes_json(tmp_path, capsys):
    path = tmp_path / "results.json"
    assert main(["check", "numpy", "--only", "identity", "errors", "--json", str(path)]) == 0
    assert "native  decomposed  on the host" in capsys.readouterr().out
    report = json.loads(path.read_text())
    assert report["passed"]
    assert {r["name"]: r["status"] for r in report["results"]} == {
        "identity": "native",
        "errors": "passed",
    }


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        ([], "COMMAND"),
        (["check", "numby"], "the known ones are"),
        (["check", "numpy", "--device", "tpu"], "has no device 'tpu'"),
        (["check", "numpy", "--only", "sine"], "no check is named sine"),
        (["check", "numpy", "--json", "missing/out.json"], "no folder missing"),
        (["new-backend", "../up"], "must start with a letter"),
        (["new-backend", 'a"b'], "must start with a letter"),
        (["new-backend", "numpy"], "already"),
        (["new-backend", "gpulib"], "would mean a device"),
        (["new-backend", "taken"], "plugrad-taken exists"),
    ],
)
def test_bad_input_is_named(argv, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plugrad-taken").mkdir()
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(argv))
    assert words in capsys.readouterr().err
    assert [path.name for path in tmp_path.rglob("*")] == ["plugrad-taken"]


def test_a_new_backend_conforms_as_generated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["new-backend", "my-lib"]) == 0
    project, site = tmp_path / "plugrad-my-lib", tmp_path / "site"
    # With a target, pip ignores what is installed. So it would fail to find any dependency.
    install = ["install", "-q", "--no-build-isolation", "--no-index", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, project], check=True)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=project,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.splitlines()[-1].startswith(f"{len(families())} passed"), run.stdout


def test_no_plugin_asks_a_registry_for_plugrad(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.chdir(tmp_path)
    assert main(["new-backend", "my-lib"]) == 0
    examples = list(pytestconfig.rootpath.glob("examples/plugins/*/pyproject.toml"))
    assert examples
    for path in [tmp_path / "plugrad-my-lib/pyproject.toml", *examples]:
        project = tomllib.loads(path.read_text())["project"]
        assert project["name"] == path.parent.name
        groups = [project["dependencies"], *project.get("optional-dependencies", {}).values()]
        assert not [name for group in groups for name in group if name.startswith("plugrad")]
