"""Calls that update large tensors where they lie: weights, optimizer state, a cache of keys."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad.engine.cell import Cell
from plugrad.engine.graph.ir import Graph
from plugrad.engine.references import is_sole_holder
from plugrad.engine.value import Value
from plugrad.transforms.jit.replay import Origin, Wiring

MIN_BYTES = 2**16  # a smaller tensor is as quick to copy


def compile_in_place(graph: Graph, wiring: Wiring) -> tuple[Callable[..., Any], list[int]] | None:
    """The backend's function for `graph`, and the numbers of the cells that it overwrites."""
    positions = {origin: position for position, origin in enumerate(wiring.origins)}
    candidates = {
        output: positions[Origin(sink.cell)]
        for output, (sink, spec) in enumerate(zip(wiring.sinks, graph.output_specs, strict=True))
        if sink.kind == "value" and spec.nbytes >= MIN_BYTES and Origin(sink.cell) in positions
    }
    if not candidates:
        return None
    backend = graph.output_specs[next(iter(candidates))].device.backend
    if (compiled := backend.compile_in_place(graph, candidates)) is None:
        return None
    return compiled[0], [wiring.origins[position].cell for position in compiled[1]]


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
