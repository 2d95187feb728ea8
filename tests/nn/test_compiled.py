"""`Module.compile`, against the same module uncompiled."""

import copy
import pickle

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn


class Counted(nn.Sequential):
    traces = []  # noqa: RUF012

    def forward(self, x):
        pg.while_tracing(self.traces.append, 1)
        return super().forward(x)


@pytest.fixture
def model():
    Counted.traces.clear()
    return Counted(nn.Embedding(9, 4), nn.Linear(4, 2))


@pytest.mark.parametrize(("dynamic", "traces"), [(None, 1), (False, 2)])
def test_it_gives_the_plain_results_and_gradients(model, dynamic, traces):
    plain, calls = copy.deepcopy(model), []
    model.register_forward_hook(lambda *_: calls.append(1))
    model.compile(dynamic=dynamic)
    for length in (3, 3, 5, 7):
        tokens = pg.arange(2 * length).reshape(2, length) % 9
        found, expected = model(tokens), plain(tokens)
        np.testing.assert_allclose(found.detach(), expected.detach(), 1e-5)
        pg.sin(found).sum().backward()
        pg.sin(expected).sum().backward()
    np.testing.assert_allclose(model[0].weight.grad, plain[0].weight.grad, 1e-4, 1e-6)
    assert (len(calls), len(Counted.traces) - 4) == (4, traces)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_uses_its_own_weights(model, duplicate):
    model.compile()
    before, twin = model(pg.arange(2)).tolist(), duplicate(model)
    twin[1].bias.data += 1
    np.testing.assert_allclose(twin(pg.arange(2)).detach(), np.add(before, 1), 1e-5)
    assert model(pg.arange(2)).tolist() == before


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_a_forward_that_reads_values_runs_uncompiled_unless_that_is_forbidden():
    module = Branching()
    module.compile()
    with pytest.warns(UserWarning, match=r"Branching\.forward runs uncompiled"):
        assert [module(pg.tensor(x)).item() for x in (1.0, -2.0)] == [1, 2]
    module.compile(fullgraph=True)
    with pytest.raises(pg.TraceError):
        module(pg.ones(()))
