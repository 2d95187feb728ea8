"""What a sparse Jacobian or Hessian costs, in evaluations of its function."""

import timeit
import tracemalloc

import numpy as np

import plugrad as pg
from benchmarks.contest import row_from

UNKNOWNS = 100_000


def banded(u):
    """Bratu's equation."""
    padded = pg.pad(u, (1, 1))
    return (padded[2:] - 2 * u + padded[:-2]) * (u.size + 1) ** 2 + pg.exp(u)


def collocation(z):
    """A pendulum's defects by the trapezoidal rule, and its start. The final time is free."""
    nodes = z[:-1].reshape(-1, 3)
    state, (angle, speed, torque) = nodes[:, :2], nodes.T
    slope = pg.stack([speed, torque - pg.sin(angle)], axis=1)
    step = z[-1] / (nodes.shape[0] - 1)
    return state[1:] - state[:-1] - step / 2 * (slope[1:] + slope[:-1]), state[0]


def chain(x):
    """Rosenbrock's function."""
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


PROBLEMS = {
    "banded": (banded, pg.sparse.jacobian),
    "collocation": (collocation, pg.sparse.jacobian),
    "Hessian": (chain, pg.sparse.hessian),
}


def seconds(function, x, rounds):
    function(x)
    return min(timeit.repeat(lambda: function(x), number=1, repeat=rounds))


def peak_bytes(function, x):
    tracemalloc.start()
    try:
        function(x)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure(name, unknowns, rounds):
    f, derive = PROBLEMS[name]
    size = unknowns // 3 * 3 + 1
    x, other = (pg.asarray(np.random.default_rng(0).uniform(size=n)) for n in (size, size + 3))
    derivative = derive(f)
    first = timeit.timeit(lambda: derivative(x), number=1)
    jitted = seconds(pg.jit(derivative), x, rounds)
    return {
        "entries": derivative(x).nnz,
        "first call, s": first,
        "its peak, MB": peak_bytes(derivative, other) / 1e6,  # another size is a first call again
        "jitted, ms": jitted * 1e3,
        "over jitted f": jitted / seconds(pg.jit(f), x, rounds),
        "eager over eager f": seconds(derivative, x, rounds) / seconds(f, x, rounds),
    }


def sparse(options):
    """At 100,000 unknowns, the best of repeated calls. The first call is eager, and finds the
    pattern in a new process with an empty cache of kernels."""
    for name in options.workloads:
        yield name, row_from(measure, options, name, UNKNOWNS, 4 * options.rounds)
