"""Fully connected layers and look-up tables."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import plugrad as pg
from plugrad import Tensor
from plugrad.nn import functional as F, init
from plugrad.nn.containers import Sequential
from plugrad.nn.functional.dense import padding_row
from plugrad.nn.layers.activations import ReLU
from plugrad.nn.layers.regularization import Dropout
from plugrad.nn.module import Module
from plugrad.nn.parameter import Parameter, cast_like, new_parameter


class Linear(Module):
    """x @ weight.T + bias, over the last axis."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = new_parameter((out_features, in_features), device, dtype)
        self.bias = new_parameter((out_features,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters afresh."""
        init.reset_affine(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(cast_like(input, self.weight), self.weight, self.bias)


class MLP(Sequential):
    """Linear layers with an activation, and perhaps dropout, between each and the next.

    `MLP([64, 256, 10])` is `Sequential(Linear(64, 256), ReLU(), Linear(256, 10))`.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Callable[[], Module] = ReLU,
        dropout: float = 0.0,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if not isinstance(sizes, Sequence) or len(sizes) < 2:
            raise ValueError(f"MLP needs a list of two sizes or more, like [4, 32, 1], not {sizes}")
        if isinstance(activation, Module):
            raise TypeError("MLP makes an activation for each layer: pass nn.Tanh, not nn.Tanh()")
        super().__init__()
        for index, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
            if index:
                self.extend([activation(), Dropout(dropout)] if dropout else [activation()])
            self.append(Linear(inputs, outputs, bias, device, dtype))


class Embedding(Module):
    """A table with a learned row for each index. Row `padding_idx` starts at 0 and stays put."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, num_embeddings)
        self.weight = new_parameter((num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        """A layer whose table is a copy of `embeddings`."""
        weight = Parameter(embeddings, requires_grad=not freeze)
        if weight.ndim != 2:
            raise ValueError(f"embeddings must be a matrix, not of shape {weight.shape}")
        layer = cls(weight.shape[0], 0, padding_idx)  # no columns, so nothing is drawn in vain
        layer.embedding_dim, layer.weight = weight.shape[1], weight
        return layer

    def reset_parameters(self) -> None:
        """Draw the table afresh."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            with pg.no_grad():
                self.weight[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)
