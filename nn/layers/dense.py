"""Fully connected layers and look-up tables."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.nn import functional as F, init
from plugrad.nn.containers import Sequential
from plugrad.nn.functional.embeddings import padding_row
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


class Bilinear(Module):
    """input1 @ weight[k] @ input2 + bias[k], over the last axes."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self.weight = new_parameter((out_features, in1_features, in2_features), device, dtype)
        self.bias = new_parameter((out_features,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters afresh."""
        bound = max(self.in1_features, 1) ** -0.5
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        x, y = cast_like(input1, self.weight), cast_like(input2, self.weight)
        return F.bilinear(x, y, self.weight, self.bias)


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


class _Table(Module):
    max_norm: float | None
    norm_type: float
    scale_grad_by_freq: bool

    def __init__(
        self,
        rows: int,
        columns: int,
        padding_idx: int | None,
        given: Tensor | None,
        device: Any,
        dtype: Any,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = rows, columns
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, rows)
        self.weight = (
            new_parameter((rows, columns), device, dtype) if given is None else Parameter(given)
        )
        if given is None:
            self.reset_parameters()
        elif self.weight.shape != (rows, columns):
            raise ValueError(
                f"the table must have shape {(rows, columns)}, not {self.weight.shape}"
            )

    @classmethod
    def _holding(cls, embeddings: Tensor, freeze: bool, **options: Any) -> Self:
        table = pg.asarray(embeddings)
        if table.ndim != 2:
            raise ValueError(f"embeddings must be a matrix, not of shape {table.shape}")
        options["_weight"] = table
        return cls(table.shape[0], table.shape[1], **options).requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        """Draw the table afresh."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            is_padding = pg.arange(len(self.weight), device=self.weight.device) == self.padding_idx
            padded = _internal.lazily(lambda x: pg.where(is_padding[:, None], 0, x), self.weight)
            _internal.assign([(self.weight, padded)])

    def _scaling(self) -> tuple[float | None, float, bool]:
        return self.max_norm, self.norm_type, self.scale_grad_by_freq


class Embedding(_Table):
    """A table with a learned row for each index. Row `padding_idx` starts at 0 and stays put."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, _weight, device, dtype)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.requires_grad_(not _freeze)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer whose table is a copy of `embeddings`."""
        return cls._holding(
            embeddings,
            freeze,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx, *self._scaling())


class EmbeddingBag(_Table):
    """The sum, mean or maximum of a table's rows over each bag. See `functional.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, _weight, device, dtype)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer whose table is a copy of `embeddings`."""
        return cls._holding(
            embeddings,
            freeze,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            mode=mode,
            sparse=sparse,
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
        )

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        bags = (per_sample_weights, self.include_last_offset, self.padding_idx)
        return F.embedding_bag(
            input, self.weight, offsets, *self._scaling(), self.mode, self.sparse, *bags
        )
