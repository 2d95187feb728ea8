"""Calls that update large tensors where they lie: weights, optimizer state, a cache of keys."""

from __future__ import annotations

import dataclasses
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plugrad.engine.cell import Cell
from plugrad.engine.graph.executable import Executable
from plugrad.engine.graph.ir import Graph
from plugrad.engine.references import is_sole_holder
from plugrad.engine.value import Value
from plugrad.transforms.jit.replay import Origin, Wiring

MIN_BYTES = 2**16  # a smaller tensor is as quick to copy


@dataclasses.dataclass(frozen=True)
class Compiled:
    """A function of arrays, and the positions of the inputs that it overwrites."""

    run: Executable
    overwritten: Sequence[int] = ()


def replaced_inputs(graph: Graph, wiring: Wiring) -> dict[int, int]:
    """For each output that is the next value of a large tensor, the input that is its last."""
    positions = {origin: position for position, origin in enumerate(wiring.origins)}
    return {
        output: positions[Origin(sink.cell)]
        for output, (sink, spec) in enumerate(zip(wiring.sinks, graph.output_specs, strict=True))
        if sink.kind == "value" and spec.nbytes >= MIN_BYTES and Origin(sink.cell) in positions
    }


def compile_in_place(graph: Graph, candidates: Mapping[int, int]) -> Compiled | None:
    """See `Backend.compile_in_place`."""
    compiled = graph.equations[0].plan.device.backend.compile_in_place(graph, candidates)
    return Compiled(*compiled) if compiled else None


def compile_whole(graph: Graph, candidates: Mapping[int, int]) -> Compiled:
    """In place if there are `candidates` and the backend can, and else in the usual way."""
    in_place = compile_in_place(graph, candidates) if candidates and graph.equations else None
    return in_place or Compiled(graph.compiled)


def overwriting(
    call: Callable[..., Any], numbers: Sequence[int], cells: Sequence[Cell], *arguments: Cell
) -> Any:
    """`call(*arguments)`, once the cells with these `numbers` alone hold their arrays."""
    for number in numbers:
        cell = arguments[number] if number < len(arguments) else cells[number - len(arguments)]
        if not is_sole_holder(cell):
            _give_own_array(cell)
    if threading.current_thread() is not threading.main_thread():
        return call(*arguments)
    # Ctrl-C waits for the commit, or the windows would be written and the rest not.
    interrupts: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, frame: interrupts.append(number))
    try:
        return call(*arguments)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL if handler is None else handler)
        if interrupts:
            signal.raise_signal(signal.SIGINT)


def _give_own_array(cell: Cell) -> None:
    value = cell._value
    backend, device = value.spec.device.backend, value.spec.device.name
    array = backend.from_numpy(np.array(backend.to_numpy(value.data), order="C"), device)
    cell._value = Value(array, value.spec, value.node)
