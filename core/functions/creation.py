"""Making tensors, and converting them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeGuard, Unpack, cast

import numpy as np

import plugrad as pg
from plugrad.engine import context, dlpack, dtypes
from plugrad.engine.aliasing import cuts
from plugrad.engine.aliasing.copies import as_array, of_same_kind
from plugrad.engine.cell import Wrapper, read, wrap
from plugrad.engine.dispatch import device_among
from plugrad.engine.dtypes import DType, DTypeLike
from plugrad.engine.host import is_torch_tensor, literal, upload
from plugrad.engine.plugins.selection import resolve_device
from plugrad.engine.sizes.asking import as_size, is_free
from plugrad.engine.spec import SCALAR_SPECS, Device, Shape, Spec
from plugrad.engine.value import Value
from plugrad.functions.arguments import ArrayLike, ShapeLike, as_ints, as_shape, as_tensor
from plugrad.functions.inspection import widest_float
from plugrad.functions.pytorch.keywords import axis_or_dim, shape_and_dtype
from plugrad.functions.pytorch.unused import Storage, check_unused
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops import conversion
from plugrad.ops.shape import iota

DeviceLike: TypeAlias = Device | str | None


def _holds_tensors(data: Any) -> TypeGuard[Sequence[ArrayLike]]:
    if not isinstance(data, list | tuple):
        return isinstance(data, Tensor | Wrapper)
    return not set(map(type, data)) <= SCALAR_SPECS.keys() and any(map(_holds_tensors, data))


def _has_free_sizes(items: Any) -> bool:
    """Whether these are ints of which some are free, as a shape may be."""
    is_traced = context.current().trace is not None
    return is_traced and any(map(is_free, items)) and all(isinstance(x, int) for x in items)


def _borrowed(data: Any, device: Device) -> Tensor | None:
    """Under `jit`, an array from outside the function is read where it lies, at each call."""
    trace = context.current().trace
    if trace is None or trace.observer is None or type(data) not in (np.ndarray, np.memmap):
        return None
    is_transposed = data.flags.f_contiguous and not data.flags.c_contiguous
    value = (
        trace.observer.borrow(data, device, is_transposed) if data.dtype in dtypes.KINDS else None
    )
    return None if value is None else wrap(value).T if is_transposed else wrap(value)


def _adopted(data: Any, target: Device) -> Tensor | None:
    if (parts := target.backend.adopt(data)) is None:
        return None
    array, shape, dtype, device = parts
    place = resolve_device(target.backend.name, device)
    return wrap(Value(array, Spec(tuple(shape), dtypes.as_dtype(dtype), place)))


def _can_hold(device: Device, dtype: dtypes.DType | None) -> bool:
    return dtype is None or dtype not in device.backend.missing_dtypes_on(device.name)


def asarray(
    obj: ArrayLike,
    /,
    dtype: DTypeLike = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
    backend: str | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`obj` as a tensor. A tensor that already fits is returned as it is; all else is copied.

    Derivatives flow through, also into the tensors of a nested list.

    Args:
        device: A `Device`, which selects the backend too, or a name such as "gpu:0".
        copy: True always copies; False raises if a copy is needed.
        backend: The name of a backend. By default a tensor stays where it is.
        requires_grad: True has the tape track the result, and False detaches it.

    >>> pg.grad(lambda x: pg.asarray([x, 2 * x]).sum())(1.0).item()
    3.0
    """
    if requires_grad is not None:
        result = asarray(obj, dtype, device=device, copy=copy, backend=backend)
        return result.requires_grad_() if requires_grad else result.detach()
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    obj = obj.inner if isinstance(obj, Wrapper) else obj
    if not isinstance(obj, Tensor):
        if copy is False:
            raise ValueError("asarray: data from outside plugrad is always copied")
        if _holds_tensors(obj):
            return asarray(pg.stack(obj), dtype, device=device, backend=backend)
        target = resolve_device(backend, device)
        if type(obj) in (list, tuple) and _has_free_sizes(obj):
            return pg.stack([asarray(x, dtype, device=target) for x in cast(Sequence[int], obj)])
        if (scalar := SCALAR_SPECS.get(type(obj))) is not None:
            dtype = dtypes.promote([dtypes.bool_], [scalar.dtype]) if dtype is None else dtype
            return as_array(wrap(literal(cast(complex, obj), Spec((), dtype, target))))
        if (borrowed := _borrowed(obj, target)) is not None:
            return as_array(asarray(borrowed, dtype))
        if (adopted := _adopted(obj, target)) is not None:
            return as_array(asarray(adopted, dtype, device=target))
        return as_array(wrap(upload(obj, target, dtype)))

    result, spec = obj, obj._spec
    target = resolve_device(backend, device, spec.device)
    if target is not spec.device and not _can_hold(spec.device, dtype):
        result = conversion.transfer(result, device=target)
    if dtype is not None and (dtype != spec.dtype or spec.weak):
        result = astype(result, dtype)
    if target is not result._spec.device:
        result = conversion.transfer(result, device=target)
    if result is not obj and copy is False:
        raise ValueError("asarray: another dtype or device needs a copy")
    return astype(obj, spec.dtype) if copy and result is obj else result


def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike = None
) -> Tensor:
    """`x` in another dtype. Complex to real keeps the real part."""
    x, dtype = as_tensor(x), dtypes.as_dtype(dtype)
    spec = x._spec
    if dtype == dtypes.bool_ and spec.kind == "c":
        x = x != 0
    elif spec.kind == "c" and dtypes.KINDS[dtype] != "c":
        x = astype(pg.real(x), dtype)
    elif dtype != spec.dtype or spec.weak:
        x = of_same_kind(conversion.astype(x, dtype=dtype, weak=False), x)
    elif copy:
        x = x.clone()
    result: Tensor = x if device is None else asarray(x, device=device)
    return result


def _filling(shape: Shape, dtype: DType, device: Device, fill: Spec | None = None) -> cuts.Cut:
    """The way from a fill value, by default a number, to an array of it."""
    key = ("full", shape, dtype, id(device), fill)
    if (filling := cuts.known.get(key)) is None:
        repeat = cuts.Step("broadcast_to", (("shape", as_shape(shape, "full")),))
        filling = cuts.remember(key, fill or Spec((), dtype, device), [repeat, cuts.MATERIALIZE])
    return filling


def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    *,
    device: DeviceLike = None,
    backend: str | None = None,
    requires_grad: bool = False,
    **unused: Unpack[Storage],
) -> Tensor:
    """A tensor of `shape` filled with `fill_value`."""
    if unused:
        check_unused("full", unused, Storage)
    if type(fill_value) in SCALAR_SPECS and dtype is not None:
        number, target = cast(complex, fill_value), resolve_device(backend, device)
        filling = _filling(as_ints(shape), dtypes.as_dtype(dtype), target)
        fill = literal(number, filling.whole)
    else:
        fill = read(asarray(fill_value, dtype, device=device, backend=backend))
        filling = _filling(as_ints(shape), fill.spec.dtype, fill.spec.device, fill.spec)
    result = wrap(filling.take(fill))
    if not filling.spec.ndim:
        as_array(result)
    return result.requires_grad_() if requires_grad else result


def zeros(
    shape: ShapeLike,
    *more: int | DTypeLike,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    backend: str | None = None,
    requires_grad: bool = False,
    **unused: Unpack[Storage],
) -> Tensor:
    """A tensor of zeros: `zeros((2, 3), dtype)` as in NumPy, or `zeros(2, 3)` as in PyTorch."""
    if unused:
        check_unused("zeros", unused, Storage)
    if more:
        shape, dtype = shape_and_dtype(shape, more, dtype)
    dtype = float if dtype is None else dtype
    return full(shape, 0, dtype, device=device, backend=backend, requires_grad=requires_grad)


def ones(
    shape: ShapeLike,
    *more: int | DTypeLike,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    backend: str | None = None,
    requires_grad: bool = False,
    **unused: Unpack[Storage],
) -> Tensor:
    """A tensor of ones: `ones((2, 3), dtype)` as in NumPy, or `ones(2, 3)` as in PyTorch."""
    if unused:
        check_unused("ones", unused, Storage)
    if more:
        shape, dtype = shape_and_dtype(shape, more, dtype)
    dtype = float if dtype is None else dtype
    return full(shape, 1, dtype, device=device, backend=backend, requires_grad=requires_grad)


def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    *,
    device: DeviceLike = None,
    backend: str | None = None,
    requires_grad: bool = False,
    **unused: Unpack[Storage],
) -> Tensor:
    """A tensor with the shape, dtype and device of `x`, filled with `fill_value`."""
    if unused:
        check_unused("full_like", unused, Storage)
    spec = as_tensor(x)._spec
    return full(
        spec.shape,
        fill_value,
        spec.dtype if dtype is None else dtype,
        device=resolve_device(backend, device, spec.device),
        requires_grad=requires_grad,
    )


def zeros_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike = None,
    *,
    device: DeviceLike = None,
    backend: str | None = None,
    requires_grad: bool = False,
    **unused: Unpack[Storage],
) -> Tensor:
    """Zeros with the shape, dtype and device of `x`."""
    if unused:
        check_unused("zeros_like", unused, Storage)
    return full_like(x, 0, dtype, device=device, backend=backend, requires_grad=requires_grad)


def ones_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike = None,
    *,
    device: DeviceLike = None,
    backend: str | None = None,
    requires_grad: bool = False,
    **unused: Unpack[Storage],
) -> Tensor:
    """Ones with the shape, dtype and device of `x`."""
    if unused:
        check_unused("ones_like", unused, Storage)
    return full_like(x, 1, dtype, device=device, backend=backend, requires_grad=requires_grad)


# Uninitialized memory would differ from one backend to the next.
empty, empty_like = zeros, zeros_like


def arange(
    start: ArrayLike,
    /,
    stop: ArrayLike | None = None,
    step: ArrayLike = 1,
    dtype: DTypeLike = None,
    *,
    device: DeviceLike = None,
    backend: str | None = None,
    requires_grad: bool = False,
    **unused: Unpack[Storage],
) -> Tensor:
    """Evenly spaced values from `start` up to, but not including, `stop`."""
    if unused:
        check_unused("arange", unused, Storage)
    if stop is None:
        start, stop = 0, start
    bounds: list[Any] = [x.item() if hasattr(x, "item") else x for x in (start, stop, step)]
    first, last, stride = bounds
    if stride == 0:
        raise ValueError("arange: step must not be 0")
    exact = all(isinstance(bound, int) for bound in (first, last, stride))
    if is_free(last):  # `arange(0.0, n)` has a free length too
        first, stride = (
            int(x) if type(x) is float and x.is_integer() else x for x in (first, stride)
        )
    is_whole = all(isinstance(bound, int) for bound in (first, last, stride))
    count = -as_size((first - last) // stride) if is_whole else math.ceil((last - first) / stride)
    target = resolve_device(backend, device, device_among([start, stop, step]))
    result = iota(size=max(count, 0), device=target)
    if not exact:  # from the arguments themselves, which may carry derivatives
        start, step = (asarray(x, widest_float(target), device=target) for x in (start, step))
        result = start + result * step
    elif (first, stride) != (0, 1):
        result = first + result * stride
    result = asarray(result, (int if exact else float) if dtype is None else dtype)
    return result.requires_grad_() if requires_grad else result


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    backend: str | None = None,
    steps: int = 50,
    requires_grad: bool = False,
    **unused: Unpack[Storage],
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, differentiable in both."""
    if unused:
        check_unused("linspace", unused, Storage)
    (num,) = as_shape(axis_or_dim(num, steps, 50), "linspace")
    target = resolve_device(backend, device, device_among([start, stop]))
    bounds = [x if type(x) in SCALAR_SPECS else asarray(x, device=target) for x in (start, stop)]
    working = pg.result_type(*bounds, 1.0)
    if dtype is not None:
        working = dtypes.promote_pair(working, dtypes.as_dtype(dtype))
    start, stop = (asarray(x, dtypes.accumulator_of(working), device=target) for x in bounds)
    span = stop / 2 - start / 2  # halves, so that the widest ranges do not overflow
    positions = arange(num, device=target).reshape((num, *[1] * span.ndim))
    offset = positions * (span / max(num - endpoint, 1))
    result = start + offset + offset
    if endpoint and num >= 2:
        result = pg.where(positions == num - 1, stop, result)
    result = asarray(result, working if dtype is None else dtype)
    return result.requires_grad_() if requires_grad else result


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike = None,
    *,
    device: DeviceLike = None,
    backend: str | None = None,
    requires_grad: bool = False,
    **unused: Unpack[Storage],
) -> Tensor:
    """Ones on the `k`-th diagonal and zeros elsewhere."""
    if unused:
        check_unused("eye", unused, Storage)
    shape = as_shape((n_rows, n_rows if n_cols is None else n_cols), "eye")
    rows, columns = (arange(size, device=device, backend=backend) for size in shape)
    result = (rows.reshape(shape[0], 1) + k == columns).astype(float if dtype is None else dtype)
    return result.requires_grad_() if requires_grad else result


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A copy of another library's array, on the same kind of device unless told otherwise."""
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: {type(x).__name__} has no __dlpack__; use pg.asarray")
    if copy is False:
        raise BufferError("from_dlpack: data from outside plugrad is always copied")
    kind, index = x.__dlpack_device__()
    # PyTorch's capsules leave out a pending negation, such as that of `x.conj().imag`.
    array = x if is_torch_tensor(x) else dlpack.from_exporter(x)
    return asarray(array, device=device or ("cpu" if kind == dlpack.DLPACK_CPU else f"gpu:{index}"))
