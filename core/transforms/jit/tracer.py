"""Tracing a jitted function for one call, on twins of its arguments."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from plugrad.engine import context
from plugrad.engine.aliasing.copies import as_array, is_scalar
from plugrad.engine.aliasing.views import View, place_of, strided_path, strides_of
from plugrad.engine.autodiff.node import history, leaf_of
from plugrad.engine.cell import read
from plugrad.engine.collector import collector_paused
from plugrad.engine.errors import TraceError
from plugrad.engine.sizes.asking import same
from plugrad.engine.sizes.symbols import GivenUp
from plugrad.engine.spec import Shape, Spec
from plugrad.engine.value import Value
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.jit.arguments import Arguments, Copies, of_class
from plugrad.transforms.jit.cache import Entry
from plugrad.transforms.jit.capture import Capture
from plugrad.transforms.jit.free_axes import FreeAxes
from plugrad.transforms.jit.guards import Observer, tensors_near
from plugrad.transforms.jit.plain import input_device
from plugrad.transforms.jit.stray_sizes import NeedsFixedSizes


class Request(NamedTuple):
    """How to trace a call.

    Attributes:
        classes: Those of `FreeAxes`, or none to keep every size fixed.
        pinned: The arguments that the function also reaches by itself, by position, if known.
        has_company: Whether other threads are running, and may change what the function uses.
    """

    classes: Sequence[Any] = ()
    pinned: dict[int, Tensor] | None = None
    is_export: bool = False
    has_company: bool = False


def _stand_in(tensor: Tensor, shape: Shape) -> Tensor:
    """A twin to trace with, so that the trace can tell an argument from a closed-over tensor."""
    value, is_view = read(tensor), type(tensor._scope) is View
    is_leaf, is_resized = history(value, tensor) == "leaf", not same(shape, value.spec.shape)
    if is_resized:
        spec = Spec(shape, value.spec.dtype, value.spec.device, value.spec.weak)
        value = Value(value.data, spec, value.node, value.level)
    twin = of_class(tensor, value)
    twin._grad = tensor._grad
    if is_leaf:
        twin._value = value.with_node(leaf_of(twin))
        twin._value.node.hooks = value.node.hooks
    if not is_resized and strides_of(tensor) is not None:
        place_of(twin).outer = strided_path(tensor)
    return as_array(twin) if is_view or not is_scalar(tensor) else twin


def _free_axes(
    tensors: Sequence[Tensor], fixed: Container[int], request: Request
) -> FreeAxes | None:
    """Those asked for, except in the tensors whose ids are `fixed`."""
    owners = [(x, length) for x in tensors for length in read(x).spec.shape]
    pairs = zip(owners, request.classes, strict=False)
    classes = [None if id(x) in fixed else kind for (x, _), kind in pairs]
    if all(kind is None for kind in classes):
        return None
    return FreeAxes(tuple(length for _, length in owners), classes, request.is_export)


def _twins(tensors: Sequence[Tensor], axes: FreeAxes | None) -> dict[int, Tensor]:
    shapes = [read(x).spec.shape for x in tensors]
    if axes is not None:
        shapes = axes.shapes(map(len, shapes))
    return {id(x): _stand_in(x, shape) for x, shape in zip(tensors, shapes, strict=True)}


class Tracer:
    """Makes the traces of one function, each with what the earlier ones have found."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._suspects: set[int] = set()
        self._assignments: set[Any] = set()

    def trace(self, call: Arguments, request: Request) -> Entry:
        """With fixed sizes if free ones will not do. So an error names the true sizes."""
        try:
            return self.trace_as_asked(call, request)
        except NeedsFixedSizes as reason:
            why_fixed = str(reason)
        entry = self.trace_as_asked(call, request._replace(classes=()))
        entry.why_fixed = why_fixed
        return entry

    def trace_as_asked(self, call: Arguments, request: Request) -> Entry:
        function, statics, pinned = self._function, call.statics, request.pinned
        own = call.dynamic[: len(call.dynamic) - call.carried_count]
        is_all_plain = all(isinstance(x, Tensor) and not x.requires_grad for x in own)
        near = [] if is_all_plain else tensors_near(function, statics)
        device = input_device([*call.dynamic, *near])
        tensors = call.tensors(device)
        if pinned is None:
            reached = {id(x) for x in near if type(x._scope) is not View}
            pinned = {i: x for i, x in enumerate(own) if id(x) in reached and x.requires_grad}
        themselves = {id(x): x for x in pinned.values()}
        axes = _free_axes(tensors, themselves, request)
        twins = _twins(tensors, axes) | themselves
        capture = self._capture(Copies(call, [twins[id(x)] for x in tensors]), request, axes)
        entry = Entry(capture, pinned, device, self)
        if entry.is_misaliased(call.by_value(device)):
            capture.undo()
            shared = {i: x for i, x in enumerate(tensors) if id(x) in capture.cell_ids}
            shared = {i: x for i, x in shared.items() if type(x._scope) is not View}
            return self.trace_as_asked(call, request._replace(pinned=pinned | shared))
        if axes and not request.is_export and (reason := capture.obstacle_to_free_sizes(call)):
            capture.undo()
            if capture.impurity:  # it must not run twice
                raise TraceError(f"jit: {reason}, and {capture.impurity}")
            raise NeedsFixedSizes(reason)
        return entry

    def _capture(self, copies: Copies, request: Request, axes: FreeAxes | None) -> Capture:
        function, call = self._function, copies.call
        confirmed = self._assignments if request.has_company else None
        # The finalizers of older garbage would be taken for code that the function runs.
        with collector_paused(), copies.carried():
            observer = Observer(function, call.statics, self._suspects, call.carried)
            options = observer, confirmed, request.is_export, axes
            if axes is not None:  # it can be traced again only if nothing has happened yet
                observer.before_impurity = axes.symbols.give_up
            try:
                capture = context.run(lambda: Capture(function, copies, *options))
            except GivenUp as reason:
                raise NeedsFixedSizes(str(reason)) from None
            except Exception as error:
                if axes is None or isinstance(error, NeedsFixedSizes):
                    raise
                raise NeedsFixedSizes(f"with free sizes it raises {error!r}") from error
        self._suspects = capture.suspects
        self._assignments |= capture.assignments
        return capture
