import contextlib
import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plugrad as pg
from benchmarks import elementwise, scientific
from benchmarks.sections import same_results
from benchmarks.worker import Science, Worker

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


@pytest.fixture(scope="module")
def worker_of(tmp_path_factory):
    """One process for each contender, since JAX's float64 is a setting of the whole process."""
    cache = str(tmp_path_factory.mktemp("kernels"))
    with contextlib.ExitStack() as stack:
        yield {
            name: stack.enter_context(contextlib.closing(Worker(name, cache, 120, Science)))
            for name in ("numpy-jit", "jax.jit", *scientific.FLOORS)
        }


@pytest.mark.slow
@pytest.mark.parametrize("name", scientific.PROGRAMS)
def test_every_form_of_a_program_agrees(name, worker_of):
    found = {}
    for contender, form in scientific.entries(name):
        worker_of[contender].ask("build", name, form, True, {})
        found[contender, form] = worker_of[contender].ask("results")
    for one, other in itertools.combinations(found, 2):
        assert same_results(found[one], found[other]), (one, other)


@pytest.mark.slow
def test_the_section_reports_the_fastest_form_and_first_calls(tmp_path):
    options = "-s scientific -w lj --rounds 1 --seconds 0 --out".split()  # noqa: SIM905
    subprocess.run([sys.executable, "-m", "benchmarks", *options, tmp_path], cwd=ROOT, check=True)
    row = json.loads((tmp_path / "round.json").read_text())["scientific"]["lj"]
    forms = [float(form.split()[-1]) for form in row.pop("jax.jit forms").split(", ")]
    assert row["jax.jit"] == pytest.approx(min(forms), rel=1e-2)
    assert list(row) == ["numpy-jit", "jax.jit", "numpy-jit first", "jax.jit first"]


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
