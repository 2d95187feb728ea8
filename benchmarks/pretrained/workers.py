"""The processes in which the contenders run published models."""

import contextlib

from benchmarks.contest import all_at_once, fresh_worker
from benchmarks.pretrained import hub
from benchmarks.worker import Pretrained


def lasting_cache(contender):
    """Where compiling is not timed, torch.compile keeps what it took minutes to make."""
    return str(hub.cache_folder("inductor")) if contender == "torch.compile" else None


@contextlib.contextmanager
def worker_for(contender, options):
    with fresh_worker(contender, options, lasting_cache(contender), Pretrained) as worker:
        worker.time_limit *= 8
        yield worker


def first_results(workers, row, workload, odd, count, sizes=None):
    """The results of everyone's first steps."""

    def prepare(name):
        workers[name].ask("build", workload, odd, sizes[name] if sizes else {})
        return workers[name].ask("results", count)

    return all_at_once(workers, row, prepare)
