"""`autocast` and quantized weights, as a model meets them. Their ops have rows of their own."""

from __future__ import annotations

from typing import Any

import numpy as np

import plugrad as pg
from plugrad import nn
from plugrad.backends.conformance.comparison import expect
from plugrad.backends.conformance.probes import TOLERANCE
from plugrad.backends.conformance.rules import ROUNDING, Rules, Wrap, noting
from plugrad.backends.conformance.samples.precision import HALVES, dequantize, round_to
from plugrad.backends.conformance.table import Draw

CHECKS = Rules()
CLOSE = TOLERANCE["float32"]  # far less than either kind of rounding changes


def expect_each(tensors: Any, arrays: Any) -> None:
    for tensor, array in zip(tensors, arrays, strict=True):
        expect(tensor, array, "float32", CLOSE)


@CHECKS.both_ways
def autocast(wrap: Wrap) -> None:
    """`autocast` rounds the operands of products, those of derivatives too, and nothing else."""
    whole = np.arange(3 * 20 * 20).reshape(3, 20, 20) % 13 + 1
    x, w, g = (pg.tensor(part * (1 + 2**-10), "float32") for part in whole)  # they round to `whole`

    def results(x: pg.Tensor, w: pg.Tensor, g: pg.Tensor) -> list[pg.Tensor]:
        y, pull = pg.vjp(pg.matmul, x, w)
        return [y, *pull(g), pg.jvp(lambda x: x @ w, (x,), (g,))[1], x + 0]

    function, (a, b, c) = wrap(results), whole
    with pg.autocast():
        found = function(x, w, g)
    for result, expected in zip(found, (a @ b, c @ b.T, a.T @ c, c @ b, x.numpy()), strict=True):
        expect(result, expected, "float32")
    expect(function(x, w, g)[0], a @ b * (1 + 2**-10) ** 2, "float32", ROUNDING)


@CHECKS.both_ways
def autocast_layers(wrap: Wrap) -> None:
    """Layers round their inputs, weights and cotangents to the nearest half, but not a bias."""
    draw = Draw()
    x, w, g, bias = (draw.normal(*s).astype("float32") for s in [(5, 8), (3, 8), (5, 3), (3,)])

    def by_convolution(x: pg.Tensor, w: pg.Tensor, bias: pg.Tensor) -> pg.Tensor:
        return nn.functional.conv1d(x.reshape(5, 2, 4), w.reshape(3, 2, 4), bias)[..., 0]

    def results(g: pg.Tensor, *operands: pg.Tensor) -> list[list[pg.Tensor]]:
        pairs = [pg.vjp(layer, *operands) for layer in (nn.functional.linear, by_convolution)]
        return [[y, *pull(g)] for y, pull in pairs]

    function = wrap(results)
    for half in HALVES:
        a, b, c = (round_to(each, half).astype(float) for each in (x, w, g))
        with noting("dtype", half), pg.autocast(dtype=half):
            for found in function(*map(pg.tensor, (g, x, w, bias))):
                expect_each(found, [a @ b.T + bias, c @ b, c.T @ a, g.sum(0)])


def quantize(layer: nn.Module, weight: np.ndarray, bits: Any) -> np.ndarray:
    """Give `layer` this weight, quantized. Returns the weight that its state dict then spells."""
    layer.load_state_dict({"weight": pg.tensor(weight)})
    state = nn.quantize(layer, bits).state_dict()
    scales = state["weight_scales"].numpy().astype(float)
    stored = dequantize(state["weight_integers"].numpy(), scales, float)[:, : weight.shape[1]]
    error, step = abs(stored - weight).max(), abs(weight).max() / (2 ** (bits - 1) - 1)
    assert error < step, f"quantizing moved a weight by {error}, and one step is {step}"
    return stored


@CHECKS.both_ways
def quantized_weights(wrap: Wrap) -> None:
    """A quantized layer is near the original, and computes with the weight that it stores."""
    draw = Draw()
    # Small integers, which no backend needs to round. The rows are not whole groups.
    x, g = (draw.integers(-4, 5, 20, width).astype("float32") for width in (40, 3))
    weight = draw.normal(3, 40).astype("float32")

    def results(layer: nn.Linear, x: pg.Tensor, g: pg.Tensor) -> list[pg.Tensor]:
        y, pull = pg.vjp(layer, x)
        with pg.autocast():
            rounded = layer(x * (1 + 2**-10))
        return [y, *pull(g), rounded, layer(x[:1]), layer.weight * 2]

    for bits in (8, 4):
        with noting("bits", bits):
            w = quantize(layer := nn.Linear(40, 3, bias=False), weight, bits)
            found = wrap(results)(layer, pg.tensor(x), pg.tensor(g))
            expect_each(found, [x @ w.T, g @ w, x @ w.T, x[:1] @ w.T, w * 2])
    w = quantize(table := nn.Embedding(3, 40), weight, 8)
    expect(wrap(table)(pg.tensor([2, 0, 2])), w[[2, 0, 2]], "float32", CLOSE)
