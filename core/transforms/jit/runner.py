"""Running a capture: its graph, its writes to tensors, and then all else that a call leaves."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad.engine import context
from plugrad.engine.aliasing.writes import store
from plugrad.engine.autodiff.node import leaf_of
from plugrad.engine.cell import Cell, require_writable
from plugrad.engine.collector import collector_paused
from plugrad.engine.dispatch import bind
from plugrad.engine.exclusive import Postponement, overwriting
from plugrad.engine.forking import cached_property
from plugrad.engine.graph.evaluate import replay
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.resizing import instance, resized
from plugrad.engine.graph.substitution import Substitution
from plugrad.engine.history import same_history
from plugrad.engine.sizes.formulas import Values
from plugrad.engine.value import Value
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.jit.arguments import Arguments
from plugrad.transforms.jit.call import call as call_op
from plugrad.transforms.jit.capture import Capture
from plugrad.transforms.jit.donation import Compiled, compile_step
from plugrad.transforms.jit.obstacles import Obstacle
from plugrad.transforms.jit.replay import History, replayer
from plugrad.transforms.trees import is_mutable_array, write_to_array

Replay = Callable[..., list[Tensor]]


class _FailedCheck(Exception):
    """A graph has raised an error that its function might have caught. Nothing has changed."""


class Steps:
    """The code for a capture, which serves all its sizes. Each part is made when first needed."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.free_specs = tuple(spec for spec in capture.graph.output_specs if spec.symbols)

    @cached_property
    def compiled(self) -> Any:
        return compile_step(self._capture.graph, self._capture.wiring)

    @cached_property
    def on_arrays(self) -> Replay:
        return self._replayer(on_arrays=True)

    @cached_property
    def on_values(self) -> Replay:
        return self._replayer(on_arrays=False)

    def _replayer(self, on_arrays: bool) -> Replay:
        capture = self._capture
        parts = capture.graph, capture.wiring, capture.cells, capture.captured
        return replayer(*parts, capture.outcome.tallies, on_arrays)


class Runner:
    """Makes the calls of one capture, at these `values` of its free sizes."""

    def __init__(self, capture: Capture, steps: Steps, values: Values) -> None:
        self.capture, self._steps, self._values = capture, steps, values
        self.outcome, self._parts, self._specs = capture.outcome, capture.parts, steps.free_specs
        if capture.axes is not None:
            substitute = Substitution(capture.axes.symbols, values)
            self.outcome, self._specs = self.outcome.at(substitute), substitute(steps.free_specs)
            self._parts = {
                place: part._replace(cut=part.cut.substituted(substitute))
                for place, part in capture.parts.items()
            }
        outcome = self.outcome
        self._only_returns = not (outcome.stores or outcome.uses_containers or capture.parts)
        self._minds_arguments = bool(capture.changed_arguments) or capture.hands_out_arguments

    def bare_step(self) -> Replay | None:
        """The compiled step, if a call on plain tensors needs nothing around it."""
        step, overwritten = vars(self).get("_on_arrays", (None, ()))
        return step if self._only_returns and not overwritten else None

    def compiled(self) -> Compiled:
        """The function of arrays that a call outside the tape and any transform runs."""
        with collector_paused():
            return Compiled(*resized(self._steps.compiled, self._values))

    def run(self, call: Arguments, arguments: list[Tensor], compile: bool = True) -> Any:
        """Read the cells, run the graph, commit the writes and return the result."""
        try:
            return self._run(call, arguments, compile)
        except _FailedCheck:
            return Obstacle.INHERENT

    def _run(self, call: Arguments, arguments: list[Tensor], compile: bool) -> Any:
        capture = self.capture
        overwritten: Sequence[int] = ()
        if not compile:
            step = self._dispatching(compile=False)
        elif capture.is_off_tape and context.current().scope is context.ROOT:
            step, overwritten = self._on_arrays
        else:
            step = self._as_op
        is_as_given = not self._minds_arguments or arguments is call.dynamic
        if self._only_returns and is_as_given and not overwritten:
            tensors, result = step(None, *arguments), self.outcome.result
            return tensors[0] if result.is_a_tensor else result.build(tensors)
        with Postponement() as signals:
            histories = [(x._value.node, x._value.level, x._grad) for x in arguments]
            if overwritten:
                signals.begin()
                known = [*arguments, *capture.cells]
                tensors = overwriting([known[n] for n in overwritten], step, None, *arguments)
            else:
                tensors = step(signals.begin, *arguments)
            self._write_back(call, arguments, histories)
            return self._conclude(call, arguments, tensors)

    def _write_back(self, call: Arguments, arguments: list[Tensor], histories: list[Any]) -> None:
        """Pass on what was written to the tensors that stood for views and for arrays."""
        for number in self.capture.changed_arguments:
            given, proxy, (node, level, grad) = (
                call.dynamic[number],
                arguments[number],
                histories[number],
            )
            is_written = number in self.capture.written_arguments
            if is_written and is_mutable_array(given):
                write_to_array(given, proxy)
            elif isinstance(given, Tensor) and given is not proxy:
                if is_written:
                    store(given, proxy._value, proxy._value.node is not node or level is not None)
                if proxy._grad is not grad:
                    given._grad = proxy._grad

    def _conclude(self, call: Arguments, arguments: list[Tensor], handed: list[Tensor]) -> Any:
        outcome = self.outcome
        given = dict(zip(map(id, arguments), call.dynamic, strict=True))
        tensors = [y if isinstance(y := given.get(id(x)), Tensor) else x for x in handed]
        for place, part in self._parts.items():
            tensors[place] = part.make(tensors[place], tensors)
        containers = (
            outcome.containers(tensors, call.containers()) if outcome.uses_containers else []
        )
        if outcome.stores:  # an array or a float that is merely put somewhere stays what it was
            outcome.store([given.get(id(x), x) for x in tensors], containers)
        return outcome.result.build(tensors, containers)

    def _step(self, replay: Replay, run: Callable[..., Any]) -> Replay:
        errors = self.capture.may_catch
        run = functools.partial(_catchable, errors, run) if errors else run
        return functools.partial(replay, run, self._specs)

    @cached_property
    def _on_arrays(self) -> tuple[Replay, list[int]]:
        """With the numbers of the cells whose arrays it overwrites."""
        run, overwritten = self.compiled()
        if lent := [value.data for value in self.capture.borrowed]:
            run = functools.partial(_unaliased, run, lent)
        origins = self.capture.wiring.origins
        return self._step(self._steps.on_arrays, run), [origins[i].cell for i in overwritten]

    @cached_property
    def _as_op(self) -> Replay:
        return self._dispatching(compile=True)

    def _dispatching(self, compile: bool) -> Replay:
        graph = instance(self.capture.graph, self._values)
        run = functools.partial(_dispatch, self.capture, graph, compile)
        return self._step(self._steps.on_values, run)


def _dispatch(
    capture: Capture, graph: Graph, compile: bool, values: list[Value], holders: list[Cell]
) -> list[Value]:
    """Go through dispatch, so that the tape and any running transform see the call."""
    # The tape may keep its operands, so it cannot be given the user's own arrays.
    values = [Value(v.data.copy(), v.spec) if v in capture.borrowed else v for v in values]
    now = context.current()
    # The function may have turned the tape on; the graph knows where it was off.
    turns_on = capture.is_taped and now.stopped >= now.scope.order
    with context.changed(stopped=-1 if turns_on else now.stopped):
        params = (("graph", graph),)
        is_one_op = compile and capture.graph.equations
        outputs = bind(call_op, values, params) if is_one_op else replay(graph, values)
        for position, (sink, holder) in enumerate(zip(capture.wiring.sinks, holders, strict=True)):
            outputs[position] = _with_history(outputs[position], sink.history, holder)
            if sink.kind == "value":
                require_writable(holder, outputs[position])
    return outputs


def _catchable(errors: tuple[type[Exception], ...], run: Callable[..., Any], *inputs: Any) -> Any:
    try:
        return run(*inputs)
    except errors as error:
        raise _FailedCheck from error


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


def _with_history(value: Value, kind: History, cell: Cell) -> Value:
    """Give an output of the graph the place on the tape that it had in the trace."""
    if kind == "computed":
        return value
    if kind == "same" and cell._value.node is not None:
        return same_history(cell._value, value)
    if value.level is not None:
        return value
    return value.with_node(leaf_of(cell) if kind == "leaf" else None)
