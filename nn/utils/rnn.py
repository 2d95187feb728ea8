"""Sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterable

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.functional.packing import (
    PackedSequence,
    pack_padded_sequence,
    pack_sequence,
    pad_packed_sequence,
    unpack_sequence,
)

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


def pad_sequence(
    sequences: Iterable[pg.ArrayLike],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences, filling the shorter ones up to the length of the longest."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"pad_sequence: padding_side is 'left' or 'right', not {padding_side!r}")
    items = [pg.asarray(sequence) for sequence in sequences]
    if len({x.shape[1:] for x in items}) != 1 or not all(x.ndim for x in items):
        shapes = [x.shape for x in items]
        raise ValueError(f"pad_sequence: needs sequences that differ only in length, got {shapes}")
    longest = max(x.shape[0] for x in items)

    def padded(x: Tensor) -> Tensor:
        filling = x.new_full((longest - x.shape[0], *x.shape[1:]), padding_value)
        return pg.concat([filling, x] if padding_side == "left" else [x, filling])

    return pg.stack(list(map(padded, items)), axis=0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: pg.ArrayLike, batch_first: bool = False
) -> list[Tensor]:
    """The sequences that `pad_sequence` filled on the right."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    counts = pg.asarray(lengths).tolist()
    return [row.narrow(0, 0, count) for row, count in zip(rows, counts, strict=True)]
