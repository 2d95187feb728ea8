"""What a new shape does not trace or compile again, and that its results are still right."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plugrad as pg
from plugrad import optim
from plugrad.backends.numpy.backend import NumpyBackend
from plugrad.transforms.jit import endings

WIDTH = 96  # a weight is then large enough to be overwritten


@pytest.fixture(autouse=True)
def _every_ending_is_large(monkeypatch):
    monkeypatch.setattr(endings, "MIN_EQUATIONS", 1)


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
    for length in (5, 7, 7, 9, 5, 7):
        tokens = pg.arange(length) * 3
        expected += [*step(eager, tokens), eager.weight.grad]
        results += [*jitted(tokens), compiled.weight.grad]
    for ours, wanted in zip(results + compiled.state(), expected + eager.state(), strict=True):
        assert_allclose(ours.numpy(), wanted.numpy(), rtol=1e-7, atol=1e-10)


def test_the_optimizer_is_compiled_for_the_first_two_shapes_only(monkeypatch):
    updates, original = [], NumpyBackend.compile_in_place

    def compile_in_place(self, graph, candidates):
        updates.append(len(candidates))
        return original(self, graph, candidates)

    monkeypatch.setattr(NumpyBackend, "compile_in_place", compile_in_place)
    step = pg.jit(Training().plain)
    for length in (5, 7, 9, 11):
        step(pg.arange(length))
    assert updates == [6, 0, 6, 0, 0]


def test_a_failed_check_in_the_ending_commits_nothing():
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


def test_a_function_is_traced_once_for_each_kind_of_arguments():
    seen = []

    @pg.extend.traced_once
    def scaled(tree, by):
        seen.append(by)
        return {"same": tree[0], "scaled": tree[1] * by}

    def run(by, size=2):
        result = pg.jit(lambda x: scaled([x, x + 1], by=by))(pg.arange(size))
        return result["same"].tolist(), result["scaled"].tolist(), result["scaled"].dtype

    assert run(2) == run(2) == ([0, 1], [2, 4], pg.int64)
    assert run(2.0) == ([0, 1], [2, 4], pg.float64)
    assert run(2, size=1) == ([0], [2], pg.int64)
    assert list(map(repr, seen)) == ["2", "2.0", "2"]


def test_a_function_traced_once_takes_arrays():
    shifted, offsets = pg.extend.traced_once(lambda x, by: x + by), np.arange(2)
    assert pg.jit(lambda x: shifted(x, offsets))(1.0).tolist() == [1, 2]


def test_transforms_see_through_a_function_traced_once():
    cubed = pg.extend.traced_once(lambda x: x**3)
    curvature = pg.jit(pg.vmap(pg.grad(pg.grad(cubed))))
    assert curvature(pg.tensor([1.0, 2.0])).tolist() == [6, 12]


def test_a_function_traced_once_cannot_close_over_a_tensor():
    gain = pg.ones(())
    with pytest.raises(pg.TraceError, match="not among its operands"):
        pg.jit(pg.extend.traced_once(lambda x: x * gain))(1.0)
