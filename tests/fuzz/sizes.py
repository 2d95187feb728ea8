"""The compiler's random programs at changing sizes. Run it as `python -m tests.fuzz.sizes`.

A few programs share one jitted function and two sizes. It is called at 0, at 1, and on both sides
of a bucket's edge, in a shuffled order. Each trace with free sizes is then called at the ends of
what it claims to serve. Every result is compared with NumPy's, and one with the compilation for
its own size.
"""

import collections
import functools
import itertools
import math
import random

import numpy as np

import plugrad as pg
from plugrad.engine.sizes.asking import BUCKET
from tests.fuzz import compiled
from tests.fuzz.compiled_control import Compiled, InPython
from tests.fuzz.compiled_steps import LONG, MIDDLE, SHORT, Draw

EDGES = [BUCKET**power for power in range(1, 5)]
SIZES = sorted({*SHORT[1:], *MIDDLE, *LONG[:-1], *EDGES, *(edge - 1 for edge in EDGES)})
MAX_AREA = 12_000
TALLY = collections.Counter()


class AnySizeDraw(Draw):
    """Its arrays follow from formulas, since NumPy would fix a free size."""

    def length(self):
        return self.rng.choice(SHORT + MIDDLE[:6])

    def position(self):
        return self.rng.choice([0, min(1, self.size - 1), self.size // 2, self.size - 1])

    def stops(self):
        return (pg.arange(self.x.shape[0]) + self.rng.randrange(3)) % 3

    def _noise(self, shape):
        steps = pg.arange(math.prod(shape)).reshape(shape) + self.rng.randrange(99)
        return (steps * steps * 7919 % 1009 - 504) / 290

    def constant(self, *shape):
        return (self._noise(shape) / shape[0] ** 0.5).astype(self.x.dtype)

    def indices(self, count=None):
        shape = self.rng.choice([(), (1,), (3,), (17,)]) if count is None else (count,)
        return pg.asarray(self.numbers.integers(2**20, size=shape)) % (2 * self.size) - self.size

    def mask(self):
        return self._noise(self.x.shape[self.axis :]) < 0.4


class Program(compiled.Program):
    draw = AnySizeDraw

    def __init__(self, seed):
        rng = random.Random(seed)
        fixed = rng.choice(SHORT)
        lengths = [lambda n, m: n, lambda n, m: m, lambda n, m: fixed]
        lengths[1] = rng.choice([*[lengths[1]] * 3, lambda n, m: m + 1, lambda n, m: 2 * m])
        self.lengths = rng.sample(lengths, rng.choice([1, 2, 2, 2, 3]))
        self.seed, self.precision = seed, np.finfo(np.float64).eps
        self.input = self.input_at((2, 2))
        self.differentiates = self.input.dtype.name in ("float32", "float64") and rng.random() < 0.4

    def shape_at(self, sizes):
        return [length(*sizes) for length in self.lengths]

    def input_at(self, sizes):
        return compiled.filled(random.Random(self.seed), self.shape_at(sizes))

    def takes_no_elements(self, x):
        """Many do not: they pick an element, or take a mean."""
        try:
            pg.jit(functools.partial(self, Compiled)).graph(x)
            return not any(pg.isnan(y).any() for y in self(InPython, x))
        except (ArithmeticError, IndexError, ValueError, UnboundLocalError):
            return False


class Batch:
    def __init__(self, seeds):
        self.programs = programs = {seed: Program(seed) for seed in seeds}
        self.jitted = pg.jit(lambda xs: {seed: programs[seed](Compiled, xs[seed]) for seed in xs})

    def run(self, sizes):
        """Those programs that make sense at these sizes."""
        inputs, expected = {}, {}
        for seed, program in self.programs.items():
            x = pg.tensor(program.input_at(sizes))
            if 0 not in sizes or program.takes_no_elements(x):
                with compiled.on_numpy_s_kernels():
                    expected[seed], inputs[seed] = program(InPython, x), x
        traces = self.jitted._cache.traces
        results = self.jitted(inputs)
        TALLY["calls with no trace"] += traces == self.jitted._cache.traces
        TALLY["calls"] += 1
        self.compare(results, expected, sizes)
        return results

    def compare(self, results, expected, sizes):
        for seed, wanted in expected.items():
            try:
                self.programs[seed].compare(results[seed], wanted)
            except AssertionError as error:
                raise AssertionError(f"seed {seed} at {sizes}: {error}") from None

    def is_served(self, sizes):
        """Whether a trace with free sizes holds for them."""
        shapes = (program.shape_at(sizes) for program in self.programs.values())
        lengths = tuple(itertools.chain(*shapes))
        entries = itertools.chain(*self.jitted._cache.entries.values())
        traces = [entry.capture.axes for entry in entries if entry.capture.axes]
        return any(len(x.lengths) == len(lengths) and x.values_for(lengths) for x in traces)

    def run_at_the_ends(self, sizes, rng):
        """Within the buckets of `sizes`: the first and the last that are served, and another."""
        ranges = []
        for size in sizes:
            low = max(edge for edge in [2, *EDGES] if edge <= size)
            high = min(edge for edge in [*EDGES, 2 * EDGES[-1]] if edge > size)
            near = [low, low + 1, *range(size - 4, size + 5), *SIZES, high - 2, high - 1]
            ranges.append({n for n in near if low <= n < high})
        pairs = sorted(itertools.product(*ranges), key=math.prod)
        served = [x for x in pairs if math.prod(x) <= 3 * MAX_AREA and self.is_served(x)]
        for other in {*served[:1], *served[-1:], *rng.sample(served, min(1, len(served)))} - {
            sizes
        }:
            self.run(other)

    def forget_fixed_traces(self):
        entries = self.jitted._cache.entries
        for key in [key for key, found in entries.items() if not found[0].capture.axes]:
            del entries[key]


def check(seeds, threads):
    """Raise unless the programs of these seeds are right at every size."""
    rng, batch = random.Random(seeds[0]), Batch(seeds)
    edge = rng.choice(EDGES[:2] * 2 + EDGES)
    other = rng.choice([n for n in SIZES if n * edge <= MAX_AREA])
    sides = [(edge, other), (edge - 1, other)]
    rng.shuffle(sides)
    first, across = sides
    beside = first[0] + (4 if first[0] == edge else -4), other + 2
    later = [across, (0, other), rng.choice([(1, other), (edge, 1)])]
    rng.shuffle(later)
    turn = rng.choice([tuple, lambda sizes: sizes[::-1]])
    with compiled.compiling_for(threads):
        fixed = batch.run(turn(first))
        for sizes in map(turn, [beside, *later]):
            batch.run(sizes)
            if min(sizes) > 1:
                batch.run_at_the_ends(sizes, rng)
        batch.forget_fixed_traces()
        batch.compare(batch.run(turn(first)), fixed, turn(first))


if __name__ == "__main__":
    try:
        compiled.main(check, batch=5, description=__doc__)
    finally:
        print(dict(TALLY))
