"""Random programs through the C compiler. Run it as `python -m tests.fuzz.compiled`.

Each runs under `jit`, verified after every pass and on poisoned memory, and is compared with the
same program on NumPy's own kernels, where loops and branches are Python's.
"""

import argparse
import contextlib
import functools
import os
import random
import sys
import time
import warnings
from unittest import mock

import numpy as np

import plugrad as pg
from plugrad.backends.numpy import eager
from tests.fuzz.compiled_control import REGIONS, Compiled, InPython
from tests.fuzz.compiled_steps import (
    DTYPES,
    LONG,
    MAX_SIZE,
    MIDDLE,
    ORDERED,
    SHORT,
    Draw,
    steps_for,
)

DAMPED = ["float32", "float64", "complex64", "complex128"]
THREADS = [1, 2, 3, 7, 16]


def start(rng):
    pools = rng.choice([[SHORT], [SHORT, MIDDLE], [SHORT, MIDDLE, MIDDLE, LONG]])
    while True:
        shape = [rng.choice(rng.choice(pools)) for _ in range(rng.choice([1, 2, 2, 2, 3]))]
        if np.prod(shape) <= MAX_SIZE:
            break
    return filled(rng, shape)


def filled(rng, shape):
    numbers, dtype = np.random.default_rng(rng.getrandbits(32)), np.dtype(rng.choice(DTYPES))
    data = numbers.normal(size=shape)
    if dtype.kind == "c":
        data = data + 1j * numbers.normal(size=shape)
    elif dtype.kind in "biu":
        data = data > rng.choice([-3, 0, 3]) if dtype.kind == "b" else (data * 50).astype(int)
    return data.astype(dtype)


class Program:
    """A function of one array, with a gradient too if its steps are smooth."""

    draw = Draw

    def __init__(self, seed):
        rng = random.Random(seed)
        self.seed, self.input = seed, start(rng)
        self.differentiates = self.input.dtype.name.startswith("float") and rng.random() < 0.4
        self.differentiates &= self.input.dtype != np.float16
        self.precision = np.finfo(np.float64).eps

    def chain(self, flow, seed, x, length, depth=2):
        rng, values = random.Random(seed), [x]
        for _ in range(length):
            x = rng.choice(values[-2:])
            steps = [s for s in steps_for(x.dtype) if not (self.differentiates and s in ORDERED)]
            step = rng.choice(steps)
            if depth and rng.random() < 0.12:
                body = functools.partial(self.keeping_shape, flow, rng.random(), depth - 1)
                step = functools.partial(rng.choice(REGIONS), flow, f=body)
            if (
                x.size < MAX_SIZE
                and (result := step(self.draw(rng, x, values))).size < 2 * MAX_SIZE
            ):
                values.append(result if result.ndim else result[None])
                if result.dtype in (np.float32, np.complex64):
                    self.precision = np.finfo(np.float32).eps
        return values[-2:]

    def keeping_shape(self, flow, seed, depth, x):
        """A short chain, whose result is cut or repeated to the shape of `x`."""
        result = self.chain(flow, seed, x, 2, depth)[-1]
        if result.dtype.kind != x.dtype.kind and x.dtype.kind in "biu":
            return x  # rounding would magnify the differences between two runs
        flat = pg.tile(result.flatten(), -(-x.size // result.size))[: x.size]
        result = flat.reshape(x.shape).astype(x.dtype)
        return result / (1 + abs(result) ** 2) if x.dtype.name in DAMPED else result

    def __call__(self, flow, x):
        def forward(x):
            results = self.chain(flow, self.seed, x, 3)
            return sum(pg.sin(pg.real(y)).sum() for y in results), results

        if not self.differentiates:
            return self.chain(flow, self.seed, x, 4)
        gradient, results = pg.grad(forward, has_aux=True)(x)
        return [*results, gradient]

    def compare(self, actual, expected):
        if self.input.dtype in (np.float32, np.complex64):
            self.precision = np.finfo(np.float32).eps
        for ours, theirs in zip(actual, expected, strict=True):
            ours, theirs = ours.numpy(), theirs.numpy()
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if theirs.dtype.kind in "biu":
                np.testing.assert_array_equal(ours, theirs, f"seed {self.seed}")
            else:
                tolerance = 1000 * self.precision * max(1, float(np.abs(theirs).max(initial=0)))
                np.testing.assert_allclose(ours, theirs, 0, tolerance, False, f"seed {self.seed}")


@contextlib.contextmanager
def compiling_for(threads):
    with mock.patch.dict(os.environ, PLUGRAD_NUM_THREADS=str(threads), PLUGRAD_VERIFY="1"):
        yield


def on_numpy_s_kernels():
    return mock.patch.multiple(eager, pays_for=lambda plans: False, pays_alone=lambda plan: False)


def check(seeds, threads):
    """Compile the programs of these seeds in one call, and raise unless each is right."""
    programs = list(map(Program, seeds))
    inputs = [pg.tensor(program.input) for program in programs]
    with on_numpy_s_kernels():
        expected = [program(InPython, x) for program, x in zip(programs, inputs, strict=True)]
    with compiling_for(threads):
        jitted = pg.jit(
            lambda inputs: [p(Compiled, x) for p, x in zip(programs, inputs, strict=True)]
        )
        for _ in range(2):  # the second call meets used memory
            for program, actual, wanted in zip(programs, jitted(inputs), expected, strict=True):
                program.compare(actual, wanted)


def main(check=check, batch=50, description=__doc__):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--batch", type=int, default=batch, help="programs in one compiler call")
    parser.add_argument("--threads", type=int, nargs="+", default=THREADS)
    options = parser.parse_args()
    warnings.simplefilter("error")
    failures, began = 0, time.monotonic()
    firsts = range(options.first, options.first + options.count, options.batch)
    for number, first in enumerate(firsts):
        seeds = range(first, min(first + options.batch, firsts.stop))
        threads = options.threads[number % len(options.threads)]
        try:
            check(seeds, threads)
        except Exception as error:
            failures += 1
            print(f"seeds {first} to {seeds[-1]}, {threads} threads: {error!r:.300}", flush=True)
        if number % 10 == 9 or seeds.stop == firsts.stop:
            done, minutes = seeds.stop - options.first, (time.monotonic() - began) / 60
            print(f"{done} programs, {failures} failed batches, {minutes:.1f} minutes", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
