"""However a value is reached, a jitted function gives what eager mode gives after it changes."""

import argparse
import collections
import contextvars
import dataclasses
import functools
import json
import operator
import os
import sys
import threading
import types
import warnings
import weakref

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn

CASES = []
SCALE = 2


def case(make):
    """`make` returns a function that reads a 2, and one that turns it into 5."""
    CASES.append(pytest.param(make, id=make.__name__))
    return make


def setter(obj, name, value=5):
    return lambda: setattr(obj, name, value)


def item_setter(obj, key, value=5):
    return lambda: operator.setitem(obj, key, value)


@case
def special_methods():
    table = {"scale": 2}

    class Lookup:
        def __getitem__(self, key):
            return table[key]

    lookup = Lookup()
    return lambda x: x * lookup["scale"], item_setter(table, "scale")


@case
def getattr_hook():
    class Proxy:
        def __init__(self):
            self.hidden = {"scale": 2}

        def __getattr__(self, name):
            return self.hidden[name]

    proxy = Proxy()
    return lambda x: x * proxy.scale, item_setter(proxy.hidden, "scale")


@case
def constructor():
    box = [2]

    class Scaler:
        def __init__(self):
            self.scale = box[0]

    return lambda x: x * Scaler().scale, item_setter(box, 0)


@case
def user_dict():
    config = collections.UserDict(scale=2)
    return lambda x: x * config["scale"], item_setter(config, "scale")


@case
def chain_map():
    inner = {"scale": 2}
    config = collections.ChainMap({}, inner)
    return lambda x: x * config.get("scale"), item_setter(inner, "scale")


@case
def keywords_from_vars():
    config = argparse.Namespace(scale=2)

    def scaled(x, scale):
        return x * scale

    return lambda x: scaled(x, **vars(config)), setter(config, "scale")


@case
def computed_name():
    args, name = types.SimpleNamespace(w_a=2), "a"
    return lambda x: x * getattr(args, f"w_{name}"), setter(args, "w_a")


@dataclasses.dataclass(slots=True)
class Config:
    scale: int = 2


@case
def through_the_standard_library():
    config = Config()
    return lambda x: x * json.loads(json.dumps(dataclasses.astuple(config)))[0], setter(
        config, "scale"
    )


@case
def formatted():
    config = types.SimpleNamespace(scale=2)
    return lambda x: x * int("{c.scale}".format(c=config)), setter(config, "scale")  # noqa: UP032


@case
def in_a_named_tuple():
    config = collections.namedtuple("Pair", "name options")("a", {"scale": 2})
    return lambda x: x * config.options["scale"], item_setter(config.options, "scale")


@case
def loop_variable():
    configs = [Config()]

    def scaled(x):
        for config in configs:
            x = x * config.scale
        return x

    return scaled, setter(configs[0], "scale")


@case
def linked_list():
    last = types.SimpleNamespace(next=None, scale=2)
    first = types.SimpleNamespace(next=types.SimpleNamespace(next=last))

    def scaled(x):
        node = first
        while node.next:
            node = node.next
        return x * node.scale

    return scaled, setter(last, "scale")


@case
def default_argument():
    config = Config()
    return lambda x, config=config: x * config.scale, setter(config, "scale")


@case
def partial_argument():
    config = Config()
    return functools.partial(lambda c, x: x * c.scale, config), setter(config, "scale")


@case
def property_and_inheritance():
    class Base:
        factor = 2

        @property
        def scale(self):
            return self.factor

    class Child(Base):
        @property
        def scale(self):
            return super().scale

    child = Child()
    return lambda x: x * child.scale, setter(Base, "factor")


@case
def gradient_hook():
    w, mask = pg.ones((), requires_grad=True), 2
    w.register_hook(lambda gradient: gradient * mask)

    def gradient(x):
        w.grad = None
        (w * x).backward()
        return w.grad

    def change():
        nonlocal mask
        mask = 5

    return gradient, change


@case
def forward_hook():
    config, layer = Config(), nn.Identity()
    layer.register_forward_hook(lambda module, inputs, output: output * config.scale)
    return layer, setter(config, "scale")


@case
def replaced_method():
    class Net(nn.Module):
        def forward(self, x):
            return x * 2

    return Net(), setter(Net, "forward", lambda self, x: x * 5)


@case
def replaced_special_method():
    class Scaler:
        def __rmul__(self, x):
            return x * 2

    scaler = Scaler()
    return lambda x: x * (1 * scaler), setter(Scaler, "__rmul__", lambda self, x: 5)


@case
def array_in_a_submodule():
    class Scaler(nn.Module):
        def forward(self, x):
            for child in self.children():
                x = x * child.table.sum()
            return x

    model = Scaler()
    model.child = type("Holder", (nn.Module,), {})()
    model.child.table = np.array([2.0])
    return model, item_setter(model.child.table, 0)


@case
def imported_inside():
    sys.modules["guarded_settings"] = settings = types.ModuleType("guarded_settings")
    settings.scale = 2

    def scaled(x):
        from guarded_settings import scale

        return x * scale

    return scaled, setter(settings, "scale")


@case
def by_globals():
    globals()["SCALE"] = 2
    return lambda x: x * globals()["SCALE"], item_setter(globals(), "SCALE")


@case
def by_eval():
    config = Config()
    return lambda x, config=config: x * eval("config.scale"), setter(config, "scale")


@case
def environment():
    os.environ["PLUGRAD_TEST_SCALE"] = "2"
    change = item_setter(os.environ, "PLUGRAD_TEST_SCALE", "5")
    return lambda x: x * int(os.getenv("PLUGRAD_TEST_SCALE")), change


@case
def thread_local():
    local = threading.local()
    local.scale = 2
    return lambda x: x * local.scale, setter(local, "scale")


@case
def context_variable():
    scale = contextvars.ContextVar("scale", default=2)
    return lambda x: x * scale.get(), lambda: scale.set(5)


@case
def weak_reference():
    config = argparse.Namespace(scale=2)
    reference = weakref.ref(config)
    return lambda x: x * reference().scale, setter(config, "scale")


@case
def one_key_of_a_long_dict():
    table = dict.fromkeys(range(5000), 2)
    return lambda x: x * table[4000], item_setter(table, 4000)


@case
def attribute_of_a_parameter():
    weight = nn.Parameter(pg.ones(()))
    weight.scale = 2
    return lambda x: x * weight.scale, setter(weight, "scale")


@case
def inside_a_loop_body():
    config = Config()
    step = lambda carry, _: (carry * config.scale, None)  # noqa: E731
    return lambda x: pg.scan(step, x, length=1)[0], setter(config, "scale")


@case
def learning_rate_from_a_schedule():
    optimizer = pg.optim.SGD([nn.Parameter(pg.ones(1))], lr=2.0)
    schedule = pg.optim.lr_scheduler.ExponentialLR(optimizer, 2.5)
    return lambda x: x * schedule.get_last_lr()[0], schedule.step


@pytest.mark.parametrize("make", CASES)
def test_a_change_is_seen_and_no_change_costs_no_trace(make):
    function, change = make()
    jitted, x = pg.jit(function), pg.ones(())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "jit: ")
        assert [jitted(x).item() for _ in range(12)] == [2] * 12
        change()
        assert jitted(x).item() == 5
