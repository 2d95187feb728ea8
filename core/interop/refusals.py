"""What NumPy may ask for that would lose a gradient, and the errors that say what to do instead."""

from __future__ import annotations

from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine.errors import TraceError
from plugrad.functions.tensor.tensor import Tensor


def unsupported(what: str) -> TypeError:
    return TypeError(
        f"{what} is not supported on plugrad tensors. Write it with plugrad's functions, give it "
        "a derivative with pg.custom_vjp, or pass x.detach().numpy() to drop the gradient"
    )


def write_out(caller: str, out: Any, result: Tensor, where: Any = True) -> Any:
    """Carry out `out=`. A NumPy array can only take a result that has no derivative."""
    if not np.can_cast(_kind_of(result), _kind_of(out), "same_kind"):
        raise TypeError(f"{caller}: cannot write {result.dtype.name} into {out.dtype.name}")
    if where is not True:
        result = pg.where(where, result, out)
    if isinstance(out, Tensor):
        fitted = pg.asarray(result, out.dtype, device=out.device)
        return out._update(pg.broadcast_to(fitted, out.shape))
    try:
        out[...] = np.asarray(result)
    except (TypeError, TraceError) as error:
        raise TypeError(
            f"{caller}: a NumPy array cannot hold a tensor that is being differentiated or traced. "
            "Write `a = a + x` rather than `a += x`, or make the array with np.zeros_like(x)"
        ) from error
    return out


def _kind_of(x: Any) -> Any:
    return np.float32 if x.dtype == pg.bfloat16 else x.dtype  # NumPy does not see it as a float
