"""Short training runs with each family of layer and optimizer, against the numpy backend.

The suite is the one part of `backends` that may import `nn` and `optim`. No backend imports it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import nn, optim
from plugrad.backends.conformance.comparison import expect
from plugrad.backends.conformance.table import Draw
from plugrad.optim import modules as m

STEPS = 6
LABELS = np.array([0, 1, 2, 1])
draw = Draw()

Build = Callable[[], tuple[nn.Module, Sequence[Any]]]


def train(build: Build, inputs: np.ndarray, device: pg.Device, compiled: bool) -> pg.Tensor:
    """The loss at each step."""
    pg.random.seed(0)
    with pg.use_backend("numpy"):
        model, optimizers = build()
    model.to(device)
    x, y = pg.tensor(inputs, device=device), pg.tensor(LABELS, device=device)

    def step() -> pg.Tensor:
        model.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        return loss.detach()

    run = pg.jit(step) if compiled else step
    return pg.stack([run() for _ in range(STEPS)])


def check_training(build: Build, inputs: np.ndarray, modes: Sequence[bool] = (True,)) -> None:
    inputs = inputs.astype(np.float32) if inputs.dtype.kind == "f" else inputs
    generator = pg.random.default_generator()
    state = generator.state_dict()
    try:
        with pg.use_backend("numpy"):
            expected = train(build, inputs, pg.tensor(0).device, compiled=False).numpy()
        assert expected[-1] < expected[0], f"the loss does not fall on numpy: {expected}"
        for compiled in modes:
            losses = train(build, inputs, pg.tensor(0).device, compiled)
            expect(losses, expected, "float32", tolerance=2e-4)
    finally:
        with pg.use_backend("numpy"):
            generator.load_state_dict({name: x.numpy() for name, x in state.items()})


def with_sgd(*layers: nn.Module) -> tuple[nn.Module, list[Any]]:
    model = nn.Sequential(*layers)
    return model, [optim.SGD(model.parameters(), lr=0.1, momentum=0.5)]


def dense() -> tuple[nn.Module, list[Any]]:
    return with_sgd(nn.Linear(4, 4), nn.ReLU(), nn.Dropout(0.1), nn.Linear(4, 3))


def convolutional() -> tuple[nn.Module, list[Any]]:
    features = [nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.SiLU(), nn.MaxPool2d(2)]
    return with_sgd(*features, nn.ConvTranspose2d(3, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def attention() -> tuple[nn.Module, list[Any]]:
    block = nn.TransformerEncoderLayer(4, 2, 8, 0.0, activation="gelu", batch_first=True)
    return with_sgd(nn.Embedding(5, 4), block, nn.Flatten(), nn.Linear(12, 3))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(kind(3, 3) for kind in (nn.LSTM, nn.GRU, nn.RNN))

    def forward(self, x: pg.Tensor) -> pg.Tensor:
        for layer in self.layers:
            x, _ = layer(x)
        return x[-1]


def recurrent() -> tuple[nn.Module, list[Any]]:
    return with_sgd(Recurrent())


def quasi_newton() -> tuple[nn.Module, list[Any]]:
    model = nn.Linear(2, 3)
    return model, [optim.Modular(model.parameters(), m.LBFGS(2), m.LR(0.1))]


def every_optimizer() -> tuple[nn.Module, list[Any]]:
    """A layer for each optimizer, so that one graph holds them all."""
    kinds = [optim.Adam, optim.AdamW, optim.RMSprop, optim.Adagrad, optim.Rprop, optim.Lion]
    kinds.append(optim.Muon)
    layers = [nn.Linear(4, 4, bias=False) for _ in kinds]
    pairs = zip(kinds, layers, strict=True)
    return nn.Sequential(*layers), [kind(layer.parameters(), lr=0.01) for kind, layer in pairs]


RUNS: dict[str, tuple[Any, ...]] = {
    "train_dense": (dense, draw.normal(4, 4), (False, True)),
    "train_convolutional": (convolutional, draw.normal(4, 2, 4, 4)),
    "train_attention": (attention, draw.integers(0, 5, 4, 3)),
    "train_recurrent": (recurrent, draw.normal(2, 4, 3)),
    "train_optimizers": (every_optimizer, draw.normal(4, 4)),
    "train_quasi_newton": (quasi_newton, draw.normal(4, 2)),
}
CHECKS = {name: functools.partial(check_training, *run) for name, run in RUNS.items()}
