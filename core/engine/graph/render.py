"""A graph as readable text, and as Graphviz DOT."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plugrad.engine.graph.ir import Equation, Graph, Var


def as_text(graph: Graph) -> str:
    """One line per equation, with the bodies of loops and branches indented beneath."""
    return "\n".join(_lines(graph, itertools.count()))


def _lines(graph: Graph, numbers: Iterator[int]) -> Iterator[str]:
    names: dict[Var, str] = {}

    def declare(variables: Sequence[Var]) -> str:
        names.update({var: f"v{next(numbers)}" for var in variables})
        return ", ".join(f"{names[var]}: {var.spec}" for var in variables)

    def spell(variables: Sequence[Var]) -> str:
        return ", ".join(names.get(var) or _constant(var) for var in variables)

    yield f"graph({declare(graph.inputs)}):"
    for equation in graph.equations:
        target = f"{declare(equation.outputs)} = " if equation.outputs else ""
        yield f"  {target}{_title(equation)}({spell(equation.inputs)})"
        for body in equation.plan.subgraphs:
            yield from (f"    {line}" for line in _lines(body, numbers))
    yield f"  return {spell(graph.outputs)}"


def as_dot(graph: Graph) -> str:
    """A box per equation, and a cluster per body of a loop or a branch."""
    statements = _statements(graph, (f"n{number}" for number in itertools.count()))
    return "\n".join(["digraph {", "  node [shape=box];", *statements, "}"])


def _statements(graph: Graph, ids: Iterator[str]) -> Iterator[str]:
    sources: dict[Var, str] = {}

    def edges(variables: Sequence[Var], target: str) -> Iterator[str]:
        for var in variables:
            if var not in sources:
                sources[var] = next(ids)
                yield f"  {sources[var]} [label={_quoted(_constant(var))}, shape=plaintext];"
            yield f"  {sources[var]} -> {target} [label={_quoted(str(var.spec))}];"

    for position, var in enumerate(graph.inputs):
        sources[var] = next(ids)
        yield f'  {sources[var]} [label="input {position}", shape=ellipse];'
    for equation in graph.equations:
        node = next(ids)
        yield f"  {node} [label={_quoted(_title(equation))}];"
        yield from edges(equation.inputs, node)
        sources.update(dict.fromkeys(equation.outputs, node))
        for position, body in enumerate(equation.plan.subgraphs):
            yield f"  subgraph cluster_{next(ids)} {{"
            yield f"    label={_quoted(f'{equation.op.name}: body {position}')};"
            yield from (f"  {line}" for line in _statements(body, ids))
            yield "  }"
    node = next(ids)
    yield f'  {node} [label="return", shape=ellipse];'
    yield from edges(graph.outputs, node)


def _title(equation: Equation) -> str:
    """The op, with those of its parameters that are data and not code."""
    params = ", ".join(
        f"{name}={value.__name__ if isinstance(value, type) else repr(value)}"
        for name, value in equation.params.items()
        if "<graph" not in repr(value) and "<function" not in repr(value)
    )
    return f"{equation.op.name}[{params}]" if params else equation.op.name


def _constant(var: Var) -> str:
    return str(var.to_numpy()) if var.spec.ndim == 0 else f"constant<{var.spec}>"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
