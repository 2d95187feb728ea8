"""Adding many terms of a gradient, one after another, so that the total does not drift."""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.dtypes import DType
from plugrad.engine.sizes.asking import is_free
from plugrad.engine.spec import Spec, number_dtype

if TYPE_CHECKING:
    from plugrad import Tensor

LONGEST_FLOAT32_SUM = 2048


def adding_dtype(spec: Spec, terms: int) -> DType:
    """What to add so many terms in."""
    dtype = dtypes.accumulator_of(spec.dtype)
    if not is_free(terms) and terms <= LONGEST_FLOAT32_SUM:
        return dtype
    return number_dtype(dtypes.complex128 if spec.kind == "c" else dtypes.float64, spec.device)


def needs_compensation(spec: Spec, terms: int) -> bool:
    """Whether that is not enough, because the device has no double precision."""
    is_single = adding_dtype(spec, terms) in (dtypes.float32, dtypes.complex64)
    return is_single and terms > LONGEST_FLOAT32_SUM


def add_compensated(total: Tensor, excess: Tensor, term: Tensor) -> tuple[Tensor, Tensor]:
    """A step of Kahan's summation: the next total, and the excess that rounding has left in it."""
    term = term - excess
    result = total + term
    excess = (result - total) - term
    return result, pg.where(pg.isfinite(excess), excess, 0)
