"""A compiled function packs a weight once, and again after any change to it."""

import gc
import weakref

import numpy as np
import pytest

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn, optim
from plugrad.backends.numpy.compiler.ahead import Ahead


@pytest.fixture
def packings(monkeypatch):
    """A weak reference to each packed copy that has been made."""
    made, pack = [], Ahead.__call__

    def noting(self, weight):
        results = pack(self, weight)
        made.append(weakref.ref(results[0]))
        return results

    monkeypatch.setattr(Ahead, "__call__", noting)
    return made


def trained(layer, x, wrap):
    optimizer = optim.SGD(layer.parameters(), lr=0.01)

    @pg.enable_grad()
    def step():
        optimizer.zero_grad()
        layer(x).mean().backward()
        optimizer.step()

    return wrap(step)


def changes(layer, x):
    weight = layer.weight
    return [
        lambda: weight.mul_(-1.5),
        lambda: weight.__setitem__(3, 1),
        lambda: weight[:, 5].add_(1),
        lambda: weight.data.mul_(0.5),
        lambda: setattr(weight, "data", weight.flip(0)),
        lambda: layer.state_dict()["weight"].mul_(2),
        lambda: layer.load_state_dict({k: v + 0.25 for k, v in layer.state_dict().items()}),
        pg.jit(lambda: weight.__setitem__(pg.tensor([2]), weight[2] + 1)),
        pg.jit(lambda: weight.sub_(0.125)),
        trained(layer, x * 99, pg.jit),
        trained(layer, x * 99, lambda step: step),
    ]


LAYERS = {
    "linear": (lambda: nn.Linear(64, 96), (20, 64), F.linear),
    "winograd": (lambda: nn.Conv2d(64, 64, 3), (1, 64, 14, 14), F.conv2d),
}


@pytest.mark.parametrize("kind", LAYERS)
@pg.no_grad()
def test_every_change_is_seen(kind, packings):
    make, shape, function = LAYERS[kind]
    layer, x = make(), pg.random.normal(size=shape, dtype="float32")
    jitted = pg.jit(layer)
    for change in changes(layer, x):
        for _ in range(3):  # a later call of a compiled change writes in place
            change()
            wanted = function(x.double(), layer.weight.double(), layer.bias.double()).numpy()
            found, count = jitted(x).numpy(), len(packings)
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5 * abs(wanted).max())
            np.testing.assert_array_equal(jitted(x).numpy(), found)
            assert len(packings) == count > 0


@pg.no_grad()
def test_a_copy_is_shared_and_goes_with_the_weights_value(packings):
    layer, x = nn.Linear(64, 96), pg.ones((20, 64), "float32")
    functions = pg.jit(layer), pg.jit(lambda x: layer(x).exp())
    for function in functions * 2:
        function(x)
    [packed] = packings
    assert packed() is not None
    layer.weight += 1
    gc.collect()
    assert packed() is None


@pg.no_grad()
def test_no_copy_is_kept_where_many_rows_share_the_packing(packings):
    pg.jit(nn.Linear(64, 96))(pg.ones((1000, 64), "float32"))
    assert not packings
