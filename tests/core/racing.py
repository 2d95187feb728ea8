"""A training run in which every number tells which step it is from.

As a script, it runs one of the races that may kill or hang their process.
"""

import contextvars
import itertools
import os
import random
import signal
import sys
import threading
import time
import timeit

import numpy as np

import plugrad as pg

SIZES = {"small": 3, "large": 2**15}  # jit updates the large in place
DECAY = 1 - 2**-16


class Model(pg.nn.Module):
    def __init__(self, size):
        super().__init__()
        for name in ("first", "second", "third"):
            setattr(self, name, pg.nn.Parameter(pg.zeros(size, dtype=pg.float64)))


class Run:
    """After n steps the weights are n, and the size of either moment is 1 - DECAY**n."""

    def __init__(self, size, jit):
        self.model, self.steps, self.log = Model(size), 0, []
        self.optimizer = pg.optim.Adam(self.model.parameters(), 1.0, (DECAY, DECAY), eps=1e-12)
        self.step = jit(self._step)
        for _ in range(4):  # until it is compiled
            self.step()

    def _step(self):
        self.optimizer.zero_grad()
        (-sum(p.sum() for p in self.model.parameters())).backward()
        self.optimizer.step()
        self.steps += 1
        self.log.append("step")

    def seen(self, counters=True):
        counts = {self.steps, len(self.log)} if counters else set()
        return steps_in(self.model.state_dict()) | steps_in(self.optimizer.state_dict()) | counts


def steps_in(state, name=None):
    """The numbers of the steps that the elements of a model, an optimizer or a dict are from."""
    if isinstance(state, pg.optim.Optimizer):
        weights = dict(enumerate(state.param_groups[0]["params"]))
        return steps_in(weights) | steps_in(state.state_dict())
    if isinstance(state, pg.nn.Module):
        return steps_in(state.state_dict())
    if isinstance(state, dict):
        return set().union(*(steps_in(x, key) for key, x in state.items()))
    if not isinstance(state, pg.Tensor):
        return set()
    array = state.detach().numpy()
    ends = np.array([array.min(), array.max()], float)
    if name in ("exp_avg", "exp_avg_sq"):
        ends = np.log1p(-abs(ends)) / np.log(DECAY)
    return set(ends.round(2).tolist())


def _arrange(number, duration):
    """Have the signal come at some moment of the next few steps."""
    delay = random.uniform(1e-5, 3 * duration)
    if number == signal.SIGALRM:
        signal.setitimer(signal.ITIMER_REAL, delay)
    else:
        threading.Timer(delay, os.kill, (os.getpid(), number)).start()


def signals(*names):
    """Print each state that is no whole step, in a handler or after one has raised."""
    for size, is_jitted in itertools.product(SIZES, [False, True]):
        run = Run(SIZES[size], pg.jit if is_jitted else lambda function: function)
        for name, raises in itertools.product(names, [False, True] * 10):
            # An eager step counts in Python, after it has updated the tensors.
            for steps in _interrupt(run, signal.Signals[name], raises, counters=is_jitted):
                if len(steps) != 1:
                    print(name, size, f"{is_jitted=} {raises=}", steps)


def _interrupt(run, number, raises, counters):
    seen = []

    def save(*details):
        seen.append(run.seen(counters))
        if raises:
            raise KeyboardInterrupt

    signal.signal(number, save)
    duration = timeit.timeit(run.step, number=1)
    try:
        _arrange(number, duration)
        while not seen:
            contextvars.copy_context().run(run.step)  # grad mode has a test of its own
    except KeyboardInterrupt:
        pass
    assert signal.getsignal(number) is save and len(seen) == 1
    return *seen, run.seen(counters)


def _draws():
    return lambda: pg.rand(3), lambda: pg.rand(3).shape == (3,)


def _compiles():
    def compile_and_check():
        scale = random.randrange(1, 10**6)  # so that no cache has it
        return pg.jit(lambda x: x * scale + 1)(pg.ones(2)).tolist() == [scale + 1] * 2

    return compile_and_check, compile_and_check


def _trains():
    run = Run(SIZES["large"], pg.jit)

    def carry_on():
        (before,) = run.seen(counters=False)
        run.step()
        return run.seen(counters=False) == {before + 1}

    return run.step, carry_on


def forks(activity):
    """Print what became of each child that did not do its work."""
    busy, in_child = {"draws": _draws, "compiles": _compiles, "trains": _trains}[activity]()
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            busy()

    (thread := threading.Thread(target=keep_busy)).start()
    for _ in range(4 if activity == "compiles" else 12):
        time.sleep(random.uniform(0, 2e-3))
        if (child := os.fork()) == 0:
            signal.alarm(20)  # it ends a child that hangs
            try:
                os._exit(0 if in_child() else 1)
            finally:
                os._exit(2)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            print("a child ended with", status)
            break
    stop.set()
    thread.join()


if __name__ == "__main__":
    sys.setswitchinterval(1e-5)
    {"signals": signals, "forks": forks}[sys.argv[1]](*sys.argv[2:])
    print("done")
