"""Putting the same questions to several workers."""

import contextlib
import math
import tempfile
import time

import numpy as np

from benchmarks.worker import NoResult, Training, Worker

DISAGREES = "result disagrees"


def straying(results, tolerance):
    """Those with an array that is off PyTorch's by more than `tolerance` of its largest element.

    Without PyTorch, the first contender is the standard.
    """
    standard = results.get("torch", next(iter(results.values()), None))
    return [
        name
        for name, arrays in results.items()
        if [x.shape for x in arrays] != [x.shape for x in standard]
        or not all(
            np.abs(x - y).max() <= tolerance * np.abs(y).max()
            for x, y in zip(arrays, standard, strict=True)
        )
    ]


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
