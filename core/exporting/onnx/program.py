"""A whole program as one graph of nodes."""

from __future__ import annotations

from plugrad.engine.plugins.formats import ExportedProgram, ExportError
from plugrad.exporting.onnx import rules  # noqa: F401 (declares them)
from plugrad.exporting.onnx.builder import Term
from plugrad.exporting.onnx.nodes import Body, constant
from plugrad.exporting.onnx.translate import Translator


def translated(program: ExportedProgram) -> Body:
    """Its inputs are the program's, and then its state. Weights are constants."""
    specs = [var.spec for var in program.graph.inputs]
    operands = list(map(Term.unknown, specs))
    for position, (name, array) in enumerate(program.weights.items(), len(program.inputs)):
        operands[position] = Term(constant(array, name=name), specs[position])
    g = Translator()
    results = g.translate(program.graph, operands)
    inputs = [x.wire for x in operands if x.wire.array is None]
    body = Body(inputs, g.nodes, [x.wire for x in results])
    body.prune()
    refused = [(node.source, node.refusal) for node in body.walk() if node.source and node.refusal]
    if refused:
        raise ExportError.for_ops(".onnx", refused)
    return body
