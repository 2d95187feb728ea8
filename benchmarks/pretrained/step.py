"""What every contender makes of a workload."""

import itertools


class Batches:
    """A sequence of `make(*size)` for each of `sizes`, made when it is needed, as by a loader."""

    def __init__(self, sizes, make):
        self._sizes, self._make = sizes, make

    def __getitem__(self, position):
        return self._make(*self._sizes[position])


class Step:
    """Each call runs `function` on the next of `batches`, and `read` makes the result an array."""

    def __init__(self, function, batches, read):
        self.function, self.read = function, read
        self.arguments = batches[0]
        self._batches = itertools.chain.from_iterable(itertools.repeat(batches))

    def __call__(self):
        self.arguments = next(self._batches)
        return self.read(self.function(*self.arguments))

    def hold_arguments(self):
        self._batches = itertools.repeat(self.arguments)

    def results(self):
        """Take a step, and give its result as arrays. A layer's step leaves its tensors unread."""
        result = self()
        return (
            [x.detach().float().numpy() for x in result] if isinstance(result, tuple) else [result]
        )
