import functools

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
