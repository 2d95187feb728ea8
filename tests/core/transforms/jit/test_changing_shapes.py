"""Whole training steps whose sizes change."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plugrad as pg
from plugrad import optim

WIDTH = 96  # a weight is then large enough to be overwritten


class Training:
    def __init__(self):
        rng = np.random.default_rng(0)
        self.table, self.weight = (
            pg.tensor(rng.normal(size=(WIDTH, WIDTH)) / 10, requires_grad=True) for _ in range(2)
        )
        self.average = pg.zeros((WIDTH, WIDTH))
        groups = [{"params": [self.table]}, {"params": [self.weight], "lr": 0.02}]
        self.optimizer = optim.AdamW(groups, lr=0.01)

    def descend(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def plain(self, tokens):
        return [self.descend(((self.table[tokens] @ self.weight) ** 2).mean())]

    def returning_old_weights(self, tokens):
        old = self.weight.detach().clone()
        return [old, old.T, old[1], *self.plain(tokens), self.weight.detach().clone(), tokens]

    def reading_old_and_new_weights(self, tokens):
        old = self.weight.detach().clone()
        [loss] = self.plain(tokens)
        with pg.no_grad():
            self.average += (self.weight - old.T) * loss
            return [self.weight[tokens], pg.ones(2), loss, loss]

    def with_a_loop(self, tokens):
        old = self.weight.detach().T
        state, _ = pg.scan(
            lambda h, x: (pg.tanh(h @ self.weight + x), None), pg.zeros(WIDTH), self.table[tokens]
        )
        return [self.descend(state.sum()), old]

    def outside_the_native_call(self, tokens):
        old = self.weight.detach().T
        spectrum = pg.fft.rfft(self.table[tokens] @ self.weight)
        return [self.descend(spectrum.real.std()), old]

    def state(self):
        tensors = pg.tree_leaves(self.optimizer.state_dict()["state"])
        return [x.detach().clone() for x in (self.table, self.weight, self.average, *tensors)]


@pytest.mark.parametrize(
    "step",
    [
        Training.plain,
        Training.returning_old_weights,
        Training.reading_old_and_new_weights,
        Training.with_a_loop,
        Training.outside_the_native_call,
    ],
)
@pytest.mark.on_jax("extended")
def test_steps_of_changing_length_agree_with_eager_ones(backend, step):
    eager, compiled = Training(), Training()
    jitted = pg.jit(step.__get__(compiled))
    expected, results = [], []
    for length in (5, 7, 7, 9, 5, 20, 1):
        tokens = pg.arange(length) * 3
        expected += [*step(eager, tokens), eager.weight.grad]
        results += [*jitted(tokens), compiled.weight.grad]
    for ours, wanted in zip(results + compiled.state(), expected + eager.state(), strict=True):
        assert_allclose(ours.numpy(), wanted.numpy(), rtol=1e-7, atol=1e-10)


def test_a_failed_check_after_the_update_commits_nothing():
    training = Training()

    @pg.jit
    def step(tokens, row):
        training.plain(tokens)
        return training.weight.detach()[row]

    for length in (5, 7):
        step(pg.arange(length), pg.tensor(0))
    before = training.state()
    for tokens, row in [(pg.arange(7) + WIDTH, 0), (pg.arange(7), WIDTH)]:
        with pytest.raises(IndexError):
            step(tokens, pg.tensor(row))
    for now, then in zip(training.state(), before, strict=True):
        assert_array_equal(now.numpy(), then.numpy())
