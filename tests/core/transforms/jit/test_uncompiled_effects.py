"""Effects that jit may be unable to repeat are still those of the plain call."""

import collections
import functools
import operator
import os
import queue
import threading
import time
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


@program
def a_float_that_names_a_metric(jit):
    metrics = {}

    def step(x, share):
        metrics[f"top {share}"] = x * share

    step = jit(step)
    for share in (0.5, 0.9, 0.5):
        yield step(pg.ones(2), share), metrics


@program
def a_float_that_is_a_key(jit):
    step = jit(lambda x, share: x * {0.5: 3}.get(share, 1))
    yield [step(pg.ones(2), share) for share in (0.5, 0.9, 0.5)]


@program
def a_tensor_in_a_text(jit):
    lines = []
    yield from calls(jit(lambda x: lines.append(f"loss {x.sum()}")), lambda: lines)


@program
def a_logger_that_forgives_errors(jit):
    losses = []

    def step(x):
        try:
            losses.append(float(x.sum()))
        except Exception:
            losses.append(-1.0)

    yield from calls(jit(step), lambda: losses)


@program
def checks_that_are_caught(jit):
    table, count = pg.arange(3.0), pg.zeros(())

    def look_up(index):
        count.add_(1)
        try:
            return table[index]
        except IndexError:
            return pg.full((), -1.0)

    def factor(matrix):
        try:
            return pg.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return pg.linalg.cholesky(matrix + 2 * pg.eye(2))

    yield list(map(jit(look_up), map(pg.tensor, [5, 1, 1, 1, 1, 1, 7, 2]))), count
    yield list(map(jit(factor), [pg.eye(2), -pg.eye(2), pg.eye(2)]))


@program
def a_check_of_the_users_own_that_is_caught(jit):
    class Negative(Exception):
        pass

    def root(x):
        try:
            pg.extend.raise_if(x < 0, Negative, "it has no root")
        except Negative:
            return x * 0
        return pg.sqrt(abs(x))

    yield list(map(jit(root), map(pg.tensor, [-4.0, 4.0, 9.0, -9.0])))


@program
def an_attribute_that_is_set_on_an_argument(jit):
    def mark(p):
        p.visits = getattr(p, "visits", 0) + 1

    mark, p = jit(mark), pg.nn.Parameter(pg.ones(2))
    yield [(mark(p), p.visits) for _ in range(3)]


@program
def a_result_that_is_also_queued(jit):
    results = queue.Queue()

    def step(x):
        results.put(metrics := {"loss": x.sum()})
        return metrics

    step = jit(step)
    yield [step(pg.ones(2)) is results.get() for _ in range(4)]


@pytest.mark.filterwarnings("ignore:jit")
@pytest.mark.parametrize("program", PROGRAMS)
def test_effects_that_may_not_compile_are_those_of_the_plain_call(program, observe):
    assert observe(program, pg.jit) == observe(program)


@pytest.mark.parametrize("kind", [threading.Lock, threading.RLock, threading.Semaphore])
def test_a_lock_still_keeps_the_step_out(kind):
    lock, steps = kind(), pg.zeros(())

    @pg.jit
    def step():
        with lock:
            steps.add_(1)

    with pytest.warns(UserWarning, match="runs uncompiled"):
        step(), step()
    with lock:
        (thread := threading.Thread(target=step)).start()
        thread.join(0.1)
        assert steps.item() == 2
    thread.join()
    assert steps.item() == 3


def test_an_impure_function_that_native_code_calls(tmp_path):
    path = str(tmp_path / "data")
    size = pg.jit(lambda x: x * max(found.st_size for found in map(os.stat, [path])))
    with pytest.warns(UserWarning, match="calls stat"):
        for length in (1, 1, 1, 3):
            os.close(os.open(path, os.O_CREAT))
            os.truncate(path, length)
            assert size(1.0).item() == length


@pytest.mark.parametrize("change", ["count", "append", "assign"])
def test_what_another_thread_does_during_a_trace_is_not_repeated(change, counted):
    state = types.SimpleNamespace(scale=1, steps=0, log=[])
    is_over = threading.Event()

    def monitor():
        while not state.steps:
            time.sleep(0.001)
        if change == "count":
            state.steps += 100
        elif change == "append":
            state.log.append("saved")
        else:
            state.scale = 5
        is_over.wait()

    def step(x):
        state.steps += 1
        state.log.append("step")
        y = x * state.scale
        for _ in range(2000):  # long enough for the monitor to get its turn
            pg.sin(x)
        return y

    step = counted(step)
    (thread := threading.Thread(target=monitor)).start()
    try:
        step(pg.ones(2))
    finally:
        is_over.set()
        thread.join()
    state.scale = 1
    assert [step(pg.ones(2)).tolist() for _ in range(5)] == [[1, 1]] * 5
    assert (state.steps, len(state.log)) == (
        6 + 100 * (change == "count"),
        6 + (change == "append"),
    )
    assert step.traces <= 3


def test_the_first_draw_of_an_unseeded_process_is_compiled(monkeypatch, counted):
    monkeypatch.setattr("plugrad.random.default._process", {})
    noisy = counted(lambda x: x + pg.randn(x.shape))
    assert len({noisy(pg.zeros(1)).item() for _ in range(3)}) == 3
    assert noisy.traces == 1
