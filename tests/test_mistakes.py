"""Habits from PyTorch and JAX that do not carry over. Each error must say what to do instead."""

import copy
import math
import re

import numpy as np
import pytest

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn, optim

X, W = np.ones((2, 3)), np.ones(3)


def leaf():
    return pg.tensor(W, requires_grad=True)


def ones(*shape):
    return pg.ones(shape)


MISTAKES = {
    "backward on a vector": (lambda: (leaf() * 2).backward(), ".sum()"),
    "no requires_grad": (lambda: ones(3).sum().backward(), "requires_grad=True"),
    "integer leaf": (lambda: pg.tensor([1, 2], requires_grad=True), "Write 1.0 for 1"),
    "update outside no_grad": (lambda: leaf().__isub__(1), "pg.no_grad()"),
    "tracked tensor to NumPy": (lambda: np.asarray(leaf()), "x.detach().numpy()"),
    "half-spread shape": (lambda: pg.zeros((2, 3), 4), "zeros((2, 3))"),
    "shape or data": (lambda: pg.LongTensor(ones(2, 3).shape), "LongTensor(*shape)"),
    "at": (lambda: ones(3).at[0].set(1), "y[i] = v"),
    "random keys": (lambda: pg.random.PRNGKey(0), "pg.random.seed(0)"),
    "grad at an integer": (lambda: pg.grad(pg.sin)(3), "Write 3.0 for 3"),
    "grad of a vector": (lambda: pg.grad(pg.sin)(W), "jacrev"),
    "grad of a pair": (lambda: pg.grad(lambda x: (x, x))(3.0), "has_aux=True"),
    "grad of a result": (lambda: pg.grad(leaf().sum(), leaf()), "pg.autograd.grad"),
    "grad by a module": (lambda: pg.grad(id)(nn.Linear(2, 2)), "nn.functional_call"),
    "math inside grad": (lambda: pg.grad(math.sin)(3.0), "rather than `math`"),
    "jvp without tuples": (lambda: pg.jvp(pg.sin, 1.0, 1.0), "jvp(f, (x,), (v,))"),
    "if under jit": (lambda: pg.jit(lambda x: x if x > 0 else -x)(1.0), "pg.cond"),
    "mask under jit": (lambda: pg.jit(lambda x: x[x > 0])(W), "pg.where"),
    "vmap over a number": (lambda: pg.vmap(pg.add)(W, 2.0), "None in in_axes"),
    "dropout under vmap": (lambda: pg.vmap(F.dropout)(X), "randomness='different'"),
    "cond of values": (lambda: pg.cond(True, W, W), "use where"),
    "layer class in Sequential": (lambda: nn.Sequential(nn.ReLU), "write ReLU()"),
    "list in Sequential": (lambda: nn.Sequential([nn.ReLU()]), "Sequential(*layers)"),
    "layer class as a function": (lambda: nn.ReLU(ones(3)), "ReLU()(x)"),
    "float labels": (lambda: F.cross_entropy(ones(2, 3), ones(2)), ".long()"),
    "float tokens": (lambda: nn.Embedding(3, 2)(ones(2)), ".long()"),
    "broadcast target": (lambda: F.mse_loss(ones(3, 1), ones(3)), "reshape"),
    "logits as probabilities": (lambda: F.binary_cross_entropy(ones(3) * 2, W), "with_logits"),
    "batch of one": (lambda: nn.BatchNorm1d(3)(ones(1, 3)), ".eval()"),
    "optimizing a module": (lambda: optim.SGD(nn.Linear(2, 2), 0.1), "model.parameters()"),
    "optimizing a result": (lambda: optim.SGD([leaf() * 2], 0.1), "detach().requires_grad_()"),
    "L-BFGS without a closure": (lambda: optim.LBFGS([leaf()]).step(), "step(closure)"),
    "loading a path": (lambda: nn.Linear(2, 2).load_state_dict("run.pt"), "pg.load(path)"),
}


@pytest.mark.parametrize(("mistake", "advice"), MISTAKES.values(), ids=MISTAKES)
def test_the_error_says_what_to_do(mistake, advice):
    with pytest.raises(Exception, match=re.escape(advice)):
        mistake()


def test_writes_that_can_be_seen_are_allowed(maybe_jit):
    layer, kept = nn.Linear(3, 2), [pg.ones(3)]

    def write():
        layer(pg.tensor(X)).sum().backward()
        layer.weight.grad.mul_(2).add_(1)
        layer.bias.data.fill_(1).mul_(3)
        nn.init.ones_(tensor=layer.weight)
        kept[0].zero_()
        local = nn.init.ones_(pg.zeros(3))
        local.add_(1)
        return (local * 2).add_(1)

    results = [maybe_jit(write)(), layer.weight.grad, layer.bias, layer.weight, kept[0]]
    assert [set(x.ravel().tolist()) for x in results] == [{5}, {5}, {3}, {1}, {0}]


def test_writing_to_kept_data_does_not_undo_later_changes():
    w = nn.Parameter(pg.ones(2))
    data = w.data
    w.data *= 5
    data += 1
    w.data *= 2
    data[0] = 0
    assert w.tolist() == [0, 12]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_the_copy_module_keeps_gradients(duplicate, maybe_jit):
    def cube(x):
        return (duplicate(x * x) * x).sum()

    x = leaf()
    maybe_jit(cube)(x).backward()
    assert x.grad.tolist() == maybe_jit(pg.grad(cube))(W).tolist() == [3, 3, 3]
    assert maybe_jit(pg.grad(lambda x: duplicate(x) * x))(3.0).item() == 6
    assert pg.grad(maybe_jit(lambda x: duplicate(x) * x))(3.0).item() == 6
    assert duplicate(x).is_leaf
    assert duplicate(x).grad.tolist() == [3, 3, 3]
