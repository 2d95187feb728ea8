import functools

import pytest

import plugrad as pg


class Counted:
    """A jitted function that knows how often it was traced."""

    def __init__(self, function, **options):
        self.traces = 0

        @functools.wraps(function)
        def counted(*args, **kwargs):
            self.traces += 1
            return function(*args, **kwargs)

        self.call = pg.jit(counted, **options)

    def __call__(self, *args, **kwargs):
        return self.call(*args, **kwargs)


@pytest.fixture
def counted():
    """Like `pg.jit`, with the number of traces in `.traces`."""
    return Counted
