"""Timing each job whole, in a new process, beside PyTorch eager."""

import tempfile
import time

from benchmarks.contest import DISAGREES, fresh_worker, straying
from benchmarks.worker import NoResult, peak_bytes

# The contenders besides PyTorch. Each runs twice, first with an empty cache of kernels.
JOBS = {
    "epoch": ("from_torch", "from_torch-eager", "our-backend"),
    "serve": ("from_torch",),
    "decode": ("from_torch",),
    "generate": ("from_torch",),
}
CAPTIONS = {
    "imported": "Seconds for a whole job on a model of transformers, in a new process, from loaded "
    "weights to the last result. Cold is with an empty cache of kernels. our-backend is "
    "torch.compile with plugrad's.",
    "imported_memory": "Peak resident megabytes of those processes.",
}
RATIOS = {
    "imported": {
        f"{x} / torch": (x, ["torch"]) for ours in JOBS["epoch"] for x in (ours, f"{ours} cold")
    },
    "imported_memory": {f"{x} / torch": (x, ["torch"]) for x in JOBS["epoch"]},
}


class WholeJob:
    def __init__(self, contender):
        self.contender = contender

    def run(self, name, settings):
        """Its seconds, its peak bytes and its results. Importing the contender counts."""
        from benchmarks.imported import jobs, libraries

        job, start = getattr(jobs, name)(**settings), time.perf_counter()
        results = job(libraries.LIBRARIES[self.contender]())
        return time.perf_counter() - start, peak_bytes(), results


def whole_job(name, options, **settings):
    times, peaks, results = {}, {}, {}
    for contender in ("torch", *JOBS[name]):
        columns = [contender] if contender == "torch" else [f"{contender} cold", contender]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            for column in columns if contender in options.contenders else ():
                with fresh_worker(contender, options, cache, WholeJob) as worker:
                    worker.time_limit *= 8
                    try:
                        times[column], peak, results[column] = worker.ask("run", name, settings)
                        peaks[contender] = peak / 1e6
                    except NoResult as reason:
                        times[column] = str(reason)
    # Under 1e-5 of the largest token's number, only the same token will do.
    times |= dict.fromkeys(straying(results, 1e-3 if name == "epoch" else 1e-5), DISAGREES)
    yield ("imported", name), times
    yield ("imported_memory", name), peaks
