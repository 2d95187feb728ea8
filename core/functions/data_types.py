"""Asking about dtypes, and the process-wide defaults."""

from __future__ import annotations

from typing import Any, NamedTuple

import ml_dtypes

from plugrad.engine import dtypes
from plugrad.engine.catalog import OPS
from plugrad.engine.dtypes import Defaults, DType, DTypeLike
from plugrad.engine.spec import SCALAR_SPECS
from plugrad.functions.tensor.tensor import Tensor

_KIND_NAMES = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    """What `finfo` returns."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """NumPy's and PyTorch's name for `smallest_normal`."""
        return self.smallest_normal


class IntegerInfo(NamedTuple):
    """What `iinfo` returns."""

    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(item: Any) -> DType:
    """The dtype of an array, or the one that `item` names."""
    return dtypes.as_dtype(item if isinstance(item, type) else getattr(item, "dtype", item))


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype, or of one component of a complex dtype."""
    dtype = dtypes.real_of(_dtype_of(type))
    if dtypes.KINDS[dtype] != "f":
        raise ValueError(f"finfo: {dtype.name} is not a floating dtype; see iinfo")
    info = ml_dtypes.finfo(dtype)
    eps, largest, smallest = map(float, (info.eps, info.max, info.smallest_normal))
    return FloatInfo(info.bits, eps, largest, -largest, smallest, dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    if dtypes.KINDS[dtype] not in "iu":
        raise ValueError(f"iinfo: {dtype.name} is not an integer dtype; see finfo")
    info = ml_dtypes.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: DTypeLike, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as "integral", or a tuple of these."""
    dtype = dtypes.as_dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return dtype == dtypes.as_dtype(kind)
    if kind not in _KIND_NAMES:
        raise ValueError(f"isdtype: {kind!r} is not one of {', '.join(map(repr, _KIND_NAMES))}")
    return dtypes.KINDS[dtype] in _KIND_NAMES[kind]


def can_cast(from_: Any, to: DTypeLike, /) -> bool:
    """Whether promotion would take this array or dtype to `to`."""
    target = dtypes.as_dtype(to)
    return dtypes.promote_pair(_dtype_of(from_), target) == target


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these tensors, dtypes and Python scalars promote to.

    Unlike in NumPy, an integer array never widens a float.

    >>> pg.result_type(pg.int64, pg.float32, 1.0)
    dtype('float32')
    """
    strong: list[DType] = []
    weak: list[DType] = []
    for item in arrays_and_dtypes:
        if type(item) in SCALAR_SPECS:
            weak.append(SCALAR_SPECS[type(item)].dtype)
        elif isinstance(item, Tensor):
            (weak if item._spec.weak else strong).append(item.dtype)
        else:
            strong.append(_dtype_of(item))
    if not strong and not weak:
        raise ValueError("result_type: needs at least one array or dtype")
    return dtypes.promote(strong or [dtypes.bool_], weak)


def get_default_dtype() -> DType:
    """The dtype of tensors made from Python floats."""
    return Defaults.float_dtype


def set_default_dtype(dtype: DTypeLike) -> None:
    """Choose the dtype of tensors made from Python floats, for the whole process.

    >>> pg.set_default_dtype(pg.float32)
    >>> pg.tensor([1.5]).dtype
    dtype('float32')
    >>> pg.set_default_dtype(pg.float64)
    """
    dtype = dtypes.as_dtype(dtype)
    if dtypes.KINDS[dtype] != "f":
        raise TypeError(f"the default dtype must be a real floating type, not {dtype.name}")
    Defaults.float_dtype = dtype
    _forget_plans()


def set_index_checks(enabled: bool) -> None:
    """Turn off, or back on, the range check of index arrays, for the whole process.

    On a GPU each check waits for the device. Without it, an index out of range is clamped.

    >>> pg.set_index_checks(False)
    >>> pg.arange(3)[pg.tensor([7])].tolist()
    [2]
    >>> pg.set_index_checks(True)
    """
    Defaults.check_indices = bool(enabled)
    _forget_plans()


def _forget_plans() -> None:
    for op in list(OPS.values()):
        op.plans.clear()
