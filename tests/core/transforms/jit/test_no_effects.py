"""A call that raises, or that only looks, leaves every kind of state as it was."""

import numpy as np
import pytest

import plugrad as pg


class Busy:
    def __init__(self):
        self.steps, self.log, self.h, self.total = 0, [], pg.zeros(()), pg.zeros(())
        self.array, self.out = np.zeros(2), {}

    def step(self, array, out, index, fails=False):
        self.steps += 1
        self.log.append(self.h)
        self.h = out["h"] = self.h + 1
        self.total += 1
        array[0] += 1
        if fails:
            raise KeyError("on purpose")
        return pg.ones(3)[index]

    def state(self):
        numbers = self.h, self.total, self.array[0], self.out.get("h", 0)
        return {self.steps, len(self.log), *map(float, numbers)}


@pytest.mark.parametrize("calls", range(5))
def test_a_call_that_raises_or_only_looks_changes_nothing(calls):
    busy = Busy()
    step, arguments = pg.jit(busy.step), (busy.array, busy.out)
    for _ in range(calls):
        step(*arguments, pg.tensor(0))
    with pytest.raises(IndexError):
        step(*arguments, pg.tensor(3))
    assert busy.state() == {calls}
    with pytest.raises(KeyError):
        step(*arguments, pg.tensor(0), fails=True)
    assert busy.state() == {calls}
    for look in (step.graph, step.explain):
        look(*arguments, pg.tensor(0))
        assert busy.state() == {calls}
    step(*arguments, pg.tensor(0))
    assert busy.state() == {calls + 1}
