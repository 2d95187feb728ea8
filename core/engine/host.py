"""Moving data between Python or NumPy and a backend."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from plugrad.engine import dlpack, dtypes
from plugrad.engine.catalog import OPS
from plugrad.engine.cell import Wrapper, read, wrap
from plugrad.engine.context import current
from plugrad.engine.dtypes import DType
from plugrad.engine.errors import TraceError
from plugrad.engine.graph.ir import Var
from plugrad.engine.sizes.asking import as_size
from plugrad.engine.sizes.size import Free, FreeNumber, FreeSize
from plugrad.engine.spec import SCALAR_SPECS, Device, Spec, number_dtype
from plugrad.engine.value import Value

_MAX_LITERALS = 4096
_literals: dict[tuple[Any, Spec], Value] = {}


def to_host_array(data: Any, dtype: DType | None = None) -> np.ndarray:
    """A private, contiguous NumPy copy of `data`, with our default dtypes."""
    data = _readable(data)
    # Some libraries' `__array__` cannot be asked for a copy.
    array = np.array(np.asarray(data) if hasattr(data, "__array__") else data, dtype, order="C")
    if dtype is not None:
        return array
    if array.dtype.kind in "OSU":
        raise TypeError(f"cannot make a tensor from {type(data).__name__} data: {data!r:.60}")
    if array.dtype.kind in "fc" and _is_plain_python(data):
        dtype = dtypes.as_dtype(float if array.dtype.kind == "f" else complex)
    return array.astype(dtypes.as_dtype(array.dtype if dtype is None else dtype), copy=False)


def is_torch_tensor(data: Any) -> bool:
    """Whether `data` has elements of PyTorch's, which is not imported to find out."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    return isinstance(data, tensor) and not isinstance(data, Wrapper)


def _readable(data: Any) -> Any:
    """`data` in a form that NumPy accepts, with other libraries' arrays brought to the host.

    It refuses the arrays that mean more than their elements, alone or in nested lists.
    """
    if isinstance(data, list | tuple):
        if not set(map(type, data)) <= SCALAR_SPECS.keys():
            return list(map(_readable, data))
    elif is_torch_tensor(data):
        torch = sys.modules["torch"]
        if data.dtype != torch.bfloat16:  # the one for which it knows no NumPy dtype
            return data.numpy(force=True)
        return data.detach().resolve_neg().view(torch.int16).numpy(force=True).view(dtypes.bfloat16)
    elif hasattr(data, "__cuda_array_interface__"):
        return dlpack.from_exporter(data)
    elif isinstance(data, np.matrix):
        raise TypeError(
            "an np.matrix means a matrix product by * and **, which a tensor does not. "
            "Pass np.asarray(matrix), and write @ for the product"
        )
    elif isinstance(data, np.ndarray) and np.any(getattr(data, "mask", False)):
        raise TypeError(
            "a tensor has no mask, so the hidden elements of this masked array would count. "
            "Pass array.filled(0), and leave those out with pg.where(array.mask, 0, ...)"
        )
    return data


def _is_plain_python(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return not hasattr(data, "dtype")


def upload(data: Any, device: Device, dtype: DType | None = None) -> Value:
    """Copy host data to `device`."""
    return lent(to_host_array(data, dtype), device)


def lent(array: np.ndarray, device: Device) -> Value:
    """`upload`, with no copy where the backend needs none. The array's memory must never change."""
    spec = Spec(array.shape, array.dtype, device)
    return Value(device.backend.from_numpy(array, device.name), spec)


def literal(scalar: bool | int | float | complex, spec: Spec) -> Value:
    """A Python scalar as a 0-d value. Programs reuse a few scalars, so these are cached."""
    if isinstance(scalar, Free):
        return _from_sizes(scalar, spec)
    key = (scalar or repr(scalar), spec)  # 0.0 == -0.0, but they are different literals
    value = _literals.get(key)
    if value is None:
        if len(_literals) >= _MAX_LITERALS:
            _literals.clear()
        with np.errstate(over="ignore"):
            data = upload(scalar, spec.device, spec.dtype).data
        value = _literals[key] = Value(data, spec)
    return value


def _from_sizes(number: Free, spec: Spec) -> Value:
    """A number that follows from free sizes, as ops of the trace."""
    if not number.symbols.is_open or current().trace is None or not _fits(number, spec.dtype):
        return literal(number.fix(), spec)
    if isinstance(number, FreeSize) and not number.symbols.keep_within_int64(number.terms):
        return literal(number.example, spec)
    real = Spec((), number_dtype(dtypes.float64, spec.device), spec.device)
    if isinstance(number, FreeNumber):
        result = number.function(*(wrap(literal(x, real)) for x in number.operands))
    else:
        result = OPS["size"](size=as_size(number), device=spec.device)
    is_ready = read(result).spec is spec
    return read(result if is_ready else OPS["astype"](result, dtype=spec.dtype, weak=spec.weak))


def _fits(number: Any, dtype: DType) -> bool:
    """Whether converting it is sure to raise nothing."""
    if dtype.kind not in "iu" or dtype == dtypes.int64:
        return True
    return (
        not isinstance(number, FreeNumber) and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    )


def download(value: Value, purpose: str) -> np.ndarray:
    """The elements of `value` on the host. The caller must not write to them."""
    while value.level is not None:
        if value.level.closed:
            raise value.level.leak_error()
        if value.data.spec.shape != value.spec.shape:
            raise TraceError(
                f"{purpose} needs one value, but under vmap this tensor holds a batch of them. "
                "Use pg.where or pg.cond to branch, and return what you want to read"
            )
        value = value.data
    if isinstance(value.data, Var):
        trace = current().trace
        known = trace.known_value(value.data) if trace else None
        if known is None:
            refusals = trace.refusals if trace else []
            refusals.append(_unknown_value(value, purpose))
            raise refusals[-1]
        value = known
    return value.spec.device.backend.to_numpy(value.data)


def _unknown_value(value: Value, purpose: str) -> TraceError:
    other_way = (
        "name the float that it comes from in static_argnames"
        if value.spec.weak
        else "return the tensor and read it outside"
    )
    return TraceError(
        f"{purpose} needs the value of a {value.spec} tensor, which is unknown while jit traces. "
        f"Use pg.where or pg.cond to branch and a mask instead of a data-dependent shape, or "
        f"{other_way}"
    )
