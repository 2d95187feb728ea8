import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plugrad as pg
from benchmarks import elementwise, scientific
from benchmarks.sections import same_results

ROOT = Path(__file__).parents[2]


def results(name, contender, form):
    sizes = {} if name in ("lj", "gmm") else {"steps": 9}
    with pg.use_backend("numpy"):
        function, arguments = scientific.build(name, contender, form, odd=True, **sizes)
        return [np.array(x) for x in scientific.load(contender).finish(function(*arguments))]


@pytest.mark.parametrize("name", scientific.WRITTEN_IN_C)
@pytest.mark.extended
def test_gradients_by_hand_match_plugrads(name):
    assert same_results(results(name, "numpy-jit", "plain"), results(name, "C", "plain"))


@pytest.mark.slow
def test_every_form_of_every_program_agrees(tmp_path):
    options = ["-s", "scientific", "--odd", "--rounds", "1", "--seconds", "0", "--out", tmp_path]
    subprocess.run([sys.executable, "-m", "benchmarks", *options], cwd=ROOT, check=True)
    rows = json.loads((tmp_path / "odd.json").read_text())["scientific"]
    assert list(rows) == list(scientific.PROGRAMS)
    assert all(row["numpy-jit"] > 0 and row["jax.jit"] > 0 for row in rows.values())


def test_a_stray_result_is_caught():
    good = [np.array(2.0), np.array([1.0, 1e-20])]
    assert same_results([np.array(2.0), np.array([1.0, 0.0])], good)
    for gradient in ([1.0, 1e-7], [1.0, np.nan], [[1.0, 0.0]]):
        assert not same_results([np.array(2.0), np.array(gradient)], good)
    assert not same_results(good[:1], good)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_are_timed_inside_their_domains(dtype):
    with pg.use_backend("numpy"):
        for name in elementwise.FUNCTIONS:
            function, arguments = elementwise.build(name, dtype, 101)
            result = function(*arguments).numpy()
            assert result.dtype in (dtype, bool) and np.isfinite(result).all(), name
