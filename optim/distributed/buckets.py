"""Sending many tensors in a few large buffers: each message has a cost, whatever its size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor

BUCKET_BYTES = 32 * 2**20

Bucket = list[int]
"""Positions in a list of tensors."""


def in_buckets(collective: Callable[[Tensor], Tensor], tensors: Sequence[Tensor]) -> list[Tensor]:
    """`collective`, which must work elementwise, applied to each tensor."""
    buckets = list(buckets_of(tensors, BUCKET_BYTES))
    return unpack((collective(pack(tensors, bucket)) for bucket in buckets), buckets, tensors)


def buckets_of(tensors: Sequence[Tensor], limit: int) -> Iterator[Bucket]:
    """Neighbours of one dtype and device, cut off once they reach `limit` bytes."""
    filling: dict[Any, tuple[Bucket, int]] = {}
    for index, tensor in enumerate(tensors):
        kind = tensor.dtype, tensor.device
        bucket, size = filling.pop(kind, ([], 0))
        bucket.append(index)
        if (size := size + tensor.size * tensor.dtype.itemsize) >= limit:
            yield bucket
        else:
            filling[kind] = bucket, size
    yield from (bucket for bucket, _ in filling.values())


def pack(tensors: Sequence[Tensor], bucket: Bucket) -> Tensor:
    """The bucket's tensors in one flat buffer."""
    return pg.concat([tensors[index] for index in bucket], axis=None)


def unpack(
    buffers: Iterable[Tensor], buckets: Sequence[Bucket], like: Sequence[Tensor]
) -> list[Tensor]:
    """The tensors in all the buffers, with the order and the shapes of `like`."""
    results = list(like)
    for buffer, bucket in zip(buffers, buckets, strict=True):
        end = 0
        for index in bucket:
            start, end = end, end + like[index].size
            results[index] = buffer[start:end].reshape(like[index].shape)
    return results
