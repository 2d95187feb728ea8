"""Whatever a release could pickle loads, and is in today's form. See catalogue.py."""

import copy
import functools
import importlib
import lzma
import pickle
import subprocess
import sys

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn, old_pickles
from tests.released import catalogue

VERSIONS = ["0.1.0", "0.1.0+7fd12f1"]


@functools.cache
def recorded(version):
    with lzma.open(catalogue.HERE / f"{version}.catalogue.xz") as file:
        return pickle.load(file)


def entries(version):
    """Today's object, the arguments and the pickle. test_promise.py decides what may be gone."""
    for (module, name, arguments), blob in recorded(version)[0].items():
        if (today := getattr(importlib.import_module(module), name, None)) is not None:
            yield today, arguments, blob


def attributes(obj, seen):
    """Each class and attribute among the objects of ours that `obj` holds."""
    is_ours = type(obj).__module__.startswith("plugrad") and not isinstance(obj, pg.Tensor)
    if isinstance(obj, list | tuple):
        for item in obj:
            yield from attributes(item, seen)
    elif is_ours and id(obj) not in seen:
        seen.add(id(obj))
        for name, value in getattr(obj, "__dict__", {}).items():
            yield type(obj).__name__, name
            yield from attributes(value, seen)


@pytest.mark.parametrize("version", VERSIONS)
def test_every_class_and_function_is_found(version):
    pairs = [
        (x, pickle.loads(blob)) for x, arguments, blob in entries(version) if arguments is None
    ]
    assert len(pairs) > 300
    assert [today for today, loaded in pairs if loaded is not today] == []


@pytest.mark.parametrize("version", VERSIONS)
def test_an_old_object_has_the_attributes_of_a_new_one(version):
    instances = [entry for entry in entries(version) if entry[1] is not None]
    assert len(instances) > 100
    for cls, arguments, blob in instances:
        old, new = pickle.loads(blob), catalogue.instance(cls, arguments)
        assert type(old) is cls and set(attributes(old, set())) == set(attributes(new, set()))


@pytest.mark.parametrize("version", VERSIONS)
def test_converted_objects_give_what_they_gave(version):
    _, blob, expected = recorded(version)
    kept = pickle.loads(blob)
    assert [hook.moment for hook in kept["hooked"][0]._hooks] == ["before forward", "after forward"]
    np.testing.assert_allclose(catalogue.numbers(kept), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["plugrad.get_backend", "plugrad.nn.functional.mse_loss", "plugrad.optim.modules.Lerp"]
)
def test_a_pickle_may_be_the_first_to_import_plugrad(name):
    blob = recorded("0.1.0")[0][*name.rsplit(".", 1), None]
    code = "import pickle, pkgutil, sys; x = pickle.load(sys.stdin.buffer)\n"
    code += f"assert x is pkgutil.resolve_name({name!r}) and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], input=blob, check=True, timeout=120)


def test_the_tables_import_nothing():
    code = "import sys, plugrad; assert not [m for m in sys.modules if m.startswith("
    code += "('plugrad.nn', 'plugrad.optim', 'plugrad.linalg', 'torch'))]"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_every_move_leads_somewhere():
    for old, _, names in old_pickles.MOVED:
        if "torch" not in old:  # tests/nn/torch_import loads those
            module = importlib.import_module(f"plugrad.{old}")
            assert all(callable(getattr(module, x.partition("=")[0])) for x in names.split())
            assert not hasattr(module, "no_such_name")


class Restored:
    def __setstate__(self, state):
        vars(self).update(state, is_restored=True)


class Tagged(nn.Embedding, Restored):
    __slots__ = ("tag",)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_subclass_keeps_its_own_ways(duplicate):
    layer = Tagged(2, 2, max_norm=3.0)
    layer.tag = "mine"
    twin = duplicate(layer)
    assert (twin.tag, twin.max_norm, twin.is_restored) == ("mine", 3.0, True)
