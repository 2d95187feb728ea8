"""Whatever users do between the calls of a jitted step, it matches a twin that never uses `jit`."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from numpy.testing import assert_allclose

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn, optim


class Trainer:
    def __init__(self, wrapper):
        self.model = nn.Sequential(
            nn.Linear(3, 4, bias=False),
            nn.BatchNorm1d(4),
            nn.Tanh(),
            nn.Dropout(0.3),
            nn.Linear(4, 2),
        ).to(pg.float64)
        self.optimizer = optim.SGD(self.model.parameters(), lr=0.05, momentum=0.9)
        self.wrapped_step, self.predict = wrapper(self.step), wrapper(self.model)
        self.outputs, self.saved = [], None

    def step(self, x, labels, clear):
        if clear:
            self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(x), labels)
        loss.backward()
        self.optimizer.step()
        return loss

    def tensors(self):
        grads = [p.grad for p in self.model.parameters() if p.grad is not None]
        return [*self.model.state_dict().values(), *grads, *self.outputs]


def batch(size):
    return np.sin(np.arange(size * 3.0) ** 2).reshape(size, 3), np.arange(size) % 2


class Twins(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.seed, self.twins = 0, []
        for wrapper in (pg.jit, lambda f: f):
            pg.random.seed(0)
            self.twins.append(Trainer(wrapper))

    def each(self):
        """Both twins, each of which must draw the same numbers."""
        self.seed += 1
        following = []
        for twin in self.twins:
            pg.random.seed(self.seed)
            yield twin
            following.append(pg.random.uniform().item())
        assert following[0] == following[1]

    @rule(size=st.sampled_from([4, 5]), clear=st.booleans(), eager=st.booleans())
    def train(self, size, clear, eager):
        for twin in self.each():
            twin.outputs.append(twin.wrapped_step(*batch(size), clear))
            if eager:
                twin.step(*batch(size), clear)

    @rule()
    def train_on_a_bad_label(self):
        with pytest.raises(IndexError):
            self.twins[0].wrapped_step(batch(4)[0], np.array([0, 1, 2, 0]), True)

    @rule(backward=st.booleans())
    def predict(self, backward):
        for twin in self.each():
            with pg.set_grad_enabled(backward):
                twin.outputs.append(twin.predict(batch(4)[0]))
            if backward:
                twin.outputs[-1].sum().backward()

    @rule(index=st.sampled_from([1, 3]), training=st.booleans())
    def set_mode(self, index, training):
        for twin in self.each():
            twin.model[index].train(training)

    @rule(flag=st.booleans())
    def freeze(self, flag):
        for twin in self.each():
            twin.model[0].requires_grad_(flag)

    @rule(layer=st.sampled_from([nn.Tanh, nn.Sigmoid, lambda: nn.Linear(4, 4).to(pg.float64)]))
    def replace_a_layer(self, layer):
        for twin in self.each():
            twin.model[2], twin.saved = layer(), None

    @rule(lr=st.sampled_from([0.01, 0.1]), p=st.sampled_from([0.0, 0.3]))
    def set_hyperparameters(self, lr, p):
        for twin in self.each():
            twin.optimizer.param_groups[0]["lr"], twin.model[3].p = lr, p

    @rule()
    def save_or_restore(self):
        for twin in self.each():
            if twin.saved is None:
                twin.saved = copy.deepcopy((twin.model.state_dict(), twin.optimizer.state_dict()))
            else:
                twin.model.load_state_dict(twin.saved[0])
                twin.optimizer.load_state_dict(twin.saved[1])

    @invariant()
    def agree(self):
        for got, expected in zip(*(twin.tensors() for twin in self.twins), strict=True):
            assert_allclose(got.numpy(), expected.numpy(), rtol=1e-7, atol=1e-10)


@pytest.mark.filterwarnings("ignore:jit.*has been traced")
@pytest.mark.parametrize("examples", [10, pytest.param(300, marks=pytest.mark.slow)])
def test_a_jitted_trainer_matches_its_eager_twin(examples):
    options = settings(
        max_examples=examples,
        stateful_step_count=25,
        deadline=None,
        derandomize=True,
        database=None,
    )
    with pg.use_backend("numpy"):
        run_state_machine_as_test(Twins, settings=options)


def test_eight_threads_on_two_backends_match_serial_runs(backend, native):
    def train(index):
        with pg.use_backend([backend, "numpy"][index % 2]):
            w = pg.tensor([1.0, float(index)], requires_grad=True)
            optimizer = optim.SGD([w], lr=0.1)

            def step():
                optimizer.zero_grad()
                (pg.grad(lambda x: pg.sin(x * w).sum())(1.0) ** 2).backward()
                optimizer.step()

            run = pg.jit(step) if index < 4 else step
            for _ in range(20):
                run()
            return w.tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(train, range(8))) == list(map(train, range(8)))
