"""Parameters as one vector."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import plugrad as pg
from plugrad import Tensor, _internal


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all the parameters, end to end."""
    return pg.concat(list(parameters), axis=None)


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Overwrite the parameters with consecutive parts of `vec`."""
    targets = list(parameters)
    starts = [0, *itertools.accumulate(x.size for x in targets)]
    if vec.shape != (starts[-1],):
        raise ValueError(f"vector_to_parameters: needs shape ({starts[-1]},), got {vec.shape}")
    _internal.assign(
        (x, vec[start : start + x.size].reshape(x.shape).to(x))
        for x, start in zip(targets, starts, strict=False)
    )
