"""A jitted call does to Python's objects what the plain call does, and stays compiled.

Each program takes `jit`, or a stand-in that does nothing, and yields what it can see.
"""

import collections
import contextlib
import dataclasses
import logging
import threading
import types

import numpy as np
import pytest

import plugrad as pg

CALLS, MAX_TRACES = 8, 3
STEPS, LAST = 0, None
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def batches():
    return [pg.tensor([1.0, -2.0]) * n + 0.5 for n in range(CALLS)]


def on_batches(function, state):
    for x in batches():
        yield function(x), state()


@program
def counters_of_every_kind(jit):
    global STEPS
    STEPS, local, box, table = 0, 0, [0, 0], {"seen": 0}
    space = types.SimpleNamespace(left=100)

    def step(x):
        global STEPS
        nonlocal local
        STEPS += 1
        local += 2
        box[1] += 3
        table["seen"] += len(x)
        space.left -= 1
        return x * 2

    yield from on_batches(jit(step), lambda: (STEPS, local, box, table, vars(space)))


@program
def a_counter_in_a_counter(jit):
    tally = collections.Counter()

    def step(x):
        tally["calls"] += 1

    yield from on_batches(jit(step), lambda: tally)


@program
def a_counter_on_a_class(jit):
    class Layer:
        calls = 0

    def step(x):
        Layer.calls += 1

    yield from on_batches(jit(step), lambda: Layer.calls)


@program
def a_counter_and_a_log_that_the_caller_resets(jit):
    state = types.SimpleNamespace(steps=0, log=[])

    @jit
    def step(x):
        state.steps += 1
        state.log.append(x.sum())

    for n, x in enumerate(batches()):
        yield step(x), vars(state)
        if n % 3 == 2:
            state.steps = 0
            state.log.clear()


@program
def logs_of_every_kind(jit):
    rows, names, history = [], [], {"loss": [], "peak": []}

    def step(x):
        rows.append({"sum": x.sum(), "pair": (x, 1)})
        names.append("step")
        history["loss"].append((x * x).mean())
        history["peak"].append(x.max())

    yield from on_batches(jit(step), lambda: (rows, names, history))


@program
def a_log_in_a_defaultdict(jit):
    history = collections.defaultdict(list)
    yield from on_batches(jit(lambda x: history["loss"].append(x.sum())), lambda: history)


@program
def stores_that_the_caller_overwrites(jit):
    state, table = types.SimpleNamespace(), {}

    @jit
    def step(x):
        global LAST
        LAST = table["last"] = state.last = x * 2
        state.is_dirty, state.phase, state.rate = True, "train", 0.5

    for x in batches():
        yield step(x), LAST, table, vars(state), LAST is state.last is table["last"]
        state.is_dirty, state.phase, state.rate = False, "test", 0.0


@program
def a_store_of_what_was_there_already(jit):
    state = types.SimpleNamespace(is_dirty=True)

    @jit
    def step(x):
        state.is_dirty = True
        return x + 1

    for x in batches():
        yield step(x), state.is_dirty
        state.is_dirty = False


@program
def a_recurrent_cell_that_is_reset(jit):
    class Cell(pg.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.state = pg.nn.LSTMCell(2, 3), None

        def forward(self, x):
            self.state = self.cell(x[None], self.state)
            return self.state[0]

    cell = Cell()
    step = jit(cell)
    for _ in range(2):
        cell.state = None
        with pg.no_grad():
            yield from on_batches(step, lambda: cell.state)


@program
def backpropagation_through_a_stored_state(jit):
    w = pg.tensor([0.5, -0.3], requires_grad=True)
    cell = types.SimpleNamespace(h=pg.zeros(2))

    @jit
    def step(x):
        cell.h = pg.tanh(cell.h * w + x / 10)
        return cell.h.sum()

    for _ in range(2):
        sum(map(step, batches())).backward()
        cell.h = cell.h.detach()
        yield w.grad, cell.h


@program
def a_meter_that_starts_from_numbers(jit):
    @dataclasses.dataclass
    class Meter:
        total: float = 0.0
        count: int = 0
        last: object = None

        def update(self, x):
            self.last = x.mean()
            self.total += x.sum()
            self.count += x.shape[0]

    meter = Meter()
    yield from on_batches(jit(meter.update), lambda: (vars(meter), meter.total / meter.count))


@program
def states_that_trade_places(jit):
    wave = types.SimpleNamespace(old=pg.zeros(2), new=pg.ones(2))
    kept = []

    def step(x):
        wave.old, wave.new = wave.new, 2 * wave.new - wave.old + x

    yield from on_batches(jit(step), lambda: (kept.append(wave.new), kept, vars(wave)))


@program
def averages_in_a_dict_and_a_list(jit):
    means, moments = {"a": pg.zeros(2), "b": pg.ones(2)}, [pg.zeros(2), pg.zeros(2)]

    def step(x):
        for name in means:
            means[name] = 0.9 * means[name] + x
        for n, moment in enumerate(moments):
            moments[n] = moment + x ** (n + 1)

    yield from on_batches(jit(step), lambda: (means, moments))


@program
def a_trainer(jit):
    class Trainer:
        def __init__(self):
            layers = pg.nn.Linear(2, 4), pg.nn.BatchNorm1d(4), pg.nn.Dropout(0.2)
            self.model = pg.nn.Sequential(*layers, pg.nn.Linear(4, 1))
            self.optimizer = pg.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9)
            self.schedule = pg.optim.lr_scheduler.StepLR(self.optimizer, 2, 0.5)
            self.steps, self.losses = 0, []

        def step(self, x):
            self.model.train()
            self.optimizer.zero_grad()
            loss = (self.model(pg.stack([x, -x, x * x])) ** 2).mean()
            loss.backward()
            self.norm = pg.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            self.optimizer.step()
            self.steps += 1
            self.losses.append(loss.detach())

    trainer = Trainer()
    step = jit(trainer.step)
    for x in batches():
        step(x)
        trainer.schedule.step()
        yield trainer.steps, trainer.losses, trainer.norm, trainer.model.state_dict()


@program
def a_mode_that_the_step_sets(jit):
    model = pg.nn.Sequential(pg.nn.Linear(2, 2), pg.nn.Dropout(0.5))

    @jit
    def evaluate(x):
        model.eval()
        return model(x)

    for x in batches():
        model.train()
        yield evaluate(x), model.training, model[1].training


@program
def a_buffer_that_is_replaced(jit):
    class Centre(pg.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", pg.zeros(2))
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            self.mean = 0.9 * self.mean + 0.1 * x
            return x - self.mean

    layer = Centre()
    yield from on_batches(jit(layer), lambda: (layer.calls, layer.state_dict()))


@program
def hooks_that_keep_activations(jit):
    model, latest, every = pg.nn.Sequential(pg.nn.Linear(2, 3), pg.nn.Tanh()), {}, []

    def keep(name):
        def hook(module, inputs, output):
            latest[name] = output.detach()

        return hook

    for name, layer in model.named_children():
        layer.register_forward_hook(keep(name))
    model.register_forward_hook(lambda module, inputs, output: every.append(output))
    yield from on_batches(jit(model), lambda: (latest, every))


@program
def a_flag_that_is_set_and_put_back(jit):
    state = types.SimpleNamespace(scale=1, depth=0)

    @contextlib.contextmanager
    def scaled(scale):
        before, state.scale = state.scale, scale
        state.depth += 1
        yield
        state.depth -= 1
        state.scale = before

    def step(x):
        with scaled(3):
            x = x * state.scale
        return x + state.scale

    yield from on_batches(jit(step), lambda: vars(state))


@program
def caches_that_fill_once(jit):
    table, holder = {}, types.SimpleNamespace(mask=None)

    def step(x):
        if x.shape not in table:
            table[x.shape] = pg.arange(len(x)) * 2.0
        if holder.mask is None:
            holder.mask = np.tril(np.ones((2, 2), np.float32))
        return holder.mask @ x + table[x.shape]

    yield from on_batches(jit(step), lambda: (table, holder.mask))


@program
def a_layer_that_is_built_at_the_first_call(jit):
    class Lazy(pg.nn.Module):
        def forward(self, x):
            if not hasattr(self, "inner"):
                self.inner = pg.nn.Linear(len(x), 3)
            return self.inner(x)

    model = Lazy()
    yield from on_batches(jit(model), model.state_dict)


@program
def containers_as_arguments(jit):
    @jit
    def step(state, pair, out, x):
        state["sum"] = state["sum"] + x
        pair.reverse()
        out["double"] = 2 * x
        del out["old"]

    state, pair = {"sum": pg.zeros(2)}, [pg.zeros(1), pg.ones(1)]
    for x in batches():
        yield step(state, pair, out := {"old": x}, x), state, pair, out


@program
def a_dataclass_as_an_argument(jit):
    @dataclasses.dataclass(slots=True)
    class State:
        position: pg.Tensor
        steps: int = 0

    @jit
    def step(state, x):
        state.position = state.position + x
        state.steps += 1

    state = State(pg.zeros(2))
    for x in batches():
        yield step(state, x), state.position, state.steps


def diffuse(u):
    u[1:-1] = u[1:-1] + 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])


@program
def a_write_to_a_numpy_argument(jit):
    u, grid, step = np.arange(6.0) ** 2, np.arange(18.0).reshape(6, 3) ** 2, jit(diffuse)
    for n in range(CALLS):
        yield step(u), step(grid[:, n % 3]), u, grid


@program
def a_write_to_a_torch_argument(jit):
    u, step = pytest.importorskip("torch").arange(6.0) ** 2, jit(diffuse)
    for _ in range(CALLS):
        yield step(u), u


@program
def one_jitted_function_inside_another(jit):
    state = types.SimpleNamespace(inner=0, outer=0, h=pg.zeros(2))

    def add(x):
        state.inner += 1
        state.h = state.h / 2 + x

    @jit
    def step(x):
        state.outer += 1
        inner(x), inner(-2 * x)

    inner = add if isinstance(step, types.FunctionType) else pg.jit(add)
    for x in batches():
        yield step(x), inner(x), vars(state)


@program
def a_dict_that_is_logged_and_returned(jit):
    log = []

    def step(x):
        parts = [x * 2]
        log.append(metrics := {"loss": x.sum(), "parts": parts})
        return metrics, parts

    step = jit(step)
    for epoch, x in enumerate(batches()):
        metrics, parts = step(x)
        metrics["epoch"] = epoch
        parts.append(epoch)
        yield log


@program
def the_class_and_attributes_of_a_parameter(jit):
    step = jit(lambda p: p * getattr(p, "scale", 1) + isinstance(p, pg.nn.Parameter))
    plain, scaled = pg.nn.Parameter(pg.ones(2)), pg.nn.Parameter(pg.ones(2))
    scaled.scale = 5
    yield [step(p) for p in (plain, scaled, pg.ones(2, requires_grad=True)) * 3]


@program
def an_argument_that_is_told_from_others(jit):
    chosen, other = pg.ones(2), pg.ones(2)
    gains = {chosen: 3}
    for function in (lambda x: x * (5 if x is chosen else 1), lambda x: x * gains.get(x, 1)):
        yield list(map(jit(function), [other] * 6 + [chosen, other]))


@program
def a_config_whose_keys_are_attributes(jit):
    class Config(dict):
        __getattr__ = dict.__getitem__

    step = jit(lambda x, config: x * config.gain)
    config = Config(gain=2)
    for gain in (2, 2, 3):
        config["gain"] = gain
        yield step(pg.ones(2), config)


def _under(transform):
    def run(jit):
        state = types.SimpleNamespace(calls=0, names=[])

        def loss(x):
            state.calls += 1
            state.names.append("loss")
            return (x * x).sum()

        yield from on_batches(transform(jit, loss), lambda: vars(state))

    return run


TRANSFORMED = {
    "grad_of_jit": _under(lambda jit, f: pg.grad(jit(f))),
    "jit_of_grad": _under(lambda jit, f: jit(pg.grad(f))),
    "vmap_of_jit": _under(lambda jit, f: pg.vmap(jit(f))),
    "jit_of_vmap": _under(lambda jit, f: jit(pg.vmap(f))),
}
EVERY = {function.__name__: function for function in PROGRAMS} | TRANSFORMED


@pytest.mark.parametrize("name", EVERY)
def test_the_effects_are_those_of_the_plain_call(name, observe):
    assert observe(EVERY[name], pg.jit) == observe(EVERY[name])


@pytest.fixture(params=[False, True], ids=["alone", "among_threads"])
def has_company(request, monkeypatch):
    """Whether `jit` finds other threads running, whichever earlier tests have left some."""
    monkeypatch.setattr(threading, "active_count", lambda: 1 + request.param)
    return request.param


@pytest.mark.parametrize("name", EVERY)
def test_it_stays_compiled(name, observe, counted, has_company):
    made = []
    observe(EVERY[name], lambda function: made.append(counted(function)) or made[-1])
    assert max(function.traces for function in made) <= MAX_TRACES


def test_a_jitted_method_counts_for_each_instance(has_company):
    class Model:
        steps = traces = 0

        def note(self):
            self.traces += 1

        @pg.jit
        def step(self, x):
            pg.while_tracing(self.note)
            self.steps += 1
            return x * 2

    first, second = Model(), Model()
    for model in [first, first, second] * 5:
        model.step(pg.ones(2))
    assert (first.steps, second.steps, Model.steps) == (10, 5, 0)
    assert (first.traces, second.traces) == (2 + has_company, 2)


def test_printing_and_logging_happen_only_while_tracing(capsys, caplog):
    @pg.jit
    def step(x):
        print("printed")
        logging.getLogger("step").warning("logged %s", x.shape)
        return x + 1

    assert [step(1.0).item(), step(2.0).item(), step(3.0).item()] == [2, 3, 4]
    assert (capsys.readouterr().out, caplog.messages) == ("printed\n", ["logged ()"])
