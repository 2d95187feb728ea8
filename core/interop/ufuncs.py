"""The `__array_ufunc__` protocol: NumPy's and SciPy's ufuncs, and their methods."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine.dispatch import device_among
from plugrad.engine.sizes.size import Free
from plugrad.functions.arguments import ArrayLike, as_tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.interop import elementwise, statistics
from plugrad.interop.functions import Function, is_plain_array, resolve
from plugrad.interop.refusals import unsupported, write_out
from plugrad.ops.indexing import scatter_add

_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor ceil conj copysign cos cosh divide equal exp expm1
    floor floor_divide greater greater_equal hypot isfinite isinf isnan less less_equal log log10
    log1p log2 logaddexp logical_and logical_not logical_or logical_xor matmul maximum minimum
    multiply negative nextafter not_equal positive pow reciprocal remainder sign signbit sin sinh
    sqrt square subtract tan tanh trunc vecdot
"""
UFUNCS: dict[np.ufunc, Function | str] = {
    **{getattr(np, name): name for name in _SAME_NAME.split()},
    **elementwise.UFUNCS,
}
_REDUCTIONS: dict[np.ufunc, Function] = {
    np.add: statistics.sum,
    np.multiply: statistics.prod,
    np.maximum: statistics.max,
    np.minimum: statistics.min,
    np.logical_and: statistics.all,
    np.logical_or: statistics.any,
    np.logaddexp: pg.logsumexp,
}
_ACCUMULATIONS: dict[np.ufunc, Function] = {np.add: pg.cumsum, np.multiply: pg.cumprod}


def array_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """Carry out `ufunc.method(*inputs, **kwargs)` on the backend of the tensors among them."""
    outs = kwargs.pop("out", ())
    if any(map(_is_foreign, (*inputs, *outs))):
        return NotImplemented
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if not any(isinstance(x, Tensor) for x in inputs):
        device = device_among([*outs, kwargs.get("where")])
        inputs = (pg.asarray(inputs[0], device=device), *inputs[1:])
    if method == "at" and ufunc in (np.add, np.subtract):
        return _add_at(ufunc, *inputs)

    where = True
    if method in ("__call__", "outer"):
        where = kwargs.pop("where", True)
        if where is not True and not outs:
            raise TypeError(f"{name}: `where` needs `out`, to say what the other elements are")
        result = _call(ufunc, _crossed(*inputs) if method == "outer" else inputs, kwargs)
    elif method == "reduce" and ufunc in _REDUCTIONS:
        result = _REDUCTIONS[ufunc](*inputs, **_given({"axis": 0, **kwargs}))
    elif method == "accumulate" and ufunc in _ACCUMULATIONS:
        result = _ACCUMULATIONS[ufunc](*inputs, **{"axis": 0, **kwargs})
    else:
        raise unsupported(f"the ufunc method {name}")
    if len(outs) > 1:
        raise unsupported(f"the argument `out` of {name}")
    return write_out(name, outs[0], result, where) if outs else result


def _is_foreign(x: Any) -> bool:
    is_ours = isinstance(x, Tensor | Free) or is_plain_array(type(x))
    return not is_ours and hasattr(x, "__array_ufunc__")


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key != "dtype" or value is not None}


def _find(ufunc: np.ufunc) -> Function:
    if ufunc in UFUNCS:
        return resolve(UFUNCS[ufunc])
    # Whoever calls one of SciPy's ufuncs has imported it, so we never need to.
    name = ufunc.__name__
    exported = getattr(sys.modules.get("scipy.special"), name, None)
    # With SCIPY_ARRAY_API set, SciPy exports a wrapper in the ufunc's place.
    if getattr(exported, "__wrapped__", exported) is ufunc and name in pg.special.__all__:
        return resolve(f"special.{name}")
    raise unsupported(f"the ufunc {ufunc.__name__}")


def _call(ufunc: np.ufunc, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    function = _find(ufunc)
    if not options:
        return function(*inputs)
    if (dtype := options.pop("dtype", None)) is not None:
        inputs = tuple(x.astype(dtype) for x in as_tensors(inputs))
    passed = {"axis": options.pop("axis")} if "axis" in options else {}
    if unknown := options.keys() - {"casting", "order", "subok"}:
        raise unsupported(f"the argument `{min(unknown)}` of {ufunc.__name__}")
    return function(*inputs, **passed)


def _crossed(a: ArrayLike, b: ArrayLike) -> tuple[Tensor, Tensor]:
    a, b = as_tensors([a, b])
    return a.reshape((*a.shape, *[1] * b.ndim)), b


def _add_at(ufunc: np.ufunc, target: Any, key: Any, values: ArrayLike) -> None:
    current, values = as_tensors([target, values])
    size = current.size
    places = pg.arange(size, device=current.device).reshape(current.shape)[key]
    terms = pg.broadcast_to(values, places.shape).flatten()
    total = scatter_add(places.flatten(), terms, size=size).reshape(current.shape)
    write_out(f"{ufunc.__name__}.at", target, ufunc(current, total))
