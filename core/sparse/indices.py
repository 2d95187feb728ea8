"""Which rows an index may point at, when it depends on data.

A gather within each row of a matrix, or each example of a batch, is one gather from all of them at
an offset plus a local index. Knowing the local index's range keeps the rows apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from plugrad.engine.graph.ir import Equation
from plugrad.engine.host import upload
from plugrad.engine.plan import Plan
from plugrad.sparse.dependence import MOST_ENTRIES, Sets, relation
from plugrad.sparse.known import Known, results_of

Ends: TypeAlias = tuple[Known, Known]
"""Two arrays between which the elements of another lie, in either order."""

_MONOTONE = frozenset(
    ["add", "broadcast_to", "multiply", "reshape", "slice", "subtract", "transpose"]
)


def _choices(plan: Plan) -> int | None:
    """How many positions the result of an op is chosen among."""
    if plan.op.name == "wrap_indices":
        return int(plan.params["size"])
    if plan.op.name in ("argsort", "top_k", "argmax", "argmin"):
        return int(plan.inputs[0].shape[plan.params.get("axes", [-1])[0]])
    return None


def ends_of(
    equation: Equation, known: Sequence[Known | None], ends: Sequence[Ends | None]
) -> Ends | None:
    """Of the result of an equation, given what there is of either for its operands."""
    if (count := _choices(equation.plan)) is not None:
        spec = equation.outputs[0].spec

        def filled(end: int) -> Known:
            return Known(lambda: upload(np.full(spec.shape, end), spec.device, spec.dtype))

        return filled(0), filled(count - 1)
    unknown = [pair for x, pair in zip(known, ends, strict=True) if x is None]
    if equation.op.name not in _MONOTONE or len(unknown) != 1 or unknown[0] is None:
        return None
    first, second = (results_of(equation, [x or end for x in known])[0] for end in unknown[0])
    return (first, second) if first and second else None


def ranges(ends: Ends | None, indices: int, rows: int) -> tuple[np.ndarray, Sets]:
    """The number of the range that each index lies in, and which of the rows each range holds."""
    if ends is not None and indices:
        both = np.sort([end.array().ravel() for end in ends], axis=0).clip(0, rows - 1)
        keys, numbers = np.unique(both[0].astype(np.int64) * rows + both[1], return_inverse=True)
        starts, lasts = np.divmod(keys, rows)
        if (lengths := lasts - starts + 1).sum() <= MOST_ENTRIES // 8:
            owners = np.repeat(np.arange(keys.size), lengths)
            members = np.arange(owners.size) + (starts + lengths - np.cumsum(lengths))[owners]
            return numbers, relation(owners, members, (keys.size, rows))
    return np.zeros(indices, int), relation(np.zeros(rows, int), np.arange(rows), (1, rows))
