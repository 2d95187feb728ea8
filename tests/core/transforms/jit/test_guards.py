"""What the guards make of imports, draws, iterators and arrays, and what they cost."""

import cProfile
import functools
import importlib
import itertools
import operator
import pickle
import random
import tracemalloc
import types

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn
from plugrad.nn.data import DataLoader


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


def test_a_package_that_is_only_held_is_guarded_by_the_names_in_use(tmp_path, counted):
    package = types.ModuleType("some_package")
    package.__file__ = str(tmp_path / "site-packages" / "some_package.py")
    package.settings, package.calls = {"scale": 2}, 0
    package.internals = type("Internals", (), {})()
    package.internals.settings = iter([])  # which could not be guarded
    packages = [package]
    step = counted(lambda x: x * sum(each.settings["scale"] for each in packages))
    assert step(1.0).item() == 2
    package.calls += 1
    assert (step(1.0).item(), step.traces) == (2, 1)
    package.settings["scale"] = 5
    assert step(1.0).item() == 5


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
    with pytest.warns(UserWarning, match="changes a NumPy array"):
        for _ in range(2):
            counter[-1] = 0
            seen += [step(1.0)[-1].item() for _ in range(3)]
    assert seen == [1, 2, 3, 1, 2, 3]


def test_an_iterator_is_advanced_on_every_call():
    numbers = itertools.count(1)
    step = pg.jit(lambda x: x * next(numbers))
    with pytest.warns(UserWarning, match="advances an iterator"):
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
    with pytest.warns(UserWarning, match="uncompiled"):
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
