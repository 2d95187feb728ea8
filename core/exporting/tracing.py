"""From a function and example arguments to a program: `jit`'s trace, with its cells by name."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import plugrad as pg
from plugrad.engine import context
from plugrad.engine.cell import read, wrap
from plugrad.engine.errors import TraceError
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.ir import Graph, Var
from plugrad.engine.sizes.symbols import SMALLEST
from plugrad.engine.spec import Spec
from plugrad.engine.value import Value
from plugrad.exporting import free_axes, names
from plugrad.exporting.formats import ExportedProgram, ExportError
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import leaf_names, trees
from plugrad.transforms.jit.arguments import Arguments, Static
from plugrad.transforms.jit.capture import Capture
from plugrad.transforms.jit.function import Jitted
from plugrad.transforms.jit.replay import Origin
from plugrad.transforms.jit.stray_sizes import NeedsFixedSizes
from plugrad.transforms.jit.tracer import Request

_ROOM = 12  # a multiple of the usual divisors, so that adding it keeps remainders


class Example(NamedTuple):
    """What the user said about the function's inputs and outputs."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    input_names: Sequence[str] | None
    output_names: Sequence[str] | None
    batch_axes: Any
    free_axes: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Program(ExportedProgram):
    """`freed()` is the same with a graph whose sizes are free, for the formats that know those."""

    freed: Callable[[], Program] | None = dataclasses.field(default=None, repr=False)


def trace_program(function: Callable[..., Any], example: Example) -> Program:
    """The program of `function`. It leaves every tensor as it was."""
    if not callable(function):
        raise TypeError(f"export: expected a function or a module, got {type(function).__name__}")
    if context.current().scope is not context.ROOT:
        raise TraceError("export: it cannot be called inside jit, grad or another transform")
    jitted = function if isinstance(function, Jitted) else Jitted(function, (), (), check=False)
    return _Exporter(jitted, example).program()


class _Exporter:
    def __init__(self, jitted: Jitted[..., Any], example: Example) -> None:
        self._jitted, self._example = jitted, example
        self._call = jitted._sort_arguments(*_untied(example.args, example.kwargs))
        self._axes = free_axes.named_axes(self._call, example.batch_axes, example.free_axes)

    def program(self, classes: Sequence[str | None] = ()) -> Program:
        function, call = self._jitted._function, self._call
        capture, arguments = _replayable_trace(self._jitted, call, classes)
        _require_steady_grads(capture)
        ports = _Ports(function, call, capture, arguments, self._example)
        return Program(
            getattr(function, "__name__", type(function).__name__),
            ports.graph(),
            tuple(ports.inputs),
            tuple(ports.outputs),
            {name: _elements(value) for name, (_, value) in ports.weights.items()},
            {name: _elements(value) for name, (_, value, _) in ports.state.items()},
            self._axes.get("batch", (None,) * len(arguments)),
            lambda size: self._at({"batch": size}).program(),
            self._freed if self._axes else None,
        )

    def _at(self, sizes: Mapping[str, int]) -> _Exporter:
        """The same with an example of these sizes."""
        call = self._call
        leaves = [leaf.value if type(leaf) is Static else leaf for leaf in call.leaves]
        for name in sizes.keys() & self._axes.keys():
            for position, axis in zip(call.positions, self._axes[name], strict=True):
                if axis is not None:
                    leaves[position] = _resized(pg.asarray(leaves[position]), axis, sizes[name])
        resized: Any = call.structure.unflatten(leaves)
        return _Exporter(self._jitted, self._example._replace(args=resized[0], kwargs=resized[1]))

    def _freed(self) -> Program:
        """A size as small as 1 or 2 is often special, so a larger one is tried first."""
        inputs = self._call.dynamic
        classes = free_axes.classes_of(self._axes, inputs)
        names = [name for name in dict.fromkeys(classes) if name is not None]
        sizes = {name: free_axes.size_of(self._axes[name], inputs) for name in names}

        def attempt(traced_at: Mapping[str, int]) -> Program:
            try:
                with free_axes.free_len():
                    program = self._at(traced_at).program(classes)
            except NeedsFixedSizes as reason:
                raise free_axes.refusal(str(reason)) from reason.__cause__
            assert program.graph.symbols is not None
            program.graph.symbols.names[:] = names
            free_axes.require_free(program.graph.symbols, tuple(sizes.values()))
            return program

        larger = {name: size + _ROOM * (size < _ROOM) for name, size in sizes.items()}
        if larger != sizes:
            with contextlib.suppress(ExportError):
                return attempt(larger)
        return attempt({name: max(size, SMALLEST) for name, size in sizes.items()})


def _untied(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Each tensor as a new one: an example given twice, or also closed over, is its own input."""
    leaves, structure = trees.flatten((args, kwargs))
    fresh = [
        x.detach().clone().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x
        for x in leaves
    ]
    return structure.unflatten(fresh)


def _resized(example: Tensor, axis: int, size: int) -> Tensor:
    """Its first row, repeated. A trace reads no elements, and a broadcast takes no memory."""
    shape = (*example.shape[:axis], size, *example.shape[axis + 1 :])
    row = pg.take(example.detach(), [0], axis=axis)
    return pg.broadcast_to(row, shape).requires_grad_(example.requires_grad)


def _replayable_trace(
    jitted: Jitted[..., Any], call: Arguments, classes: Sequence[str | None]
) -> tuple[Capture, list[Tensor]]:
    for _ in range(2):  # the first call may set things up, as an optimizer does its state
        entry = jitted._tracer.trace_as_asked(call, Request(classes, is_export=True))
        capture, arguments = entry.capture, call.tensors(entry.device)
        if capture.is_repeatable:
            return capture, arguments
        _give_values_to_stored_tensors(capture, arguments)
    reason = capture.impurity or capture.unsettled
    raise ExportError(f"export: the function is no fixed program, because {reason}")


def _give_values_to_stored_tensors(capture: Capture, arguments: Sequence[Tensor]) -> None:
    """A tensor that the trace left in the user's objects would otherwise be unusable."""
    sinks, cells = capture.wiring.sinks, [*arguments, *capture.cells]
    if all(sink.kind != "escapee" for sink in sinks):
        return
    arrays = capture.graph.interpreted(*capture.input_arrays(arguments))
    for sink, array, spec in zip(sinks, arrays, capture.graph.output_specs, strict=True):
        if sink.kind == "escapee" and sink.target is not None:
            cell = cells[sink.target.cell]
            cell._value, cell._scope = Value(array, spec), context.ROOT


def _require_steady_grads(capture: Capture) -> None:
    """A call that finds a `.grad` None and leaves one, or the reverse, differs from the next."""
    wiring = capture.wiring
    is_cleared = {owner: grad is None for owner, grad in wiring.grads}
    for cell, spec in capture.grads_seen:
        if cell >= wiring.arity and is_cleared.get(Origin(cell)) is (spec is not None):
            raise ExportError(
                "export: the function adds to a .grad that its next call would find different. "
                "Begin it with zero_grad(), or to accumulate, set each .grad to zeros beforehand"
            )


class _Ports:
    """The inputs and outputs of a trace, sorted by their roles and named."""

    def __init__(
        self,
        function: Callable[..., Any],
        call: Arguments,
        capture: Capture,
        arguments: Sequence[Tensor],
        example: Example,
    ) -> None:
        graph, wiring = capture.graph, capture.wiring
        self._equations = graph.equations
        before = dict(zip(wiring.origins, graph.inputs, strict=False))
        returned = [graph.outputs[position] for position in wiring.handed if type(position) is int]
        pairs = zip(wiring.sinks, graph.outputs, strict=True)
        after = {sink.target: var for sink, var in pairs if sink.target is not None}
        for leaf, grad in wiring.grads:
            if isinstance(leaf, Origin) and grad is not None:
                after[Origin(leaf.cell, of_grad=True)] = (
                    graph.outputs[grad]
                    if isinstance(grad, int)
                    else after.get(grad) or before[grad]
                )
        # A `.grad` that no call reads is dropped.
        after = {
            origin: var for origin, var in after.items() if not origin.of_grad or origin in before
        }

        self._names = _reserved(example)
        of_leaves = leaf_names.of_arguments(function, example.args, example.kwargs)
        inputs = self._chosen("input", example.input_names, [of_leaves[i] for i in call.positions])
        self.inputs = {
            name: before.pop(Origin(cell), Var(spec))
            for cell, (name, spec) in enumerate(
                zip(inputs, _specs(capture, arguments), strict=True)
            )
        }
        of_results = _result_names(capture)
        outputs = self._chosen("output", example.output_names, of_results)
        self.outputs = dict(zip(outputs, returned, strict=True))
        for cell, name in enumerate(inputs):
            if Origin(cell) in after:
                self.outputs[self._names.claim(f"new_{name}")] = after.pop(Origin(cell))

        self.weights: dict[str, tuple[Var, Value]] = {}
        self.state: dict[str, tuple[Var, Value, Var]] = {}
        known = names.of_tensors(function, capture.guards.variables())
        cells = [*arguments, *capture.cells]
        for origin in sorted({*before, *after}):
            owner, is_state = cells[origin.cell], origin in after
            name = known.get(id(owner), "state" if is_state else "weight")
            name = self._names.claim(f"{name}.grad" if origin.of_grad else name)
            holder = owner._grad if origin.of_grad else owner
            assert holder is not None
            value = read(holder)
            var = before.get(origin) or Var(value.spec)
            if is_state:
                _require_same_layout(name, var, after[origin])
                self.state[name] = var, value, after[origin]
            else:
                self.weights[name] = var, value
        for var, value in zip(graph.inputs[len(wiring.origins) :], capture.captured, strict=True):
            self.weights[self._names.claim("array")] = var, value
        if not self.outputs and not self.state:
            raise ExportError("export: the function returns no tensor and writes to none")

    def _chosen(self, role: str, given: Sequence[str] | None, defaults: list[str]) -> list[str]:
        if given is None:
            return list(map(self._names.claim, defaults))
        if len(given) != len(defaults):
            raise ValueError(f"export: {role}_names has {len(given)} names for {defaults}")
        return list(given)

    def graph(self) -> Graph:
        held = [var for var, _ in self.weights.values()]
        held += [var for var, _, _ in self.state.values()]
        outputs = [*self.outputs.values(), *(new for _, _, new in self.state.values())]
        return rewrite.prune(Graph([*self.inputs.values(), *held], self._equations, outputs))


def _specs(capture: Capture, arguments: Sequence[Tensor]) -> list[Spec]:
    """Those of the arguments as they were traced."""
    specs = [read(tensor).spec for tensor in arguments]
    if capture.axes is None:
        return specs
    shapes = capture.axes.shapes([spec.ndim for spec in specs])
    return [Spec(shape, x.dtype, x.device, x.weak) for shape, x in zip(shapes, specs, strict=True)]


def _reserved(example: Example) -> names.Names:
    lists = [example.input_names or (), example.output_names or ()]
    given = [name for chosen in lists for name in chosen]
    if any(isinstance(x, str) for x in lists) or not all(isinstance(x, str) and x for x in given):
        raise TypeError("export: input_names and output_names must be lists of non-empty strings")
    if len(set(given)) < len(given):
        raise ValueError(f"export: the names of inputs and outputs must differ, got {given}")
    return names.Names(given)


def _result_names(capture: Capture) -> list[str]:
    """Those of the tensors. Any other result is no part of the graph, and would be lost."""
    leaves, structure = capture.outcome.result.leaves, capture.outcome.result.structure
    found = leaf_names.of_results(structure.unflatten(range(len(leaves))))
    for name, leaf in zip(found, leaves, strict=True):
        if leaf is not None:
            raise TypeError(
                f"export: results must be tensors, alone or in tuples, lists and dicts, "
                f"but {name} is a {type(leaf).__name__}"
            )
    return found


def _require_same_layout(name: str, old: Var, new: Var) -> None:
    if (old.spec.shape, old.spec.dtype) != (new.spec.shape, new.spec.dtype):
        raise ExportError(f"export: the function changes {name} from {old.spec} to {new.spec}")


def _elements(value: Value) -> np.ndarray:
    return wrap(Value(value.data, value.spec)).numpy()
