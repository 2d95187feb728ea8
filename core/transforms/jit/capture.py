"""One trace of a function: when it may be replayed, and replaying it."""

from __future__ import annotations

import copy
import functools
import gc
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from plugrad.engine import context
from plugrad.engine.autodiff.node import history, leaf_of
from plugrad.engine.cell import Cell, Detour, read, require_writable
from plugrad.engine.collector import collector_paused
from plugrad.engine.dispatch import bind
from plugrad.engine.graph.evaluate import replay
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import Trace
from plugrad.engine.mutation import same_history
from plugrad.engine.value import Value
from plugrad.functions.tensor.lost_writes import note_missed_parts, warn_if_base_is_missed
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.random_bits import random_bits
from plugrad.transforms import trees
from plugrad.transforms.jit.call import call
from plugrad.transforms.jit.guards import Guards, Observer
from plugrad.transforms.jit.in_place import Compiled, compile_whole, overwriting, replaced_inputs
from plugrad.transforms.jit.journal import Journal, Result, result_of
from plugrad.transforms.jit.replay import History, replayer, unchanged

_LARGE = 1000  # equations


def fingerprint(tensor: Cell) -> tuple[Any, ...]:
    """All that a trace can learn about a tensor without reading its elements."""
    value = tensor._value
    if value.node is None and value.level is None:
        return (value.spec,)
    kind = history(value, tensor)
    return value.spec, kind, value.node.hooks if kind == "leaf" else ()


class Capture:
    """One trace of `function(*arguments)`. `impurity` says why it cannot be replayed, if so."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Tensor],
        observer: Observer,
        compile: Callable[[Graph, Mapping[int, int]], Compiled] = compile_whole,
    ) -> None:
        self._compile = compile
        trace = Trace()
        trace.observer = observer
        try:
            with trace.running(vmaps=()):
                # The finalizers of older garbage would be taken for code that the function runs.
                with collector_paused(), observer:
                    result = function(*arguments)
                journal = Journal(trace, arguments, self._take_apart(result))
                del result
            self.guards = Guards(observer)
            self._settle_survivors(trace, journal)
            self.graph, self.wiring, self.captured = journal.close()
            self.has_hooks, self._probes = trace.has_hooks, list(trace.probes.items())
        finally:
            trace.release()
        self.cells, self.grads_seen = journal.cells, journal.grads_seen
        self.cell_ids = set(map(id, self.cells))
        self._fingerprints = list(map(fingerprint, self.cells))
        self._is_unchanged = unchanged(self.cells)
        self._summarize()
        for number, of_grad in self.wiring.origins:
            if number >= self.wiring.arity and not of_grad:
                _compact(self.cells[number - self.wiring.arity])

    def _take_apart(self, result: Any) -> list[Result]:
        leaves, self._structure = trees.flatten(result)
        if any(callable(leaf) and not isinstance(leaf, type) for leaf in leaves):
            raise TypeError("jit: a jitted function cannot return a function; call it inside")
        tensors = {i: trees.strong(x) for i, x in enumerate(leaves) if isinstance(x, Tensor)}
        self._arrays_at = [i for i, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)]
        self._leaves: list[Any] = [None if i in tensors else leaf for i, leaf in enumerate(leaves)]
        self._returned_at = list(tensors)
        self._returns_a_tensor = self._structure.is_leaf() and bool(tensors)
        return [result_of(read(tensor), tensor) for tensor in tensors.values()]

    def _settle_survivors(self, trace: Trace, journal: Journal) -> None:
        """Tensors that the trace made and that still exist were stored somewhere, or are garbage.

        Storing one changes a guarded slot, unless it goes into a log or a returned object.
        """
        survivors = [cell for reference in trace.born if (cell := reference()) is not None]
        self.impurity = self.guards.impurity
        if (
            not self.impurity
            and survivors
            and _holds_any([*self.guards.logs, *self._leaves], survivors)
        ):
            self.impurity = "it stores a new tensor outside itself; return it, or write x[...] = v"
        for cell in survivors if self.impurity else ():
            if isinstance(cell._scope, Detour):
                cell._scope.trace, cell._scope.made_in = None, context.current().scope
            if cell._value.data is not None and cell._value.level is None:
                journal.add_escapee(cell)

    def _summarize(self) -> None:
        wiring = self.wiring
        histories = {sink.history for sink in wiring.sinks}
        written = [sink for sink in wiring.sinks if sink.kind in ("value", "grad value")]
        self.is_taped = "computed" in histories
        self._is_off_tape = histories <= {None, "same"}
        self.draws = any(equation.op is random_bits for equation in self.graph.walk())
        self.writes = bool(wiring.cleared_grads) or any(s.kind != "returned" for s in wiring.sinks)
        self.may_alias_grads = bool(written) and any(spec for _, spec in self.grads_seen)
        # Whether it matters if an argument is also one of `cells`.
        has_leaves = any(history(cell._value, cell) == "leaf" for cell in self.cells)
        self.minds_aliasing = self.writes or has_leaves
        self._written_arguments = [
            sink.cell for sink in written if sink.kind == "value" and sink.cell < wiring.arity
        ]

    def mismatch(self, arguments: Sequence[Tensor]) -> str | None:
        """What has changed since the trace, apart from the arguments' own key, or None."""
        if not (self._is_unchanged() and context.current().scope is context.ROOT):
            if list(map(fingerprint, self.cells)) != self._fingerprints:
                return "the shape, dtype, device or requires_grad of a tensor that it uses"
            if context.current().scope is not context.ROOT and not hasattr(self, "graph"):
                return "the transforms that it runs under"
        if self.grads_seen:
            known = [*arguments, *self.cells]
            for number, spec in self.grads_seen:
                grad = known[number]._grad
                if (None if grad is None else grad._value.spec) is not spec:
                    return "whether a .grad is None"
        for probe, expected in self._probes:
            if probe() is not expected:
                return probe.__name__
        return self.guards.failure()

    def lightened(self) -> Capture:
        """The same without its graph, if that is large and compiled. It serves plain calls."""
        fields = vars(self)
        if not {"graph", "_run_on_arrays"} <= fields.keys() or len(self.graph.equations) < _LARGE:
            return self
        light = copy.copy(self)
        del light.graph
        vars(light).pop("_run_as_op", None)
        return light

    def reaches_a_grad_twice(self, arguments: Sequence[Tensor]) -> bool:
        """Whether a `.grad` that it reads is also an argument, closed over or another `.grad`."""
        known = [*arguments, *self.cells]
        grads = [id(known[number]._grad) for number, spec in self.grads_seen if spec is not None]
        return len({*grads}.difference(map(id, known))) < len(grads)

    def same_program(self, other: Capture) -> bool:
        """Whether two traces compute the same thing on the same cells."""

        def summary(capture: Capture) -> tuple[Any, ...]:
            cells = list(map(id, capture.cells))
            return capture.graph, cells, capture.wiring, repr(capture._leaves)

        return summary(self) == summary(other)

    def result_outline(self) -> tuple[list[Any], trees.TreeDef]:
        """The leaves of the function's result, with None for each tensor, and its structure."""
        return self._leaves, self._structure

    def input_arrays(self, arguments: Sequence[Tensor]) -> list[Any]:
        """The arrays that a call would give to the graph."""
        known: list[Any] = [*arguments, *self.cells]
        cells = [known[n]._grad if of_grad else known[n] for n, of_grad in self.wiring.origins]
        return [value.data for value in (*(cell._value for cell in cells), *self.captured)]

    def run(self, arguments: Sequence[Tensor], compile: bool = True) -> Any:
        """Read the cells, run the graph, commit the writes and return the results."""
        for number in self._written_arguments:
            warn_if_base_is_missed(arguments[number], as_torch=False)
        if not compile:
            tensors = self._replayer(functools.partial(self._dispatch, False), False)(*arguments)
        elif self._is_off_tape and context.current().scope is context.ROOT:
            tensors = self._run_on_arrays(*arguments)
        else:
            tensors = self._run_as_op(*arguments)
        for number in self._written_arguments:
            note_missed_parts(arguments[number])
        if self._returns_a_tensor:
            return tensors[0]
        leaves = self._leaves.copy()
        for position in self._arrays_at:
            leaves[position] = leaves[position].copy()
        for position, tensor in zip(self._returned_at, tensors, strict=True):
            leaves[position] = tensor
        return self._structure.unflatten(leaves)

    def _replayer(self, run: Callable[..., Any], on_arrays: bool) -> Callable[..., list[Tensor]]:
        return replayer(self.graph, self.wiring, self.cells, self.captured, run, on_arrays)

    @functools.cached_property
    def _run_on_arrays(self) -> Callable[..., list[Tensor]]:
        with collector_paused():
            compiled = self._compile(self.graph, replaced_inputs(self.graph, self.wiring))
        run = compiled.run
        overwritten = [self.wiring.origins[position].cell for position in compiled.overwritten]
        if lent := [value.data for value in self.guards.borrowed]:
            run = functools.partial(_unaliased, run, lent)
        call = self._replayer(run, True)
        return (
            functools.partial(overwriting, call, overwritten, self.cells) if overwritten else call
        )

    @functools.cached_property
    def _run_as_op(self) -> Callable[..., list[Tensor]]:
        return self._replayer(functools.partial(self._dispatch, True), False)

    def _dispatch(self, compile: bool, values: list[Value], holders: list[Cell]) -> list[Value]:
        """Go through dispatch, so that the tape and any running transform see the call."""
        # The tape may keep its operands, so it cannot be given the user's own arrays.
        values = [Value(v.data.copy(), v.spec) if v in self.guards.borrowed else v for v in values]
        # The function may have turned the tape on; the graph knows where it was off.
        with context.changed(grad_enabled=self.is_taped or context.current().grad_enabled):
            params = (("graph", self.graph),)
            outputs = bind(call, values, params) if compile else replay(self.graph, values)
        for position, (sink, holder) in enumerate(zip(self.wiring.sinks, holders, strict=True)):
            outputs[position] = _with_history(outputs[position], sink.history, holder)
            if sink.kind in ("value", "grad value"):
                require_writable(holder, outputs[position])
        return outputs


def _compact(cell: Cell) -> None:
    """A weight that was loaded transposed is laid out anew now, and not at every call."""
    value = cell._value
    if value.level is None:  # the elements stay, and so must the value, by which views know that
        value.data = value.spec.device.backend.compacted(value.data)


def _unaliased(
    run: Callable[..., Sequence[Any]], lent: list[np.ndarray], *arrays: Any
) -> list[Any]:
    """`run`, with a copy of any result that is a view of an array that the user may change."""
    return [
        result.copy()
        if isinstance(result, np.ndarray) and any(np.may_share_memory(result, x) for x in lent)
        else result
        for result in run(*arrays)
    ]


def _holds_any(roots: Iterable[Any], cells: Sequence[Cell]) -> bool:
    wanted, stack, seen = set(map(id, cells)), list(roots), set()
    while stack:
        obj = stack.pop()
        if id(obj) in wanted:
            return True
        is_shared = isinstance(obj, type | types.ModuleType | Cell)
        if id(obj) not in seen and not is_shared:
            seen.add(id(obj))
            is_function = isinstance(obj, types.FunctionType)
            stack += (obj.__closure__ or ()) if is_function else gc.get_referents(obj)
    return False


def _with_history(value: Value, kind: History, cell: Cell) -> Value:
    """Give an output of the graph the place on the tape that it had in the trace."""
    if kind == "computed":
        return value
    if kind == "same" and cell._value.node is not None:
        return same_history(cell._value, value)
    if value.level is not None:
        return value
    return value.with_node(leaf_of(cell) if kind == "leaf" else None)
