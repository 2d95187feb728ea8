"""Whole jobs in which every step has other sizes, and what a change of size costs in them."""

import statistics
import tempfile
from typing import NamedTuple

import numpy as np

from benchmarks.contest import fresh_worker
from benchmarks.worker import Pretrained

COMPARED_STEPS = 20  # rounding sends longer runs apart
MANY_SIZES = 2000


class Job(NamedTuple):
    workload: str
    steps: int
    draw: object  # from a generator to one step's sizes

    def sizes(self, count=None):
        """All different."""
        rng, found = np.random.default_rng(0), {}
        while len(found) < (count or self.steps):
            found[tuple(map(int, self.draw(rng)))] = None
        return list(found)


def _nodes_and_edges(rng):
    nodes = rng.integers(100, 1000)
    return nodes, rng.integers(2 * nodes, 6 * nodes)


JOBS = {
    "text": Job("minilm_training", 50, lambda rng: (rng.integers(4, 25), rng.integers(12, 97))),
    "graphs": Job("graph_training", 1500, _nodes_and_edges),
}


def run(job, sizes, contender, options, cache):
    """Each step's seconds and loss, and the peak bytes, in a new process."""
    with fresh_worker(contender, options, cache, Pretrained) as worker:
        worker.time_limit *= 8
        worker.ask("build", job.workload, options.odd, {"sizes": sizes})
        times, losses, _ = worker.ask("watched_steps", len(sizes))
        return np.array(times), np.array(losses), worker.ask("peak_bytes")


def _new_and_known(job, options, cache):
    """Each size twice in a row, after two that get the function traced."""
    sizes = job.sizes(min(job.steps, 200))
    times, _, _ = run(job, [x for x in sizes for _ in range(2)], "numpy-jit", options, cache)
    new, known = 1e3 * times.reshape(-1, 2)[2:].T
    return {
        "known size, ms": statistics.median(known),
        "new size, extra ms": statistics.median(new - known),
        "worst extra ms": max(new - known),
    }


def _free_over_fixed(job, options, cache):
    """The first size of a function is compiled for by itself. Two processes take turns."""
    ratios = []
    for size in job.sizes(6):
        others = [tuple(n + 1 for n in size), tuple(n + k for k, n in enumerate(size, 2))]
        with (
            fresh_worker("numpy-jit", options, cache, Pretrained) as free,
            fresh_worker("numpy-jit", options, cache, Pretrained) as fixed,
        ):
            for worker, before in ((free, others), (fixed, [])):
                worker.ask("build", job.workload, options.odd, {"sizes": [*before, size]})
                worker.ask("watched_steps", len(before) + 1)
                worker.ask("hold_arguments")
            turns = [
                [x.ask("median_step", options.seconds) for x in (free, fixed)] for _ in range(4)
            ]
        ratios.append(np.divide(*np.min(turns, axis=0)).item())
    return {"free / fixed": statistics.geometric_mean(ratios), "at worst": max(ratios)}


def changing_sizes(name, options):
    """What jit pays for a new size, and for leaving sizes free."""
    job = JOBS[name]
    if "numpy-jit" in options.contenders:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            sizes = job.sizes(min(job.steps, 200))
            run(job, sizes, "numpy-jit", options, cache)  # fills the cache
            row = _new_and_known(job, options, cache) | _free_over_fixed(job, options, cache)
        yield ("new_sizes", name), row


def many_sizes(name, options):
    """Peak memory, with the largest sizes alone and with 2,000 others too."""
    job = JOBS["graphs"]
    sizes = job.sizes(MANY_SIZES)
    largest = [tuple(np.max(sizes, axis=0).tolist())] * 20
    for contender in ("numpy-jit", "numpy-eager", "torch"):
        if contender in options.contenders:
            runs = {"MB for the largest": largest, "MB after all": [*sizes, *largest]}
            peaks = {x: run(job, own, contender, options, None)[2] / 1e6 for x, own in runs.items()}
            yield (name, contender), peaks
