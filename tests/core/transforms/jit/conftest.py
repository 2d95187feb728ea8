import collections
import functools

import numpy as np
import pytest

import plugrad as pg


class Counted:
    """A jitted function that knows how often it was traced."""

    def __init__(self, function, **options):
        self.traces = 0

        @functools.wraps(function)
        def counted(*args, **kwargs):
            pg.while_tracing(self._count)
            return function(*args, **kwargs)

        self.call = pg.jit(counted, **options)

    def _count(self):
        self.traces += 1

    def __call__(self, *args, **kwargs):
        return self.call(*args, **kwargs)


@pytest.fixture
def counted():
    """Like `pg.jit`, with the number of traces in `.traces`."""
    return Counted


def _frozen(x):
    """What `x` holds now, with the kind of each container and number."""
    if isinstance(x, dict):
        return type(x).__name__, [(key, _frozen(value)) for key, value in x.items()]
    if isinstance(x, list | tuple | collections.deque):
        return type(x).__name__, list(map(_frozen, x))
    if hasattr(x, "tolist"):
        return type(x).__name__, str(x.dtype), getattr(x, "requires_grad", None), _Near(x.tolist())
    return type(x).__name__, x


class _Near:
    def __init__(self, numbers):
        self.numbers = numbers

    def __eq__(self, other):
        is_alike = np.shape(self.numbers) == np.shape(other.numbers)
        return is_alike and np.allclose(self.numbers, other.numbers, rtol=1e-4, atol=1e-5)

    def __repr__(self):
        return repr(self.numbers)


@pytest.fixture
def observe():
    """`observe(program, jit)` lists what the generator `program(jit)` yields, as it was then."""

    def run(program, jit=lambda function: function):
        pg.random.seed(0)
        return list(map(_frozen, program(jit)))

    return run
