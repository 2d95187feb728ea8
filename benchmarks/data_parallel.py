"""One rank of a data-parallel gpt run, with a whole batch of its own. Prints tokens per second."""

import statistics
import sys
import timeit

import plugrad as pg
from benchmarks import libraries
from benchmarks.workloads import gpt
from plugrad.optim import distributed


def median_seconds(action):
    return statistics.median(timeit.repeat(action, number=1, repeat=20))


def main():
    problem = gpt(odd="--odd" in sys.argv)
    step, batch = libraries.load("numpy-jit").training_step(problem, distributed.DataParallel)
    gradient = pg.zeros(sum(x.size for x in problem.parameters.values()), pg.float32)
    whole = median_seconds(lambda: step(*batch).item())
    exchange = median_seconds(lambda: distributed.all_reduce(gradient))
    if distributed.rank() == 0:
        print(distributed.world_size() * batch[0].size / whole)
        print(
            f"world of {distributed.world_size()}: {1e3 * whole:.1f} ms per step; exchanging "
            f"{4e-6 * gradient.size:.2f} MB of gradients takes {1e3 * exchange:.2f} ms",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
