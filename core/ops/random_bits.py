"""Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").

Key, counter and result are each two 32-bit words in an int64, the first word in the high half.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine.kinds import Elementwise
from plugrad.engine.op import Op, Tensors

if TYPE_CHECKING:
    from plugrad import Tensor

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA
_WORD = 0xFFFFFFFF


def _threefry(key: Tensor, counter: Tensor) -> Tensor:
    # int64 with masks, because not every array library has uint32 arithmetic.
    keys = [(key >> 32) & _WORD, key & _WORD]
    keys.append(keys[0] ^ keys[1] ^ KEY_PARITY)
    first = ((counter >> 32) + keys[0]) & _WORD
    second = ((counter & _WORD) + keys[1]) & _WORD
    for block in range(1, 6):
        for rotation in ROTATIONS[(block - 1) % 2]:
            first = (first + second) & _WORD
            second = (((second << rotation) & _WORD) | (second >> (32 - rotation))) ^ first
        first = (first + keys[block % 3]) & _WORD
        second = (second + keys[(block + 1) % 3] + block) & _WORD
    return (first << 32) | second


random_bits: Op = Elementwise("random_bits", arity=2, takes="i", decomposition=_threefry)


class _Furthest(Op):
    def map(
        self, inputs: Tensors, batched: Sequence[bool], params: dict[str, Any]
    ) -> tuple[Tensors, Sequence[bool]]:
        (positions,) = inputs
        latest = pg.max(positions, axis=0) if positions.shape[0] else positions.sum(axis=0)
        return [self(latest)], [False]


# A position in a stream. The examples of a `vmap` that have drawn unequally go on from one place.
furthest: Op = _Furthest("furthest", lambda position: position, forwards=0)
