"""Keeping the intermediate results of a rule out of half precision."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from plugrad.engine import dtypes

if TYPE_CHECKING:
    from plugrad import Tensor


def widened(x: Tensor) -> Tensor:
    """`x`, in float32 if it has half precision."""
    return cast(x, dtypes.accumulator_of(x.dtype))


def cast(x: Tensor, dtype: dtypes.DType) -> Tensor:
    return x if x.dtype == dtype else x.astype(dtype)


def in_full_precision(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """Widen the operands, and round the results once, to the dtype of the first operand."""

    @functools.wraps(decomposition)
    def run(*operands: Tensor, **params: Any) -> Any:
        result, dtype = decomposition(*map(widened, operands), **params), operands[0].dtype
        if isinstance(result, tuple):
            return tuple(cast(part, dtype) for part in result)
        return cast(result, dtype)

    return run
