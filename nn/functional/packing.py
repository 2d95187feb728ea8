"""Batches of sequences of unequal length, stored without their padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.functional.arguments import beside


class PackedSequence(NamedTuple):
    """The first element of every sequence, longest first, then every second one, and so on."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None


def reordered(x: Tensor, order: Tensor | None, axis: int) -> Tensor:
    return x if order is None else pg.take(x, order, axis=axis)


def spread(sequence: PackedSequence, fill: float = 0) -> tuple[Tensor, Tensor]:
    """The elements as (length, batch, ...), longest first, and a mask of those that exist."""
    data, sizes, order, _ = sequence
    columns = pg.arange(int(sizes[0]) if order is None else len(order), device=data.device)
    exists = columns < sizes[:, None]
    places = pg.where(exists, (pg.cumsum(sizes) - sizes)[:, None] + columns, 0)
    mask = exists.reshape((*exists.shape, *[1] * (data.ndim - 1)))
    return pg.where(
        mask, pg.take(data, places, axis=0), pg.full((), fill, data.dtype, device=data.device)
    ), mask


def gathered(padded: Tensor, sizes: Tensor, total: int) -> Tensor:
    """The inverse of `spread`."""
    ends, places = pg.cumsum(sizes), pg.arange(total, device=padded.device)
    steps = pg.searchsorted(ends, places, side="right")
    return padded[steps, places - pg.take(ends - sizes, steps)]


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Pack (length, batch, ...). The lengths set a shape, so `jit` needs them as a list."""
    x, counts = beside(input, None), np.asarray(lengths)
    x = x.swapaxes(0, 1) if batch_first else x
    if (
        counts.shape != x.shape[1:2]
        or counts.dtype.kind not in "iu"
        or not counts.size
        or not 0 < counts.min() <= counts.max() <= len(x)
    ):
        raise ValueError(
            f"pack_padded_sequence: expected a length from 1 to {len(x)} for each sequence of "
            f"shape {x.shape}, got {counts}"
        )
    order = np.argsort(-counts.astype(np.int64), stable=True)
    if enforce_sorted and (counts[order] != counts).any():
        raise ValueError(
            "pack_padded_sequence: the longest must come first, unless enforce_sorted=False"
        )
    sizes = (np.arange(counts.max())[:, None] < counts).sum(axis=1)
    batch_sizes, there, back = (beside(part, x) for part in (sizes, order, np.argsort(order)))
    data = gathered(reordered(x, there, 1), batch_sizes, int(counts.sum()))
    return PackedSequence(data, batch_sizes, there, back)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The inverse of `pack_padded_sequence`: the padded batch, and the lengths."""
    if total_length is not None:
        extra = total_length - len(sequence.batch_sizes)
        if extra < 0:
            raise ValueError(f"pad_packed_sequence: a sequence is longer than {total_length}")
        sequence = sequence._replace(batch_sizes=pg.pad(sequence.batch_sizes, (0, extra)))
    padded, mask = spread(sequence, padding_value)
    padded = reordered(padded, sequence.unsorted_indices, 1)
    lengths = reordered(pg.sum(mask, axis=0).flatten(), sequence.unsorted_indices, 0)
    return padded.swapaxes(0, 1) if batch_first else padded, lengths


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    lengths = [len(x) for x in sequences]
    starts = np.cumsum([0, *lengths])[:-1]
    places = starts + np.minimum(np.arange(max(lengths))[:, None], np.array(lengths) - 1)
    padded = pg.take(pg.concat(sequences), places, axis=0)
    return pack_padded_sequence(padded, lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The inverse of `pack_sequence`."""
    padded, lengths = pad_packed_sequence(packed_sequences, batch_first=True)
    return [padded[row, :length] for row, length in enumerate(lengths.tolist())]
