"""Effects that jit may be unable to repeat are still those of the plain call."""

import collections
import functools
import operator
import queue
import types

import numpy as np
import pytest

import plugrad as pg

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def calls(step, state):
    for n in range(20):  # past the point where jit stops trying
        yield step(pg.tensor([1.0, -2.0]) * n), state()


@program
def a_counter_that_decides(jit):
    state = types.SimpleNamespace(steps=0, total=pg.zeros(2))

    def step(x):
        state.steps += 1
        state.total += x
        if state.steps % 3 == 0:
            state.total = state.total / 2
        return x * min(1, state.steps / 10)

    yield from calls(jit(step), lambda: vars(state))


@program
def floats_that_move(jit):
    state = types.SimpleNamespace(time=0.0, epsilon=1.0)

    def step(x):
        state.time += 0.1
        state.epsilon *= 0.9
        return x + 1

    yield from calls(jit(step), lambda: vars(state))


@program
def a_cache_of_keys_that_grows(jit):
    cache = types.SimpleNamespace(keys=pg.zeros((0, 2)))

    def step(x):
        cache.keys = pg.concat([cache.keys, x[None]])
        return cache.keys @ x

    yield from calls(jit(step), lambda: cache.keys)


@program
def a_window_of_recent_values(jit):
    recent, last = collections.deque(maxlen=3), []

    def step(x):
        recent.append(x.sum())
        last.append(x)
        del last[:-2]
        return sum(recent) / len(recent)

    yield from calls(jit(step), lambda: (recent, last))


@program
def a_path_that_goes_on_from_its_end(jit):
    path = [pg.zeros(2)]
    yield from calls(jit(lambda x: path.append(path[-1] + x)), lambda: path)


@program
def the_entry_that_was_just_appended(jit):
    log = []

    def step(x):
        log.append(x + 1)
        return log[-1] * x

    yield from calls(jit(step), lambda: log)


@program
def an_entry_that_is_appended_and_replaced(jit):
    log = [pg.zeros(2)]

    def step(x):
        log.append(x)
        log[-1] = x + 1

    yield from calls(jit(step), lambda: log)


@program
def counters_that_a_getter_reads(jit):
    class Layer:
        def __init__(self):
            self.uses = 0

        def __call__(self, x):
            self.uses += 1
            return x

    def step(x):
        for layer in layers:
            x = layer(x)
        return x * sum(map(uses_of, layers))

    layers, uses_of = [Layer(), Layer()], operator.attrgetter("uses")
    yield from calls(jit(step), lambda: list(map(uses_of, layers)))


@program
def a_deque_that_is_only_appended_to(jit):
    recent = collections.deque(maxlen=3)
    yield from calls(jit(lambda x: recent.append(x.sum())), lambda: recent)


@program
def a_set_that_the_caller_empties(jit):
    seen = set()
    yield from calls(jit(lambda x: seen.add("step")), lambda: (sorted(seen), seen.clear()))


@program
def a_dict_that_is_updated(jit):
    metrics = {}
    step = jit(lambda x: metrics.update(loss=x.sum(), phase="train"))
    yield from calls(step, lambda: metrics)


@program
def attributes_that_are_set_by_name(jit):
    state = types.SimpleNamespace(a=pg.zeros(2), b=pg.ones(2))

    def step(x):
        for name in "ab":
            setattr(state, name, getattr(state, name) + x)

    yield from calls(jit(step), lambda: vars(state))


@program
def an_array_that_is_closed_over(jit):
    visits = np.zeros(2)

    def step(x):
        visits[0] += 1
        return x + visits

    yield from calls(jit(step), lambda: visits)


@program
def a_list_argument_that_grows(jit):
    step, log = jit(lambda log, x: log.append(x * 2)), []
    yield from calls(functools.partial(step, log), lambda: log)


@program
def new_objects_in_a_log(jit):
    log = []
    step = jit(lambda x: log.append(types.SimpleNamespace(loss=x.sum())))
    yield from calls(step, lambda: [entry.loss for entry in log])


@program
def a_queue_that_is_fed(jit):
    results = queue.Queue()
    yield from calls(jit(lambda x: results.put(x * 2)), results.get_nowait)


@pytest.mark.filterwarnings("ignore:jit")
@pytest.mark.parametrize("program", PROGRAMS)
def test_effects_that_may_not_compile_are_those_of_the_plain_call(program, observe):
    assert observe(program, pg.jit) == observe(program)
