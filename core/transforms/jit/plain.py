"""Calling a jitted function with no trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plugrad.engine import context
from plugrad.engine.cell import read
from plugrad.engine.errors import CrossesTrace
from plugrad.engine.plugins.selection import default_device
from plugrad.engine.spec import Device
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import trees
from plugrad.transforms.jit.arguments import Arguments, Copies, call_with
from plugrad.transforms.trees import is_mutable_array, write_to_array


def input_device(operands: Sequence[Any]) -> Device:
    """Plain arrays are adopted by the tensors that they will meet."""
    devices = [x._value.spec.device for x in operands if isinstance(x, Tensor)]
    default = default_device()
    return default if not devices or any(d is default for d in devices) else devices[0]


def run_uncompiled(function: Callable[..., Any], call: Arguments) -> Any:
    """Its arrays and floats become tensors, as they do for a trace."""
    if call.is_all_tensors:
        return call_with(function, call.tree)
    tensors = call.tensors(call.device or input_device(call.dynamic))
    copies = Copies(call, tensors)
    pairs = zip(call.dynamic, tensors, strict=True)
    # Holding a value keeps it from being overwritten in place, so a write shows.
    arrays = [(array, x, read(x)) for array, x in pairs if is_mutable_array(array)]
    result = copies.pass_to(function)
    for array, tensor, before in arrays:
        if read(tensor) is not before:
            if context.current().trace is not None:
                raise CrossesTrace("a jitted function inside a traced one writes to a plain array")
            write_to_array(array, tensor)
    copies.copy_back()
    return result


def run_as_given(function: Callable[..., Any], call: Arguments) -> Any:
    """Only the caller's own objects share their elements as they should."""
    return trees.adopt(call_with(function, call.tree), floats=False)
