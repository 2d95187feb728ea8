"""A traced program, taken through the passes that `jit` takes it through."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import plugrad as pg
from plugrad.backends.numpy.compiler.blueprint import Blueprint
from plugrad.backends.numpy.compiler.graph.prepare import Preparer
from plugrad.backends.numpy.compiler.graph.updates import checks_first
from plugrad.engine.graph.ir import Equation, Graph
from plugrad.engine.graph.rewrite import simplify
from plugrad.engine.plugins.backend import Backend
from plugrad.exporting.formats import ExportedProgram

_WORTH_OVERWRITING = 2**16  # bytes: a smaller tensor is as quick to copy


class Planned(NamedTuple):
    """`inputs` and `outputs` name those of the blueprint. A state's name is among both."""

    graph: Graph
    blueprint: Blueprint
    inputs: list[str]
    outputs: list[str]
    in_place: set[str]  # the state whose new value is written over the old


def plan(program: ExportedProgram, threads: int) -> Planned:
    inputs = [*program.inputs, *program.weights, *program.state]
    named = zip([*program.outputs, *program.state], program.graph.outputs, strict=True)
    results = {name: var for name, var in named if var.spec.size}
    graph = Graph(program.graph.inputs, program.graph.equations, [*results.values()])
    outputs = list(results)
    _require_numpy(program)
    graph = _prepared(graph, program.graph.outputs[0].spec.device.backend)

    candidates = {
        output: inputs.index(name)
        for output, (name, var) in enumerate(results.items())
        if name in program.state and var.spec.nbytes >= _WORTH_OVERWRITING
    }
    if candidates and (ordered := checks_first(graph, candidates)):
        blueprint = Blueprint(ordered[0], threads, overwritten=ordered[1], replaces=candidates)
        owners = dict(zip(blueprint.program.inputs, inputs, strict=True))
        written = zip(blueprint.program.outputs, outputs, strict=True)
        heirs = {name: owners[buffer] for buffer, name in written if buffer in owners}
        if all(heir == owner for heir, owner in heirs.items()):  # memory cannot change hands here
            return Planned(graph, blueprint, inputs, outputs, set(heirs))
    return Planned(graph, Blueprint(graph, threads), inputs, outputs, set())


def _require_numpy(program: ExportedProgram) -> None:
    names = [*program.inputs, *program.weights, *program.state, *program.outputs]
    for name, var in zip(names, (*program.graph.inputs, *program.graph.outputs), strict=False):
        if (backend := var.spec.device.backend.name) != "numpy":
            raise pg.ExportError(
                f"export: C comes from the numpy backend's compiler, but {name!r} is on {backend}. "
                'Move the model and its arguments with .to("numpy")'
            )


def _prepared(graph: Graph, backend: Backend) -> Graph:
    preparer = Preparer(backend)
    if refused := list(_refused(graph, preparer)):
        raise pg.ExportError.for_ops(".c", refused)
    equations = (graph := simplify(graph, preparer.takes)).equations
    checks_last = sorted(equations, key=lambda equation: equation.op.name == "check")
    return preparer.prepared(backend.apply_passes(Graph(graph.inputs, checks_last, graph.outputs)))


def _refused(graph: Graph, preparer: Preparer) -> Iterator[tuple[Equation, str]]:
    """Each op that would end the native call. A loop is blamed only if nothing inside it is."""
    for equation in simplify(graph, preparer.takes).equations:
        if reason := preparer.refusal(equation.plan):
            inside = [x for body in equation.plan.subgraphs for x in _refused(body, preparer)]
            yield from inside or [(equation, reason)]
