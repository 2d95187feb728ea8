"""Copies between arrays whose innermost axes differ, a square of vectors at a time."""

from __future__ import annotations

from plugrad._sizes import bounds, divides, largest, typical
from plugrad.backends.fusion.strided import View, shape_from_cuts
from plugrad.backends.fusion.tasks import Call
from plugrad.backends.numpy.compiler.shared import MOST_LANES, TRANSPOSED_BLOCK

_WORTHWHILE = 4096  # elements
_NARROWEST = 8  # a shorter side would leave most lanes of a square empty


def transposing_copy(target: View, source: View) -> Call | None:
    """The task for `target = source`, or None where a plain loop is as good.

    It may round float32 to bfloat16.
    """
    dtype = source.buffer.dtype
    if target.typical_size < _WORTHWHILE or dtype.name not in ("float32", "float64"):
        return None
    if source.runs()[-1][1] in (0, 1) or source.is_broadcast or source.buffer.role == "counter":
        return None
    shape = shape_from_cuts(target.size, target.cuts() | source.cuts())
    assert shape is not None
    to, origin = target.reshape(shape), source.reshape(shape)
    if to is None or origin is None or to.strides[-1] != 1 or 1 not in origin.strides[:-1]:
        return None
    rows, columns = origin.strides.index(1), len(shape) - 1
    if min(typical(shape[rows]), typical(shape[columns])) < _NARROWEST:
        return None
    narrows = target.buffer.dtype != dtype
    if narrows and not (
        divides(2 * MOST_LANES, shape[columns]) and bounds(shape[rows])[0] >= MOST_LANES
    ):
        return None
    order = [*(axis for axis in range(columns) if axis != rows), rows, columns]
    pieces = largest([1, shape[rows] // TRANSPOSED_BLOCK])
    operands = [to.transpose(order)], [origin.transpose(order)]
    macros = ("PAIRED=1",) * narrows
    return Call("transpose", *operands, len(shape) - 2, target.typical_size / 2, pieces, macros)
