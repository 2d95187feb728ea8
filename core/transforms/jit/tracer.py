"""Tracing a jitted function for one call, on twins of its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plugrad.engine import context
from plugrad.engine.aliasing.copies import as_array, is_scalar
from plugrad.engine.aliasing.views import View, place_of, strided_path, strides_of
from plugrad.engine.autodiff.node import history, leaf_of
from plugrad.engine.cell import read
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.jit.arguments import Arguments, Copies, of_class
from plugrad.transforms.jit.cache import Entry
from plugrad.transforms.jit.capture import Capture
from plugrad.transforms.jit.endings import Endings
from plugrad.transforms.jit.guards import Observer, tensors_near
from plugrad.transforms.jit.in_place import compile_whole
from plugrad.transforms.jit.plain import input_device
from plugrad.transforms.jit.runner import Runner


def _stand_in(tensor: Tensor) -> Tensor:
    """A twin to trace with, so that the trace can tell an argument from a closed-over tensor."""
    value, is_view = read(tensor), type(tensor._scope) is View
    twin = of_class(tensor, value)
    twin._grad = tensor._grad
    if history(value, tensor) == "leaf":
        twin._value = value.with_node(leaf_of(twin))
        twin._value.node.hooks = value.node.hooks
    if strides_of(tensor) is not None:
        place_of(twin).outer = strided_path(tensor)
    return as_array(twin) if is_view or not is_scalar(tensor) else twin


class Tracer:
    """Makes the traces of one function, each with what the earlier ones have found."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._endings = function, Endings()
        self._suspects: set[int] = set()
        self._assignments: set[Any] = set()

    def trace(
        self,
        call: Arguments,
        pinned: dict[int, Tensor] | None = None,
        shapes_change: bool = False,
        is_export: bool = False,
        has_company: bool = False,
    ) -> Entry:
        """`pinned` are the arguments that the function also reaches by itself, by position.

        With `has_company`, other threads are running, and may change what the function uses.
        """
        function, statics = self._function, call.statics
        own = call.dynamic[: len(call.dynamic) - call.carried_count]
        is_all_plain = all(isinstance(x, Tensor) and not x.requires_grad for x in own)
        near = [] if is_all_plain else tensors_near(function, statics)
        device = input_device([*call.dynamic, *near])
        tensors = call.tensors(device)
        if pinned is None:
            reached = {id(x) for x in near if type(x._scope) is not View}
            pinned = {i: x for i, x in enumerate(own) if id(x) in reached and x.requires_grad}
        twins = {id(x): _stand_in(x) for x in tensors} | {id(x): x for x in pinned.values()}
        copies = Copies(call, [twins[id(tensor)] for tensor in tensors])
        with copies.carried():
            observer = Observer(function, statics, self._suspects, call.carried)
            confirmed = self._assignments if has_company else None
            capture = context.run(lambda: Capture(function, copies, observer, confirmed, is_export))
        self._suspects = capture.suspects
        self._assignments |= capture.assignments
        runner = Runner(capture, self._endings.compile if shapes_change else compile_whole)
        entry = Entry(runner, pinned, device, self)
        if entry.is_misaliased(call.by_value(device)):
            capture.undo()
            shared = {i: x for i, x in enumerate(tensors) if id(x) in capture.cell_ids}
            shared = {i: x for i, x in shared.items() if type(x._scope) is not View}
            return self.trace(call, pinned | shared, shapes_change, is_export, has_company)
        return entry
