"""Differential testing of random programs. Run it as `python -m tests.fuzz.run`.

On numpy, each program's gradient is checked against the tape, forward mode and finite differences.
Its value and gradient are then compared with those of every other way to run it.
"""

import argparse
import itertools

import numpy as np

import plugrad as pg
from tests.fuzz.programs import SHAPE, program

STEPS = [1e-7, 1e-8, 1e-9, 1e-10, 1e-11]
STEEP = 1e6  # below this slope, differences that never settle are a failure


class TooSteep(Exception):
    """Finite differences do not settle, so they cannot judge the program's gradient."""


def check_slope(slope, along, tolerance=1e-5):
    """Compare with central differences of `along` at 0, in ever smaller steps until they settle."""
    previous = np.nan
    for step in STEPS:
        estimate = (along(step) - along(-step)) / (2 * step)
        if np.isclose(estimate, slope, tolerance, tolerance):
            return
        settled = np.isclose(estimate, previous, tolerance, tolerance)
        assert not settled, f"finite differences give {estimate}, not {slope}"
        previous = estimate
    assert abs(slope) > STEEP, f"finite differences give {estimate} at last, not {slope}"
    raise TooSteep(f"the slope is {slope}")


def check(seed, backends=()):
    """Raise unless the program agrees with itself, also on `backends`, eager and under jit."""
    function = program(seed)
    x, direction, weights = np.random.default_rng(seed).uniform(-1, 1, (3, *SHAPE))

    def loss(x):
        return (function(x) * weights).sum()

    def agree(actual, expected, what):
        np.testing.assert_allclose(actual, expected, 1e-8, 1e-8, False, f"{seed}: {what}")

    both = pg.value_and_grad(loss)
    with pg.use_backend("numpy"):
        value, gradient = (result.numpy() for result in both(x))
        slope = (gradient * direction).sum()
        agree(pg.jvp(loss, (x,), (direction,))[1].numpy(), slope, "forward mode")
        leaf = pg.tensor(x, requires_grad=True)
        loss(leaf).backward()
        agree(leaf.grad.numpy(), gradient, "the tape")
    for name, run in itertools.product(backends, (both, pg.jit(both))):
        with pg.use_backend(name):
            for actual, expected in zip(run(x), (value, gradient), strict=True):
                agree(actual.numpy(), expected, name if run is both else f"{name} under jit")
    with pg.use_backend("numpy"):
        check_slope(slope, lambda step: loss(pg.tensor(x + step * direction)).item())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--backends", nargs="+", default=["numpy", "jax"])
    parser.add_argument("--every", type=int, default=50, help="run one program in so many on those")
    options = parser.parse_args()
    failures = too_steep = 0
    for done, seed in enumerate(range(options.first, options.first + options.count), 1):
        try:
            check(seed, () if seed % options.every else options.backends)
        except TooSteep as error:
            too_steep += 1
            print(f"seed {seed} is too steep for finite differences: {error}", flush=True)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
        if done % 500 == 0 or done == options.count:
            print(f"{done} programs, {failures} failures, {too_steep} too steep", flush=True)
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
