"""Sending many tensors in a few large buffers: each message has a cost, whatever its size."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor

BUCKET_BYTES = 32 * 2**20


def in_buckets(collective: Callable[[Tensor], Tensor], tensors: Sequence[Tensor]) -> list[Tensor]:
    """`collective`, which must work elementwise, applied to each tensor."""
    results = list(tensors)
    for bucket in _buckets(tensors):
        buffer, end = collective(pg.concat([tensors[index] for index in bucket], axis=None)), 0
        for index in bucket:
            start, end = end, end + tensors[index].size
            results[index] = buffer[start:end].reshape(tensors[index].shape)
    return results


def _buckets(tensors: Sequence[Tensor]) -> Iterator[list[int]]:
    """Positions, grouped by dtype and device and cut off once they fill a buffer."""
    filling: dict[Any, tuple[list[int], int]] = {}
    for index, tensor in enumerate(tensors):
        kind = tensor.dtype, tensor.device
        bucket, size = filling.pop(kind, ([], 0))
        bucket.append(index)
        if (size := size + tensor.size * tensor.dtype.itemsize) >= BUCKET_BYTES:
            yield bucket
        else:
            filling[kind] = bucket, size
    yield from (bucket for bucket, _ in filling.values())
