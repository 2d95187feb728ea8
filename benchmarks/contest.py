"""Putting the same questions to several workers."""

import contextlib
import math
import tempfile
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.worker import Made, NoResult, Training, Worker

DISAGREES = "result disagrees"


class Section(NamedTuple):
    """`run(options)` yields rows, for those of `workloads` that `options.workloads` has."""

    run: Callable
    workloads: Collection[str] = ()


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


def all_at_once(workers, row, prepare):
    """As `ask_each`, for `prepare(name)`. Only for what is not timed, such as loading."""
    answers = {}
    with ThreadPoolExecutor() as pool:
        for name, job in {name: pool.submit(prepare, name) for name in workers}.items():
            try:
                answers[name] = job.result()
            except NoResult as reason:
                row[name] = str(reason)
                del workers[name]
    return answers


def take_turns(workers, row, rounds, seconds):
    """Enter each one's best median in `row`, in milliseconds."""
    for _ in range(rounds):
        for name, time_ in ask_each(workers, row, "median_step", seconds).items():
            row[name] = min(row.get(name, math.inf), 1e3 * time_)


def race(make, contenders, options, agree, calls=1, time_first=False):
    """A row of milliseconds. In a process of each contender's own, with empty caches,
    `make(contender)` returns a step and a dict of other figures for the row.

    The results of the first `calls` must `agree` with those of the first contender.
    """
    row, figures = {}, {}
    with contextlib.ExitStack() as stack:
        workers = {x: stack.enter_context(fresh_worker(x, options, kind=Made)) for x in contenders}
        for name, own in ask_each(workers, row, "build", make).items():
            figures |= {f"{name} {title}": x for title, x in own.items()}
        if time_first:
            figures |= {
                f"{name} first": x for name, x in ask_each(workers, row, "one_step").items()
            }
        results = ask_each(workers, row, "results", calls)
        for name, own in results.items():
            if not agree(own, next(iter(results.values()))):
                row[name] = DISAGREES
                del workers[name]
        take_turns(workers, row, options.rounds, options.seconds)
    return row | figures


def row_from(function, options, *arguments):
    """The row that `function` returns in a new process, with an empty cache of kernels."""
    with fresh_worker("plugrad", options, kind=Made) as worker:
        try:
            return worker.ask("call", function, *arguments)
        except NoResult as reason:
            return {"plugrad": str(reason)}
