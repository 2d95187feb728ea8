"""A signal's handler and a fork's child find whole steps."""

import contextvars
import inspect
import itertools
import os
import signal
import subprocess
import sys
import threading

import pytest

import plugrad as pg
from tests.core import racing

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX")


def race(*arguments):
    command = [sys.executable, "-P", racing.__file__, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
    assert "Traceback" not in done.stderr


def test_a_handler_that_saves_or_raises_finds_one_whole_step():
    race("signals", "SIGTERM", "SIGALRM", "SIGUSR1", "SIGINT")


@pytest.mark.parametrize("activity", ["draws", "compiles", "trains"])
def test_a_fork_while_another_thread_is_busy(activity):
    race("forks", activity)


def test_a_signal_that_lands_in_a_trace():
    run, seen = racing.Run(3, lambda function: function), []

    @pg.jit
    def step():
        run.step()
        pg.while_tracing(signal.raise_signal, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, lambda *details: seen.append(run.seen()))
    try:
        step()
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert seen in ([{run.steps - 1}], [{run.steps}])


@pytest.mark.parametrize("jit", [False, True])
def test_a_handler_can_wait_for_a_thread_that_saves(jit):
    run, seen = racing.Run(racing.SIZES["large"], pg.jit if jit else lambda function: function), []

    def handler(*details):
        saver = threading.Thread(target=lambda: seen.append(run.seen(counters=jit)))
        saver.start()
        saver.join(10)
        assert not saver.is_alive()

    run.step(), run.step()
    before = signal.signal(signal.SIGALRM, handler)
    try:
        for count in range(1, 13):
            signal.setitimer(signal.ITIMER_REAL, 0.0007 * count)
            while len(seen) < count:
                run.step()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert [len(steps) for steps in seen] == [1] * 12


def interrupted_at(moment, step):
    """Send Ctrl-C at the entry to the nth function. Gives its name, or None if there are fewer."""
    moments, place = itertools.count(), []

    def hook(frame, event, argument):
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        if event == "call" and not is_generator and next(moments) == moment:
            place.append(f"{frame.f_code.co_qualname} from {frame.f_back.f_code.co_qualname}")
            signal.raise_signal(signal.SIGINT)

    handler, profiler = signal.signal(signal.SIGINT, signal.default_int_handler), sys.getprofile()
    try:
        sys.setprofile(hook)
        step()
    except KeyboardInterrupt:
        return place[0]
    finally:
        sys.setprofile(profiler)
        signal.signal(signal.SIGINT, handler)
    assert not place, "the signal was lost"


@pytest.mark.parametrize(("size", "jit"), [("small", False), ("small", True), ("large", True)])
def test_ctrl_c_at_any_call_leaves_a_whole_step_and_the_tape_on(size, jit):
    run, faults = racing.Run(racing.SIZES[size], pg.jit if jit else lambda function: function), []
    for moment in itertools.count():
        context = contextvars.copy_context()
        if not (place := context.run(interrupted_at, moment, run.step)):
            break
        if len(run.seen(counters=jit)) != 1 or not context.run(pg.is_grad_enabled):
            faults.append(place)
    assert moment > 10 and faults == []
