"""Backends write a jitted call's results over old ones, but only over those that nothing holds."""

import numpy as np
import pytest

import plugrad as pg

SIZE = 20_000


@pytest.mark.parametrize("keep_every", [1, 2, 3, 5])
def test_kept_results_stay(backend, keep_every):
    state = pg.zeros(SIZE)

    @pg.jit
    def step(index):
        state.add_(1)
        return state * 2, state[index]

    kept, seen = [], []
    for count in range(1, 13):
        doubled, _ = step(pg.tensor(0))
        seen.append((count, np.asarray(state), state.numpy()))
        if count % keep_every == 0:
            kept.append((count, doubled, state.clone(), state.reshape(2, -1)[1].clone()))
        with pytest.raises(IndexError):
            step(pg.tensor(SIZE))
    for count, doubled, *same in kept:
        assert [set(x.tolist()) for x in (doubled, *same)] == [{2 * count}, {count}, {count}]
    assert all((array == count).all() for count, *arrays in seen for array in arrays)
