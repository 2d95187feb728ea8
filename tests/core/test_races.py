"""Threads that share tensors lose no write, and see only whole steps."""

import concurrent.futures
import contextlib
import copy
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import plugrad as pg
from tests.core.racing import SIZES, Run, steps_in

THREADS, ROUNDS = 4, 100


@pytest.fixture(autouse=True)
def hasty_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def started(function, *args):
    """A future for the call. Its thread is a daemon, so that a deadlock fails and does not hang."""
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def together(work):
    """The results of `work(n)`, for ROUNDS numbers on each of several threads."""
    barrier = threading.Barrier(THREADS)

    def share(first):
        barrier.wait()
        return [work(n) for n in range(first, THREADS * ROUNDS, THREADS)]

    futures = [started(share, first) for first in range(THREADS)]
    return [result for future in futures for result in future.result(60)]


@contextlib.contextmanager
def training(step):
    stop = threading.Event()

    def train():
        while not stop.is_set():
            step()

    future = started(train)
    try:
        yield
    finally:
        stop.set()
        future.result(60)


SNAPSHOTS = {
    "deepcopy": lambda run: copy.deepcopy(run.model),
    "state_dict": lambda run: run.model.state_dict(),
    "optimizer_deepcopy": lambda run: copy.deepcopy(run.optimizer),
    "optimizer_state_dict": lambda run: run.optimizer.state_dict(),
}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("how", SNAPSHOTS)
def test_a_snapshot_during_training_is_one_whole_step_for_good(how, size, maybe_jit):
    run, taken, deadline = Run(SIZES[size], maybe_jit), [], time.monotonic() + 60
    with training(run.step):
        while len({min(steps) for _, steps in taken}) < 20 and time.monotonic() < deadline:
            snapshot = SNAPSHOTS[how](run)
            taken.append((snapshot, steps_in(snapshot)))
            time.sleep(1e-4)
    assert len({min(steps) for _, steps in taken}) > 1
    assert [steps for _, steps in taken if len(steps) > 1] == []
    assert [steps for snapshot, steps in taken if steps_in(snapshot) != steps] == []


def set_row(table, n):
    table[n] = 1.0


def add_to_view(table, n):
    table[n].add_(1.0)


@pytest.mark.parametrize("width", [3, 256])
@pytest.mark.parametrize("how", ["assignment", "view", "jit", "jit_of_a_view"])
def test_threads_write_separate_rows(how, width):
    table = pg.zeros((THREADS * ROUNDS, width))
    set_jitted, add_jitted = pg.jit(set_row), pg.jit(lambda row: row.add_(1.0))
    write = {
        "assignment": lambda n: set_row(table, n),
        "view": lambda n: add_to_view(table, n),
        "jit": lambda n: set_jitted(table, pg.tensor(n)),
        "jit_of_a_view": lambda n: add_jitted(table[n]),
    }[how]
    together(write)
    assert (table.numpy() == 1).all(axis=1).sum() == THREADS * ROUNDS


@pytest.mark.parametrize("size", SIZES)
def test_threads_add_to_one_tensor(size, maybe_jit):
    total = pg.zeros(SIZES[size])
    add = maybe_jit(lambda: total.add_(1.0))
    together(lambda n: add() if n % 2 else total.add_(1.0))
    assert set(total.tolist()) == {THREADS * ROUNDS}


@pytest.mark.parametrize("size", SIZES)
def test_threads_call_backward_into_one_leaf(size, maybe_jit):
    leaf = pg.zeros(SIZES[size], requires_grad=True)
    step = maybe_jit(lambda: (leaf * 2).sum().backward())
    together(lambda n: step())
    assert set(leaf.grad.tolist()) == {2 * THREADS * ROUNDS}


@pytest.mark.parametrize("has_generator", [False, True])
def test_threads_never_share_a_draw(has_generator, maybe_jit):
    source = pg.random.Generator(0) if has_generator else pg.random
    draw = maybe_jit(lambda: source.uniform(size=4))
    assert len(set(together(lambda n: tuple(draw().tolist())))) == THREADS * ROUNDS


def test_threads_lose_no_effect_of_a_jitted_method():
    class Meter:
        def __init__(self):
            self.calls, self.log, self.total = 0, [], pg.zeros(())

        @pg.jit
        def update(self, x):
            self.calls += 1
            self.log.append(x * 1)
            self.total = self.total + 1

    meter, count = Meter(), THREADS * ROUNDS
    together(lambda n: meter.update(pg.tensor(n)))
    assert (meter.calls, meter.total.item()) == (count, count)
    assert sorted(map(int, meter.log)) == list(range(count))


@pytest.mark.parametrize("size", SIZES)
def test_threads_share_a_jitted_training_step(size):
    run = Run(SIZES[size], pg.jit)
    before = run.steps
    together(lambda n: run.step())
    assert run.seen() == {before + THREADS * ROUNDS}


def test_an_array_that_was_handed_out_is_not_overwritten():
    run, arrays = Run(SIZES["large"], pg.jit), []
    with training(run.step):
        for _ in range(200):
            array = run.model.first.detach().numpy()
            arrays.append((array, array[0]))
            time.sleep(1e-5)
    assert all(np.all(array == first) for array, first in arrays)


def test_a_snapshot_while_a_step_is_traced():
    model, futures = pg.nn.Module(), []
    model.register_buffer("total", pg.zeros(2))

    def let_another_thread_look():
        futures.append(started(lambda: model.state_dict()["total"].tolist()))
        concurrent.futures.wait(futures, 0.2)

    @pg.jit
    def step():
        model.total = model.total + 1
        pg.while_tracing(let_another_thread_look)

    step()
    assert futures[0].result(60) in ([0, 0], [1, 1])


def test_a_trace_that_waits_for_a_snapshot_is_no_deadlock():
    model = pg.nn.Linear(1, 1)

    @pg.jit
    def step(x):
        names = pg.while_tracing(lambda: started(lambda: list(model.state_dict())).result(60))
        return x * len(names)

    assert step(1.0).item() == 2


AUDITED = """
import concurrent.futures, sys, time, plugrad as pg
sys.addaudithook(lambda event, _: event == "sys.setprofile" and time.sleep(1e-3))
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    results = list(pool.map(lambda n: pg.jit(lambda x: x + n)(0.0).item(), range(8)))
assert results == list(range(8)), results
"""


def test_threads_trace_at_once_under_an_audit_hook():
    subprocess.run([sys.executable, "-c", AUDITED], check=True, timeout=120)
