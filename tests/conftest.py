import os
import types

import numpy as np
import pytest

import plugrad as pg
from plugrad.engine.plugins import registry, selection
from tests import rota

os.environ.setdefault("PLUGRAD_VERIFY", "1")

pytest_plugins = ["tests.backends.cupy.choice"]


def pytest_addoption(parser):
    parser.addoption("--rota", choices=rota.NAMES, help="of the slow tests, keep only this share")


def pytest_report_header(config):
    return config.option.rota and f"slow tests: share {config.option.rota} of {rota.SHARES}"


@pytest.hookimpl(tryfirst=True)  # before -k and -m, which must not change the deal
def pytest_collection_modifyitems(config, items):
    for item in items:
        if (marker := item.get_closest_marker("on_jax")) and "jax" in item.callspec.id.split("-"):
            item.add_marker(*marker.args)
    if config.option.rota:
        rota.keep_share(config, items)


@pytest.fixture(params=["numpy", "jax", "cupy"])
def backend(request):
    """Run the test once on each built-in backend, as the default one."""
    try:
        pg.zeros(1, backend=request.param)
    except pg.BackendError as error:
        pytest.skip(str(error))
    with pg.use_backend(request.param):
        pg.random.seed(0)
        yield request.param


@pytest.fixture(params=["eager", "jit"])
def maybe_jit(request):
    """Run the test once as it is and once with `pg.jit`."""
    return pg.jit if request.param == "jit" else lambda function: function


@pytest.fixture
def plug_in(monkeypatch):
    """`plug_in(hook_name=function)` registers a plugin until the test ends."""
    loaded = dict(registry._loaded)
    monkeypatch.setattr(registry, "_plugins", None)

    def register(**hooks):
        marked = {name: pg.extend.hookimpl(hook) for name, hook in hooks.items()}
        plugin = types.ModuleType(f"plugin{len(added)}")
        vars(plugin).update(marked, PLUGRAD_CONTRACT=pg.extend.CONTRACT)
        added.append(plugin)
        pg.register_plugin(plugin)

    added = []
    yield register
    registry._plugins = None
    for name in registry._loaded.keys() - loaded.keys() - set(pg.list_backends()):
        del registry._loaded[name]
        selection._devices.pop(name, None)
    register()  # takes the test's kernels and passes off the backends that stay


class OnnxModel:
    """A model that has passed ONNX's checker, loaded into ONNX Runtime."""

    def __init__(self, path):
        import onnx
        import onnxruntime

        onnx.checker.check_model(path, full_check=True)
        self.graph = onnx.load(path, load_external_data=False).graph
        self.ops = [node.op_type for node in self.graph.node]
        self.nodes = list(self._walk(self.graph))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options)

    def _walk(self, graph):
        for node in graph.node:
            yield node
            for attribute in node.attribute:
                yield from self._walk(attribute.g)

    def __call__(self, *inputs, **state):
        names = [port.name for port in self.graph.input]
        feed = dict(zip(names, map(np.asarray, inputs), strict=False))
        return self.session.run(None, feed | state)


@pytest.fixture
def to_onnx(tmp_path):
    """`to_onnx(function, *args, **options)` exports it, and gives a function of arrays."""
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")

    def export(function, *args, **options):
        return OnnxModel(pg.export(function, args, tmp_path / "model.onnx", **options)[0])

    return export
