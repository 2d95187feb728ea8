"""Fully connected layers and look-up tables."""

from __future__ import annotations

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn.functional.arguments import beside

_linear = extend.get_op("linear")


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias, for a weight of shape (out, in)."""
    return _linear(input, weight) if bias is None else _linear(input, weight, bias)


def _indices(caller: str, indices: Tensor, count: int) -> Tensor:
    """Indices as int64. A negative one is an error here, not a count from the end."""
    if indices.dtype.kind not in "iu":
        raise TypeError(
            f"{caller}: indices must be integers, not {indices.dtype.name}; use .long()"
        )
    indices = indices.astype(pg.int64)
    message = f"{caller}: an index is outside the range from 0 to {count - 1}"
    extend.raise_if((indices < 0) | (indices >= count), IndexError, message)
    return indices


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient."""
    weight = beside(weight, input)
    if weight.ndim != 2:
        raise ValueError(f"embedding: the weight must be a matrix, not of shape {weight.shape}")
    count = weight.shape[0]
    indices = _indices("embedding", beside(input, weight), count)
    rows = pg.take(weight, indices, axis=0)
    if padding_idx is None:
        return rows
    return pg.where((indices == padding_row(padding_idx, count))[..., None], rows.detach(), rows)


def padding_row(padding_idx: int, count: int) -> int:
    if not -count <= padding_idx < count:
        raise ValueError(f"padding_idx {padding_idx} is not one of the {count} rows")
    return padding_idx % count


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Class indices as int64 rows of 0 and 1. Under `jit`, `num_classes` must be given."""
    tensor = beside(tensor, None)
    count = int(pg.max(tensor)) + 1 if num_classes == -1 else num_classes
    indices = _indices("one_hot", tensor, count)
    return (indices[..., None] == pg.arange(count, device=tensor.device)).astype(pg.int64)
