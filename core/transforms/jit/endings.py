"""Compiling only the part of a step that a new shape changes.

Most of a training step's equations are the optimizer's, which do not depend on the batch. They come
as a `call`. That and all that follows from it is the step's *ending*, and the rest its *opening*.
Traces that end alike share the ending's machine code.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping
from typing import Any

from plugrad.engine.graph import rewrite
from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.transforms.jit.call import call
from plugrad.transforms.jit.in_place import Compiled, compile_in_place, compile_whole

MIN_EQUATIONS = 200  # fewer are quick to compile again


class Endings:
    """Those of one function, each for as long as a trace uses it."""

    def __init__(self) -> None:
        self._compiled = weakref.WeakValueDictionary[Hashable, Compiled]()

    def compile(self, graph: Graph, candidates: Mapping[int, int]) -> Compiled:
        """Like `compile_whole`, but as two calls if `graph` has a large ending."""
        called = [equation.params["graph"] for equation in graph.equations if equation.op is call]
        if sum(len(body.equations) for body in called) < MIN_EQUATIONS:
            return compile_whole(graph, candidates)
        graph = rewrite.inline(graph, lambda plan: False)  # or the opening would copy each weight
        opening, ending = _split(graph)
        if not opening.equations:
            return compile_whole(graph, candidates)

        # Only this way is no result of the opening a view of something that the ending overwrites.
        first = compile_in_place(opening, {}) if candidates else None
        inputs, outputs = _positions(ending.inputs), _positions(ending.outputs)
        replaced = {
            outputs[graph.outputs[output]]: inputs[graph.inputs[position]]
            for output, position in candidates.items()
            if first and graph.outputs[output] in outputs and graph.inputs[position] in inputs
        }
        key = ending, *replaced.items()
        second = self._compiled.get(key) or compile_whole(ending, replaced)
        self._compiled[key] = second
        return _joined(graph, opening, first or compile_whole(opening, {}), ending, second)


def _positions(variables: tuple[Var, ...]) -> dict[Var, int]:
    return {var: position for position, var in enumerate(variables)}


def _split(graph: Graph) -> tuple[Graph, Graph]:
    """The opening, which also gives the outputs that no equation makes, and the ending."""
    early: list[Equation] = []
    late: list[Equation] = []
    made_late: set[Var] = set()
    for equation in graph.equations:
        follows_an_effect = equation.has_effect and late  # effects keep their order
        if equation.op is call or follows_an_effect or not made_late.isdisjoint(equation.inputs):
            late.append(equation)
            made_late.update(equation.outputs)
        else:
            early.append(equation)
    results = dict.fromkeys(graph.outputs)
    ending = rewrite.subgraph(late, [var for var in results if var in made_late])
    given = set(graph.inputs)
    handed_on = dict.fromkeys(var for var in ending.inputs if var not in given)
    opening = rewrite.subgraph(early, [var for var in handed_on | results if var not in made_late])
    return opening, ending


def _joined(
    graph: Graph, opening: Graph, first: Compiled, ending: Graph, second: Compiled
) -> Compiled:
    """One function for `graph`. It keeps the inputs, then each call's results, in one list."""
    given = _positions(graph.inputs)
    made = _positions((*graph.inputs, *opening.outputs, *ending.outputs))
    first_reads = [given[var] for var in opening.inputs]
    second_reads = [given.get(var, made[var]) for var in ending.inputs]
    returned = [made[var] for var in graph.outputs]

    def run(*inputs: Any) -> list[Any]:
        arrays = list(inputs)
        arrays += first.run(*map(arrays.__getitem__, first_reads))
        arrays += second.run(*map(arrays.__getitem__, second_reads))
        return list(map(arrays.__getitem__, returned))

    return Compiled(run, [second_reads[position] for position in second.overwritten])
