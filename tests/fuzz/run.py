"""Differential testing of random programs. Run it as `python -m tests.fuzz.run`.

On numpy, each program's gradient is checked against the tape, forward mode and finite differences.
Its value and gradient are then compared with those of every other way to run it.
"""

import argparse
import itertools

import numpy as np

import plugrad as pg
from tests.fuzz.programs import SHAPE, program


def check(seed, backends=()):
    """Raise unless the program agrees with itself, also on `backends`, eager and under jit."""
    function = program(seed)
    x, direction, weights = np.random.default_rng(seed).uniform(-1, 1, (3, *SHAPE))

    def loss(x):
        return (function(x) * weights).sum()

    def agree(actual, expected, what, tolerance=1e-8):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, False, f"{seed}: {what}")

    both = pg.value_and_grad(loss)
    with pg.use_backend("numpy"):
        value, gradient = (result.numpy() for result in both(x))
        slope = (gradient * direction).sum()
        agree(pg.jvp(loss, (x,), (direction,))[1].numpy(), slope, "forward mode")
        leaf = pg.tensor(x, requires_grad=True)
        loss(leaf).backward()
        agree(leaf.grad.numpy(), gradient, "the tape")
        ahead, behind = (loss(pg.tensor(x + h * direction)).item() for h in (1e-7, -1e-7))
        agree((ahead - behind) / 2e-7, slope, "finite differences", 1e-5)
    for name, run in itertools.product(backends, (both, pg.jit(both))):
        with pg.use_backend(name):
            for actual, expected in zip(run(x), (value, gradient), strict=True):
                agree(actual.numpy(), expected, name if run is both else f"{name} under jit")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--backends", nargs="+", default=["numpy", "jax"])
    parser.add_argument("--every", type=int, default=50, help="run one program in so many on those")
    options = parser.parse_args()
    failures = 0
    for done, seed in enumerate(range(options.first, options.first + options.count), 1):
        try:
            check(seed, () if seed % options.every else options.backends)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
        if done % 500 == 0 or done == options.count:
            print(f"{done} programs, {failures} failures", flush=True)
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
