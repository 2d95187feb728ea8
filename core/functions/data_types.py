"""Asking about dtypes, and the process-wide defaults."""

from __future__ import annotations

from typing import Any

from plugrad.engine import dtypes
from plugrad.engine.dtypes import Defaults, DType, DTypeLike
from plugrad.engine.op import REGISTRY
from plugrad.engine.spec import SCALAR_SPECS
from plugrad.engine.tensor import Tensor


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these tensors, dtypes and Python scalars promote to."""
    strong, weak = [], []
    for item in arrays_and_dtypes:
        if type(item) in SCALAR_SPECS:
            weak.append(SCALAR_SPECS[type(item)].dtype)
        elif isinstance(item, Tensor):
            (weak if item._spec.weak else strong).append(item.dtype)
        else:
            strong.append(
                dtypes.as_dtype(item if isinstance(item, type) else getattr(item, "dtype", item))
            )
    if not strong and not weak:
        raise ValueError("result_type: needs at least one array or dtype")
    return dtypes.promote(strong or [dtypes.bool_], weak)


def get_default_dtype() -> DType:
    """The dtype of tensors made from Python floats."""
    return Defaults.float_dtype


def set_default_dtype(dtype: DTypeLike) -> None:
    """Choose the dtype of tensors made from Python floats, for the whole process."""
    dtype = dtypes.as_dtype(dtype)
    if dtypes.KINDS[dtype] != "f":
        raise TypeError(f"the default dtype must be a real floating type, not {dtype.name}")
    Defaults.float_dtype = dtype
    _forget_plans()


def set_index_checks(enabled: bool) -> None:
    """Turn off, or back on, the range check of index arrays, for the whole process.

    On a GPU each check waits for the device. Without it, an index out of range is clamped.
    """
    Defaults.check_indices = bool(enabled)
    _forget_plans()


def _forget_plans() -> None:
    for op in list(REGISTRY.values()):
        op.plans.clear()
