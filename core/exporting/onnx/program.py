"""A whole program as one graph of nodes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.resizing import Cases
from plugrad.engine.graph.substitution import Substitution
from plugrad.engine.sizes.asking import is_free
from plugrad.engine.sizes.symbols import Symbols
from plugrad.exporting.formats import ExportedProgram, ExportError
from plugrad.exporting.free_axes import refusal
from plugrad.exporting.onnx import rules  # noqa: F401 (declares them)
from plugrad.exporting.onnx.builder import Builder, Term
from plugrad.exporting.onnx.nodes import Body, Wire, constant
from plugrad.exporting.onnx.sizes import Sizes
from plugrad.exporting.onnx.translate import Translator


def translated(program: ExportedProgram) -> Body:
    """Its inputs are the program's, and then its state. Weights are constants."""
    if (known := program.graph.symbols) is None:
        return _translated(program, program.graph, None)
    cases = Cases(functools.partial(_with_free_sizes, program), known)
    return cases[known.examples]


def _with_free_sizes(program: ExportedProgram, sizes: Sequence[Any]) -> Body:
    """The rules may add conditions of their own."""
    known = program.graph.symbols
    assert known is not None
    free = [size for size in sizes if is_free(size)]
    if len(free) < len(sizes):
        name = next(
            name for name, size in zip(known.names, sizes, strict=False) if not is_free(size)
        )
        raise refusal(f"an op's ONNX form needs to know the size {name}")
    return _translated(program, Substitution(known, sizes)(program.graph), free[0].symbols)


def _translated(program: ExportedProgram, graph: Graph, symbols: Symbols | None) -> Body:
    specs = [var.spec for var in graph.inputs]
    operands = list(map(Term.unknown, specs))
    for position, (name, array) in enumerate(program.weights.items(), len(program.inputs)):
        operands[position] = Term(constant(array, name=name), specs[position])
    ahead = Builder()
    sizes = Sizes(ahead, symbols, _sources(program, operands, symbols)) if symbols else None
    g = Translator(sizes)
    results = g.translate(graph, operands)
    if sizes:
        sizes.check_conditions()
    inputs = [x.wire for x in operands if x.wire.array is None]
    body = Body(inputs, [*ahead.nodes, *g.nodes], [x.wire for x in results])
    body.prune()
    refused = [(node.source, node.refusal) for node in body.walk() if node.source and node.refusal]
    if refused:
        raise ExportError.for_ops(".onnx", refused)
    return body


def _sources(
    program: ExportedProgram, inputs: Sequence[Term], symbols: Symbols
) -> list[tuple[Wire, int]]:
    """For each symbol, an input and an axis that has it."""
    places = {
        length.spelled(): (term.wire, axis)
        for term, var in reversed(list(zip(inputs, program.graph.inputs, strict=True)))
        for axis, length in enumerate(var.spec.shape)
        if is_free(length)
    }
    return [places[name] for name in symbols.names]
