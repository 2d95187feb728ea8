"""One rank of a data-parallel gpt run, with a core and a whole batch of its own.

`python -m benchmarks.data_parallel ROUNDS [--odd]` prints median milliseconds as JSON.
"""

import functools
import json
import os
import statistics
import sys
import timeit

import plugrad as pg
from benchmarks import libraries
from benchmarks.workloads import gpt
from plugrad.optim import distributed


def take_a_core():
    """Each of two hosts on one machine believes that it has all the cores."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[distributed.rank() * len(cores) // 2]])


def compiled_step(problem, overlap):
    share = functools.partial(distributed.DataParallel, overlap=overlap)
    step, batch = libraries.load("numpy-jit").training_step(problem, share)
    for _ in range(3):  # the first step also makes the optimizer's state
        step(*batch)
    return lambda: step(*batch).item()


def main():
    take_a_core()
    problem = gpt(odd="--odd" in sys.argv)
    actions = {"without overlap": compiled_step(problem, overlap=False)}
    if distributed.world_size() > 1:
        gradient = pg.zeros(sum(x.size for x in problem.parameters.values()), pg.float32)
        actions["with overlap"] = compiled_step(problem, overlap=True)
        actions["bare exchange"] = lambda: distributed.all_reduce(gradient)
    times = {name: [] for name in actions}
    for _ in range(int(sys.argv[1])):
        for name, action in actions.items():
            times[name] += timeit.repeat(action, number=1, repeat=5)
    if distributed.rank() == 0:
        print(json.dumps({name: 1e3 * statistics.median(x) for name, x in times.items()}))


if __name__ == "__main__":
    main()
