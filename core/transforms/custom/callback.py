"""`pure_callback`: code that cannot be traced, as an op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plugrad.engine import dtypes
from plugrad.engine.op import Op
from plugrad.engine.plugins.selection import default_device
from plugrad.engine.spec import Spec
from plugrad.transforms import trees


class _HostCall(NamedTuple):
    function: Callable[..., Any]
    arguments: trees.TreeDef
    results: trees.TreeDef


def _call_host(*arrays: np.ndarray, call: _HostCall, specs: Sequence[Spec]) -> Sequence[Any]:
    result = call.function(*call.arguments.unflatten(map(np.array, arrays)))
    leaves = trees.flatten_like(call.results, result, "pure_callback: the callback's result")
    for leaf, spec in zip(leaves, specs, strict=True):
        if np.shape(leaf) != spec.shape:
            raise ValueError(f"pure_callback: expected shape {spec.shape}, got {np.shape(leaf)}")
    return leaves


def _no_derivative(*args: Any, **params: Any) -> Any:
    raise NotImplementedError(
        "pure_callback has no derivative. Call it from a function with custom_jvp or custom_vjp, "
        "or pass its arguments through pg.stop_gradient"
    )


_callback = Op(
    "pure_callback",
    lambda *operands, call, specs: specs,
    jvp=_no_derivative,
    host=_call_host,
    multiple=True,
    max_plans=64,  # each keeps a user's function alive
)


def pure_callback(callback: Callable[..., Any], result_like: Any, *args: Any) -> Any:
    """Call `callback(*args)` on NumPy arrays, also under `jit`, `vmap` and custom derivatives.

    Args:
        callback: It must be pure: it may be skipped or repeated.
        result_like: A pytree of tensors or arrays with the shapes and dtypes of the result.

    >>> pg.jit(lambda x: pg.pure_callback(np.cbrt, x, x))(8.0).item()
    2.0
    """
    leaves, arguments = trees.flatten(args)
    operands = trees.to_tensors(leaves, "pure_callback: the arguments")
    device = operands[0].device if operands else default_device()
    examples, results = trees.flatten(result_like)
    if not all(hasattr(x, "shape") and hasattr(x, "dtype") for x in examples):
        raise TypeError("pure_callback: result_like must hold tensors or arrays, as in np.empty(3)")
    specs = tuple(Spec(tuple(x.shape), dtypes.as_dtype(x.dtype), device) for x in examples)
    call = _HostCall(callback, arguments, results)
    return results.unflatten(_callback.apply(*operands, call=call, specs=specs))
