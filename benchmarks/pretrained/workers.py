"""The processes in which the contenders run published models."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from benchmarks.contest import fresh_worker
from benchmarks.pretrained import hub
from benchmarks.worker import NoResult, Pretrained


@contextlib.contextmanager
def worker_for(contender, options):
    # torch.compile takes minutes over a language model, so it gets them, and keeps what it made.
    cache = str(hub.cache_folder("inductor")) if contender == "torch.compile" else None
    with fresh_worker(contender, options, cache, Pretrained) as worker:
        worker.time_limit *= 8
        yield worker


def first_results(workers, row, workload, odd, count, sizes=None):
    """The results of everyone's first steps. Nothing is timed yet, so all compile at once."""

    def prepare(name):
        workers[name].ask("build", workload, odd, sizes[name] if sizes else {})
        return workers[name].ask("results", count)

    results = {}
    with ThreadPoolExecutor() as pool:
        for name, job in {name: pool.submit(prepare, name) for name in workers}.items():
            try:
                results[name] = job.result()
            except NoResult as reason:
                row[name] = str(reason)
                del workers[name]
    return results
