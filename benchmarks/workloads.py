"""The models, written once against the few operations that every library in `libraries/` offers.

Weights have PyTorch's layouts. Each workload has round sizes and a second set of odd ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass
class Problem:
    """Initial values, one batch, and `loss(library, parameters, state, *batch)`."""

    loss: Callable[..., Any]
    parameters: Arrays
    batch: tuple[np.ndarray, ...] = ()
    state: Arrays = field(default_factory=dict)


class Draw:
    """The same float32 numbers in every process."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def normal(self, *shape, scale=1.0):
        return self.rng.standard_normal(shape, np.float32) * np.float32(scale)

    def labels(self, classes, *shape):
        return self.rng.integers(classes, size=shape)

    def layer(self, name, outputs, *inputs):
        weight = self.normal(outputs, *inputs, scale=np.prod(inputs) ** -0.5)
        return {f"{name}.weight": weight, f"{name}.bias": self.normal(outputs, scale=0.01)}

    def layers(self, sizes):
        layers = [self.layer(i, wide, narrow) for i, (narrow, wide) in enumerate(pairwise(sizes))]
        return {name: value for layer in layers for name, value in layer.items()}


def norm(name, width):
    return {
        f"{name}.weight": np.ones(width, np.float32),
        f"{name}.bias": np.zeros(width, np.float32),
    }


def pair(p, name):
    return p[f"{name}.weight"], p[f"{name}.bias"]


def perceptron(lib, p, x, activation):
    last = len(p) // 2 - 1
    for i in range(last):
        x = activation(lib.linear(x, *pair(p, i)))
    return lib.linear(x, *pair(p, last))


def chain(odd):
    """A long sequence of tiny operations: all overhead."""
    length, size = (87, 11) if odd else (100, 8)

    def loss(lib, p, state):
        x = p["x"]
        for _ in range(length):
            x = lib.xp.sin(x) * 0.9 + x * 0.1
        return x.sum()

    return Problem(loss, {"x": Draw().normal(size)})


def tiny(odd):
    """A very small tanh network, fitted by least squares."""
    draw, (batch, *sizes) = Draw(), (29, 3, 19, 13, 1) if odd else (32, 2, 16, 16, 1)

    def loss(lib, p, state, x, y):
        return lib.mse_loss(perceptron(lib, p, x, lib.xp.tanh), y)

    return Problem(loss, draw.layers(sizes), (draw.normal(batch, sizes[0]), draw.normal(batch, 1)))


def mlp(odd):
    """A ReLU classifier."""
    draw, (batch, *sizes) = Draw(), (117, 701, 273, 113, 11) if odd else (128, 784, 256, 128, 10)

    def loss(lib, p, state, x, y):
        return lib.cross_entropy(perceptron(lib, p, x, lib.relu), y)

    data = draw.normal(batch, sizes[0]), draw.labels(sizes[-1], batch)
    return Problem(loss, draw.layers(sizes), data)


def cnn(odd):
    """Two rounds of convolution, ReLU and pooling, then a linear layer."""
    draw = Draw()
    batch, colours, side, first, second = (53, 3, 31, 13, 27) if odd else (64, 1, 28, 16, 32)
    parameters = draw.layer("first", first, colours, 3, 3)
    parameters |= draw.layer("second", second, first, 3, 3)
    parameters |= draw.layer("head", 10, second * (side // 4) ** 2)

    def loss(lib, p, state, x, y):
        for name in ("first", "second"):
            x = lib.max_pool2d(lib.relu(lib.conv2d(x, *pair(p, name), padding=1)), 2)
        return lib.cross_entropy(lib.linear(lib.flatten(x), *pair(p, "head")), y)

    data = draw.normal(batch, colours, side, side), draw.labels(10, batch)
    return Problem(loss, parameters, data)


def gpt(odd, batch=None):
    """Four pre-norm transformer blocks with a tied head."""
    draw = Draw()
    usual_batch, length, width, heads, words = (
        (13, 71, 132, 3, 101) if odd else (16, 64, 128, 4, 96)
    )
    batch = batch or usual_batch
    parameters = norm("norm", width) | {
        "words": draw.normal(words, width, scale=0.02),
        "places": draw.normal(length, width, scale=0.02),
    }
    for i in range(4):
        parameters |= norm(f"{i}.norm1", width) | norm(f"{i}.norm2", width)
        parameters |= draw.layer(f"{i}.qkv", 3 * width, width)
        parameters |= draw.layer(f"{i}.mix", width, width)
        parameters |= draw.layer(f"{i}.up", 4 * width, width)
        parameters |= draw.layer(f"{i}.down", width, 4 * width)

    def loss(lib, p, state, tokens, targets):
        x = lib.embedding(tokens, p["words"]) + p["places"]
        for i in range(4):
            qkv = lib.linear(lib.layer_norm(x, *pair(p, f"{i}.norm1")), *pair(p, f"{i}.qkv"))
            q, k, v = (t.reshape(batch, length, heads, -1).swapaxes(1, 2) for t in lib.thirds(qkv))
            attended = lib.causal_attention(q, k, v).swapaxes(1, 2).reshape(batch, length, width)
            x = x + lib.linear(attended, *pair(p, f"{i}.mix"))
            hidden = lib.linear(lib.layer_norm(x, *pair(p, f"{i}.norm2")), *pair(p, f"{i}.up"))
            x = x + lib.linear(lib.gelu(hidden), *pair(p, f"{i}.down"))
        logits = lib.layer_norm(x, *pair(p, "norm")) @ p["words"].T
        return lib.cross_entropy(logits.reshape(-1, words), targets.reshape(-1))

    data = draw.labels(words, batch, length), draw.labels(words, batch, length)
    return Problem(loss, parameters, data)


def pinn(odd):
    """The residual of u'' = -sin x: three nested reverse passes."""
    points, *sizes = (937, 1, 71, 59, 67, 1) if odd else (1024, 1, 64, 64, 64, 1)

    def loss(lib, p, state, x):
        curvature = lib.second_derivative(lambda x: perceptron(lib, p, x, lib.xp.tanh), x)
        return ((curvature + lib.xp.sin(x)) ** 2).mean()

    grid = np.linspace(-np.pi, np.pi, points, dtype=np.float32)[:, None]
    return Problem(loss, Draw().layers(sizes), (grid,))


def pointwise(odd):
    """One elementwise formula on large arrays: all memory traffic and transcendentals."""
    draw, size = Draw(), 1_777_771 if odd else 2_000_000

    def loss(lib, p, state):
        xp, x, y = lib.xp, p["x"], p["y"]
        return (xp.tanh(x * y) * xp.exp(-x * x) + xp.log1p(y * y) * x).mean()

    return Problem(loss, {"x": draw.normal(size), "y": draw.normal(size)})


def lstm(odd):
    """A sequence classifier on the last state of one LSTM layer."""
    draw, (batch, length, inputs, width) = Draw(), (29, 37, 53, 117) if odd else (32, 32, 64, 128)
    parameters = draw.layer("head", 10, width)
    for name, fan_in in (("ih", inputs), ("hh", width)):
        weight, bias = draw.layer(name, 4 * width, fan_in).values()
        parameters |= {f"lstm.weight_{name}_l0": weight, f"lstm.bias_{name}_l0": bias}

    def loss(lib, p, state, x, y):
        return lib.cross_entropy(lib.linear(lib.last_lstm_state(x, p), *pair(p, "head")), y)

    return Problem(loss, parameters, (draw.normal(batch, length, inputs), draw.labels(10, batch)))


def dropout_bn(odd):
    """A classifier with batch norm and dropout: buffers and a generator change on each step."""
    draw, (batch, *sizes) = Draw(), (231, 701, 273, 113, 11) if odd else (256, 784, 256, 128, 10)
    parameters, running = draw.layers(sizes), {}
    for i, width in enumerate(sizes[1:-1]):
        parameters |= norm(f"{i}.norm", width)
        running[f"{i}.mean"] = np.zeros(width, np.float32)
        running[f"{i}.var"] = np.ones(width, np.float32)

    def loss(lib, p, state, x, y):
        for i in range(2):
            x = lib.batch_norm(lib.linear(x, *pair(p, i)), *pair(p, f"{i}.norm"), state, i)
            x = lib.dropout(lib.relu(x), 0.2, state)
        return lib.cross_entropy(lib.linear(x, *pair(p, 2)), y)

    data = draw.normal(batch, sizes[0]), draw.labels(sizes[-1], batch)
    return Problem(loss, parameters, data, running)


WORKLOADS = {
    workload.__name__: workload
    for workload in (chain, tiny, mlp, cnn, gpt, pinn, pointwise, lstm, dropout_bn)
}


def loss_tolerance(workload):
    """How far two libraries' losses may differ, relatively. Each draws its own dropout masks."""
    return 0.1 if workload == "dropout_bn" else 1e-3
