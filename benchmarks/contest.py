"""Putting the same questions to several workers."""

import contextlib
import math
import tempfile
import time

from benchmarks.worker import NoResult, Training, Worker

DISAGREES = "result disagrees"


@contextlib.contextmanager
def fresh_worker(contender, options, cache=None, kind=Training):
    """A new process, with an empty compilation cache unless it is given one."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
        worker = Worker(contender, cache or empty, options.time_limit, kind)
        with contextlib.closing(worker):
            yield worker


def ask_each(workers, row, method, *arguments):
    """Everyone's answers. One who has none drops out of `workers`, with the reason in `row`."""
    answers = {}
    for name, worker in list(workers.items()):
        time.sleep(0.05)  # the previous library's threads spin for a moment
        try:
            answers[name] = worker.ask(method, *arguments)
        except NoResult as reason:
            row[name] = str(reason)
            del workers[name]
    return answers


def take_turns(workers, row, rounds, seconds):
    """Enter each one's best median in `row`, in milliseconds."""
    for _ in range(rounds):
        for name, time_ in ask_each(workers, row, "median_step", seconds).items():
            row[name] = min(row.get(name, math.inf), 1e3 * time_)
