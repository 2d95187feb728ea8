"""Timing each job whole, in a new process, beside PyTorch eager."""

import tempfile
import time

import numpy as np

from benchmarks.contest import DISAGREES, fresh_worker, straying
from benchmarks.pretrained import jobs as changing
from benchmarks.worker import NoResult, peak_bytes

# For each job: our contenders, and the row that each of them fills.
JOBS = {
    "epoch": {
        "from_torch": "epoch",
        "from_torch-eager": "epoch, eager",
        "our-backend": "epoch, torch.compile",
    },
    "serve": {"from_torch": "serve"},
    "decode": {"from_torch": "decode"},
    "generate": {"from_torch": "generate"},
    "text": {"numpy-jit": "text", "numpy-eager": "text, eager"},
    "graphs": {"numpy-jit": "graphs", "numpy-eager": "graphs, eager"},
}


class Imported:
    """What a worker can be asked about a job on one of transformers' models."""

    def __init__(self, contender):
        self.contender = contender

    def run(self, name, settings):
        """Importing the contender counts."""
        from benchmarks.imported import jobs, libraries

        job, start = getattr(jobs, name)(**settings), time.perf_counter()
        results = job(libraries.LIBRARIES[self.contender]())
        return time.perf_counter() - start, results, peak_bytes()


def _run(name, contender, options, cache, settings):
    """The job's seconds, its results and its peak bytes."""
    if name in changing.JOBS:
        job = changing.JOBS[name]
        times, losses, peak = changing.run(job, job.sizes(**settings), contender, options, cache)
        return times.sum().item(), losses[: changing.COMPARED_STEPS], peak
    with fresh_worker(contender, options, cache, Imported) as worker:
        worker.time_limit *= 8
        return worker.ask("run", name, settings)


def agrees(name, results, standard):
    if name in changing.JOBS:
        return np.allclose(results, standard, rtol=2e-3)
    # Under 1e-5 of the largest token's number, only the same token will do.
    return not straying({"torch": standard, "ours": results}, 1e-3 if name == "epoch" else 1e-5)


def whole_job(name, options, **settings):
    """A row for each of our contenders. The first to finish is the standard for the results."""
    standard = None

    def cells(contender, columns):
        nonlocal standard
        row = {}
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            for column in columns:
                try:
                    seconds, results, peak = _run(name, contender, options, cache, settings)
                except NoResult as reason:
                    return row | {column: str(reason)}
                standard = results if standard is None else standard
                row[column] = seconds if agrees(name, results, standard) else DISAGREES
        return row | {f"{column} MB": peak / 1e6}

    theirs = cells("torch", ["torch"]) if "torch" in options.contenders else {}
    for contender, title in JOBS[name].items():
        if contender in options.contenders:
            yield title, theirs | cells(contender, ["empty cache", "plugrad"])


def jobs(options):
    """Seconds for a whole job in a new process, from loaded weights to the last result, and the
    process's peak resident megabytes. plugrad runs twice: with an empty cache of kernels, and then
    with the cache that this left. It is under jit unless the row says eager, or torch.compile,
    which has plugrad as its backend."""
    for name in options.workloads:
        yield from whole_job(name, options)
