import os
import types

import pytest

import plugrad as pg
from plugrad.engine.plugins import registry, selection

os.environ.setdefault("PLUGRAD_VERIFY", "1")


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
