"""However a value is reached, a jitted function gives what eager mode gives after it changes."""

import argparse
import collections
import contextvars
import cProfile
import dataclasses
import functools
import importlib
import itertools
import json
import operator
import os
import pickle
import random
import sys
import threading
import tracemalloc
import types
import warnings
import weakref

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn
from plugrad.nn.data import DataLoader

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


def test_an_installed_package_that_is_imported_late(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "late_library.py").write_text(
        "import types\n"
        "class Model:\n"
        "    config = types.SimpleNamespace(scale=2)\n"
        "    def __call__(self, x): return x * self.config.scale\n"
        "model = Model()\n"
    )
    monkeypatch.syspath_prepend(folder)

    @pg.jit
    def run(x):
        import late_library

        return late_library.model(x)

    assert run(1.0).item() == 2
    importlib.import_module("late_library").model.config.scale = 5
    assert run(1.0).item() == 5


def test_state_that_the_step_does_not_read_may_change(counted):
    class Trainer:
        steps, history, scale = 0, [], 2

        def loss(self, x):
            config = self
            return x * config.scale

    trainer = Trainer()
    step = counted(lambda x: pg.grad(trainer.loss)(x))
    for trainer.steps in range(3):
        trainer.history.append(step(1.0).item())
    assert (trainer.history, step.traces) == ([2, 2, 2], 1)


@pytest.mark.parametrize("size", [1, 300_000])
def test_a_numpy_counter_that_the_caller_resets(size):
    counter = np.zeros(size)

    @pg.jit
    def step(x):
        counter[-1] += 1
        return x * counter

    seen = []
    for _ in range(2):
        counter[-1] = 0
        seen += [step(1.0)[-1].item() for _ in range(3)]
    assert seen == [1, 2, 3, 1, 2, 3]


def test_an_iterator_is_advanced_on_every_call():
    numbers = itertools.count(1)
    step = pg.jit(lambda x: x * next(numbers))
    assert [step(1.0).item() for _ in range(3)] == [1, 2, 3]


GENERATOR, LEGACY, PYTHONS = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.beta(1, 1),
        lambda: GENERATOR.normal(),
        lambda draw=np.random.rand: draw(),
        lambda: random.uniform(0, 1),
        lambda: LEGACY.rand(),
        lambda: np.random.default_rng().random(),
        lambda: random.random(),
        lambda: PYTHONS.gauss(),
        lambda: random.Random().random(),
        lambda: random.SystemRandom().random(),
    ],
)
def test_draws_are_fresh_and_warn(draw):
    step = pg.jit(lambda x: x * draw())
    with pytest.warns(UserWarning, match=r"pg\.random"):
        assert len({step(1.0).item() for _ in range(4)}) == 4


def test_a_normal_that_numpy_holds_back_is_a_draw():
    step = pg.jit(lambda x: x + np.random.normal())
    with pytest.warns(UserWarning, match=r"pg\.random"):
        assert len({step(1.0).item() for _ in range(5)}) == 5


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_one_expression_that_is_both_an_op_and_numpys(in_a_loop):
    matrix, b = np.eye(2), np.ones(2)

    def apply(v):
        return matrix @ v

    def difference(x):
        return operator.sub(*([matrix @ v for v in (x, b)] if in_a_loop else [apply(x), apply(b)]))

    step = pg.jit(difference)
    step(pg.ones(2))
    matrix *= 3
    assert step(pg.ones(2)).tolist() == [0, 0]


@pytest.mark.parametrize("bind", [functools.partial, lambda f, m: lambda g, m=m: f(m, g)])
def test_what_a_hook_was_given(bind):
    w, mask = pg.ones(2, requires_grad=True), np.ones(2)
    w.register_hook(bind(lambda m, g: g * m[0], mask))

    @pg.jit
    def step():
        w.grad = None
        w.sum().backward()

    step()
    mask[0] = 0
    step()
    assert w.grad.tolist() == [0, 0]


def test_a_loader_inside_a_step_moves_on():
    loader = DataLoader(np.arange(1000.0), batch_size=4, shuffle=True)
    first = pg.jit(lambda: next(iter(loader)))
    assert len({tuple(first().tolist()) for _ in range(3)}) == 3


def test_asking_about_an_object_reads_little_of_it(counted):
    config = types.SimpleNamespace(calls=0)

    def scaled(x):
        is_set = config is not None and isinstance(config, types.SimpleNamespace)
        return x * getattr(config, "scale", 2) * is_set

    step = counted(scaled)
    for config.calls in range(3):
        assert (step(1.0).item(), step.traces) == (2, 1)
    config.scale = 5
    assert step(1.0).item() == 5


def allocated_by(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_array_that_is_not_read_is_not_copied_or_compared(counted):
    data = {"images": np.zeros(4_000_000), "scale": 2}

    def scaled(data, x):
        return x * data["scale"]

    step = counted(lambda x: scaled(data, x))
    step(pg.ones(1))
    assert allocated_by(lambda: step(pg.ones(2))) < 4_000_000
    data["images"][0] = 1
    assert (step(pg.ones(2)).tolist(), step.traces) == ([2, 2], 2)


def test_an_operand_is_read_in_place(counted):
    data = {"matrix": np.eye(700)}

    def product(matrix, x):
        return pg.scan(lambda y, _: (matrix.T @ y, None), x, length=1)[0] + matrix @ x

    step, x = counted(lambda x: product(data["matrix"], x)), pg.ones(700)
    step(x)
    data["matrix"][0, 1] = 3
    assert (step(x)[:2].tolist(), step.traces) == ([5, 5], 1)
    assert allocated_by(lambda: step(x)) < 1_000_000


def test_no_result_shares_memory_with_an_operand():
    table, w = np.ones(3), pg.ones(3, requires_grad=True)
    same, weighted = pg.jit(lambda: pg.asarray(table)), pg.jit(lambda: (w * table).sum())
    kept, loss = same(), weighted()
    table[:] = 7
    loss.backward()
    assert kept.tolist() == w.grad.tolist() == [1, 1, 1]
    assert same().tolist() == [7, 7, 7]


def test_an_operand_whose_value_decides_something_is_compared(backend):
    mask = np.array([True, False])
    step = pg.jit(lambda x: x[pg.asarray(mask)].sum())
    assert step(pg.tensor([2, 3])).item() == 2
    mask[1] = True
    assert step(pg.tensor([2, 3])).item() == 5


def test_garbage_cycles_do_not_count_as_stored_tensors(counted):
    def with_cycle(x):
        cycle = [x * 2]
        cycle.append(cycle)
        return x + 1

    step = counted(with_cycle)
    assert ([step(1.0).item(), step(2.0).item()], step.traces) == ([2, 3], 1)


def test_a_running_profiler_goes_on():
    def afterwards():
        pass

    with cProfile.Profile() as profile:
        pg.jit(lambda x: x + 1)(1.0)
        afterwards()
    assert afterwards.__code__ in [entry.code for entry in profile.getstats()]


@pg.jit
def doubled(x):
    return 2 * x


def test_a_decorated_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_a_jitted_module_is_still_a_module():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    jitted = pg.jit(model)
    assert jitted.eval() is jitted and not model.training
    assert list(map(id, jitted.parameters())) == list(map(id, model.parameters()))
    jitted.training = True
    assert model.training and jitted.state_dict().keys() == model.state_dict().keys()
