"""Interpolation to a whole multiple of an axis, where the weights repeat and need no gather."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.kinds import Fused

if TYPE_CHECKING:
    from plugrad import Tensor

Phases = tuple[tuple[tuple[int, float], ...], ...]
"""For each of the new elements that an old one gives, the offsets and weights of its terms."""


def _decompose(x: Tensor, axis: int, phases: Phases) -> Tensor:
    length, lead = x.shape[axis], (slice(None),) * axis
    reach = max(abs(offset) for terms in phases for offset, _ in terms)
    first, last = x[(*lead, slice(1))], x[(*lead, slice(-1, None))]
    padded = pg.concat([*[first] * reach, x, *[last] * reach], axis)
    offsets = sorted({offset for terms in phases for offset, _ in terms})
    shifted = {n: padded[(*lead, slice(reach + n, reach + n + length))] for n in offsets}
    parts = [
        functools.reduce(operator.add, (shifted[offset] * weight for offset, weight in terms))
        for terms in phases
    ]
    shape = (*x.shape[:axis], length * len(phases), *x.shape[axis + 1 :])
    return pg.stack(parts, axis + 1).reshape(shape)


# Past either end of the axis, the outermost element repeats.
upsample = Fused("upsample", _decompose)
