"""Plugins add backends, kernels, passes and ops, and a broken one breaks nothing else."""

import importlib.metadata
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import plugrad as pg
from plugrad.backends.array_api import ArrayAPIBackend
from plugrad.backends.conformance import Case, Row, check
from plugrad.engine.plugins import registry
from plugrad.engine.plugins.entry_points import entry_points
from plugrad.extend import BackendOffer, Elementwise, KernelOffer, PassOffer

HEADER = "from plugrad.extend import *\nPLUGRAD_CONTRACT = 1\n"
HOOK = HEADER + "@hookimpl\ndef "
BROKEN = {
    "absent": (None, "ModuleNotFoundError"),
    "crashes": ("raise RuntimeError('no driver')", "RuntimeError: no driver"),
    "exits": ("raise SystemExit(3)", "SystemExit"),
    "future": ("PLUGRAD_CONTRACT = 99", "PLUGRAD_CONTRACT = 99"),
    "unversioned": ("", "PLUGRAD_CONTRACT = None"),
    "misspelt": (HOOK + "plugrad_backend(): return []", "plugrad_backend"),
    "signature": (HOOK + "plugrad_backends(extra): return []", "extra"),
    "raises": (HOOK + "plugrad_kernels(backend): 1 / 0", "ZeroDivisionError"),
    "junk": (HOOK + "plugrad_backends(): return ['x']", "list of BackendOffer"),
    "clashes": (HOOK + "plugrad_backends(): return [BackendOffer('numpy', int)]", "is taken"),
}


def test_broken_plugins_are_reported_and_break_nothing(tmp_path):
    info = tmp_path / "broken-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 0\n")
    (info / "entry_points.txt").write_text("[plugrad]\n" + "".join(f"{n}={n}\n" for n in BROKEN))
    for name, (source, _) in BROKEN.items():
        if source is not None:
            (tmp_path / f"{name}.py").write_text(source)
    script = (
        "import json, sys, plugrad as pg; slope = pg.grad(pg.sin)(0.0).item();"
        "problems = pg.engine.plugins.registry.plugins().problems\n"
        "print(json.dumps([slope, problems, list(sys.modules)]))"
    )
    run = subprocess.run(
        [sys.executable, "-W", "error", "-c", script],
        env={**os.environ, "PYTHONPATH": str(tmp_path), "PLUGRAD_BACKEND": "numpy"},
        capture_output=True,
        text=True,
        check=True,
    )
    slope, problems, modules = json.loads(run.stdout)
    assert slope == 1
    for name, (_, words) in BROKEN.items():
        [problem] = [problem for problem in problems if problem.startswith(f"plugin {name} ")]
        assert words in problem
        assert run.stderr.count(problem) == 1
    assert not {"jax", "cupy", "torch", "scipy", "array_api_strict"} & set(modules)


@pytest.mark.parametrize("zipped", [False, True])
def test_entry_points_are_those_that_importlib_finds(zipped, tmp_path, monkeypatch):
    for version in (1, 2):  # the second hides the first
        info = tmp_path / f"site{version}" / f"extra-{version}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: extra\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(
            f"[other]\na = no\n\n[plugrad]\n# b = no\nc = extra{version}:plugin\n[last]\nd = no\n"
        )
        if zipped:
            with zipfile.ZipFile(f"{info.parent}.zip", "w") as archive:
                for path in info.iterdir():
                    archive.write(path, path.relative_to(info.parent))
        monkeypatch.syspath_prepend(f"{info.parent}.zip" if zipped else info.parent)
    expected = {entry.value for entry in importlib.metadata.entry_points(group="plugrad")}
    assert "extra2:plugin" in expected
    assert set(entry_points()) == expected


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(pg.BackendError, match=r"unknown backend 'numby'.*jax.*numpy"):
        pg.set_backend("numby")


@pytest.mark.parametrize(
    ("load", "reason"),
    [
        (lambda: __import__("no_such_library"), "no_such_library"),
        (object, "must return a Backend"),
        (lambda: ArrayAPIBackend("other", np), "whose name is 'new'"),
    ],
)
def test_an_unavailable_backend_says_why(load, reason, plug_in):
    plug_in(plugrad_backends=lambda: [BackendOffer("new", load, "Install it")])
    assert reason in pg.backend_info("new").unavailable
    with pytest.raises(pg.BackendError, match=f"{reason}.*Install it"):
        pg.zeros(1, backend="new")


def test_the_higher_priority_takes_a_name(plug_in):
    plug_in(plugrad_backends=lambda: [BackendOffer("new", object)])
    winner = BackendOffer("new", lambda: ArrayAPIBackend("new", np), priority=1)
    plug_in(plugrad_backends=lambda: [winner])
    assert pg.backend_info("new").version == np.__version__
    assert registry.plugins().problems == []


def constant(value, **options):
    offer = KernelOffer("sin", lambda x: np.full_like(x, value), **options)
    return lambda backend: [offer] if backend == "numpy" else []


def test_kernels_are_chosen_by_priority_and_may_decline(plug_in, maybe_jit):
    def sine(dtype):
        return maybe_jit(lambda x: pg.sin(x) + 1)(pg.zeros(2, dtype=dtype)).tolist()

    assert sine("float32") == [1, 1]
    single = constant(20, priority=2, accepts=lambda plan: plan.inputs[0].dtype == pg.float32)
    plug_in(plugrad_kernels=single)
    assert (sine("float32"), sine("float64")) == ([21, 21], [1, 1])
    plug_in(plugrad_kernels=constant(10, priority=1))
    assert (sine("float32"), sine("float64")) == ([21, 21], [11, 11])


def test_an_override_needs_a_priority_of_its_own(plug_in):
    plug_in(plugrad_kernels=constant(10))
    assert pg.sin(0.0).item() == 0
    plug_in(plugrad_kernels=constant(20, priority=1))
    plug_in(plugrad_kernels=constant(30, priority=1))
    assert pg.sin(0.0).item() == 20
    assert [problem.split()[1] for problem in registry.plugins().problems] == ["plugin0", "plugin2"]


def test_passes_run_in_order_of_priority(plug_in):
    seen = []

    def noting(label):
        return lambda graph: seen.append((label, graph.equations[0].op.name)) or graph

    plug_in(plugrad_passes=lambda: [PassOffer(noting("late")), PassOffer(noting("early"), 1)])
    assert pg.jit(lambda x: pg.cos(x))(pg.zeros(2)).tolist() == [1, 1]
    assert seen == [("early", "cos"), ("late", "cos")]


@pytest.mark.parametrize(("slope", "status"), [(3, "native"), (2, "failed")])
def test_a_new_op_is_checked_with_its_rules(slope, status, plug_in):
    name = f"cube_with_slope_{slope}"
    Elementwise(name, lambda t, out, x: t * (slope * x * x))
    plug_in(
        plugrad_kernels=lambda: [KernelOffer(name, lambda x: x**3)],
        plugrad_samples=lambda: [Row(name, lambda x: x * x * x, [Case([1.0, -2.0])], narrow=())],
    )
    assert [result.status for result in check("numpy", only=[name]).results] == [status]


def test_an_offer_that_declines_leaves_the_op_to_the_compiler(plug_in):
    plug_in(
        plugrad_kernels=constant(10, priority=1, accepts=lambda p: p.inputs[0].dtype == pg.float32)
    )
    backend, device = registry.get_backend("numpy"), pg.ones(1).device
    narrow, wide = (
        pg.sin.plan([pg.extend.Spec((2,), t, device)]) for t in (pg.float32, pg.float64)
    )
    assert backend.offered_kernel(narrow) and not backend.offered_kernel(wide)
    assert not backend.compiles(narrow) and backend.compiles(wide)


def test_no_constant_of_a_compiled_graph_is_one_of_its_inputs(plug_in):
    graphs = []
    plug_in(plugrad_passes=lambda: [PassOffer(lambda graph: graphs.append(graph) or graph)])
    three = pg.asarray(3.0)  # whose array is the one that every literal 3.0 shares
    assert pg.jit(lambda x: x * 3.0)(three).item() == 9
    (constant,) = [var.constant for var in graphs[0].equations[0].inputs if var.constant]
    assert constant.data == 3 and constant.data is not three._value.data


def test_a_jax_array_is_taken_without_a_trip_through_the_host(monkeypatch):
    jnp = pytest.importorskip("jax.numpy")
    source, weak = jnp.arange(3, dtype="int16"), jnp.asarray(2.0)
    with monkeypatch.context() as patch:
        patch.setattr(registry.get_backend("jax"), "from_numpy", None)
        x, y = pg.tensor(source, backend="jax"), pg.tensor(weak, backend="jax")
    source.delete()
    assert (x.tolist(), x.dtype, y.dtype) == ([0, 1, 2], pg.int16, pg.float32)
    assert not y._value.data.weak_type
