"""Common eager ops on 8 x 8 float32 values, where the cost is the library's, not the kernel's."""

import math
import timeit

import numpy as np

from benchmarks.contest import DISAGREES

# Both libraries run the same text, with `xp` as their module. Only `z` is ever written to.
STATEMENTS = [
    "x + y",
    "x * 2.0",
    "-x",
    "x > 0",
    "xp.exp(x)",
    "xp.maximum(x, y)",
    "xp.where(mask, x, y)",
    "x @ y",
    "x.sum()",
    "x.mean(0)",
    "x.max()",
    "x[1]",
    "x[:, 2:5]",
    "x[1, 2]",
    "x[rows]",
    "x.T",
    "x.reshape(4, 16)",
    "x.clone()",
    "xp.zeros((8, 8), dtype=xp.float32)",
    "xp.stack([x, y])",
    "xp.concat([x, y])",
    "z += y",
    "z[1, 2] = 1",
    "z[2:4] += 1",
]


def operands(xp):
    """The names that the statements use, with the same values in any library."""
    x, y, z = np.random.default_rng(0).standard_normal((3, 8, 8), np.float32)
    arrays = {"x": x, "y": y, "z": z, "mask": x > y, "rows": np.array([5, 0, 2])}
    return {"xp": xp} | {name: xp.tensor(array) for name, array in arrays.items()}


def result(statement, xp):
    """The statement's value as an array, or what it leaves in `z`."""
    names = operands(xp)
    exec(statement if statement.startswith("z") else f"z = {statement}", names)
    return names["z"].numpy()


def agree(ours, theirs):
    alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return alike and np.allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def race(statement, rounds, calls=1000):
    """Each library's microseconds for the statement: the best of alternating rounds."""
    import torch

    import plugrad as pg

    libraries = {"plugrad": pg, "torch": torch}
    if not agree(result(statement, pg), result(statement, torch)):
        return dict.fromkeys(libraries, DISAGREES)
    timers = {
        name: timeit.Timer(statement, setup="global z", globals=operands(xp))
        for name, xp in libraries.items()
    }
    best = dict.fromkeys(libraries, math.inf)
    for _ in range(rounds):
        for name, timer in timers.items():
            best[name] = min(best[name], 1e6 * timer.timeit(calls) / calls)
    return best
