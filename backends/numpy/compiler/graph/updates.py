"""Finding the results that are an operand with a few writes, and ordering a graph to suit them."""

from __future__ import annotations

from collections.abc import Mapping

from plugrad._internal import LOOPS
from plugrad.backends.fusion.lower import VIEW_OPS
from plugrad.extend import Equation, Graph, Var, get_op

_WRITES = ("scatter", "update_slice")


def origins_of(graph: Graph) -> list[set[int]]:
    """For each output, the inputs that it is a chain of writes to, or simply is."""
    origins: dict[Var, set[int]] = {var: {index} for index, var in enumerate(graph.inputs)}
    sparse: set[Var] = set()
    for equation in graph.equations:
        name, results = equation.op.name, equation.outputs
        operands = [origins.get(var, set()) for var in equation.inputs]
        is_view = name in ("reshape", "transpose")
        if name in ("scatter_add", "unslice") or (is_view and equation.inputs[0] in sparse):
            sparse.update(results)
        elif is_view or name in ("scatter", "update_slice"):
            origins[results[0]] = operands[0]
        elif name == "add" and not sparse.isdisjoint(equation.inputs):
            origins[results[0]] = operands[0] | operands[1]
        elif equation.plan.subgraphs:
            for result, operand in zip(results, kept_in_place(equation), strict=False):
                origins[result] = set() if operand is None else operands[operand]
    return [origins.get(var, set()) for var in graph.outputs]


def kept_in_place(region: Equation) -> list[int | None]:
    """For each carry of a loop or result of a branch, the operand whose buffer it can keep."""
    if region.op.name in LOOPS:
        origins = origins_of(region.params["body"])[: region.params["carries"]]
        return [index if index in origin else None for index, origin in enumerate(origins)]
    kept: list[int | None] = []
    for first, second in zip(*map(origins_of, region.params["branches"]), strict=True):
        free = {1 + index for index in first & second}.difference(kept)  # after the flag
        kept.append(min(free, default=None))
    return kept


def delay_writes(body: Graph) -> Graph:
    """Put each write after as many reads as it can go, so that it may take its operand's place."""
    ordered: list[Equation] = []
    waiting: list[Equation] = []
    awaited: set[Var] = set()
    for equation in body.equations:
        follows = not awaited.isdisjoint(equation.inputs)
        if equation.op.name in _WRITES or (follows and equation.op.name in VIEW_OPS):
            waiting.append(equation)
            awaited.update(equation.outputs)
            continue
        if follows:
            ordered += waiting
            waiting, awaited = [], set()
        ordered.append(equation)
    return Graph(body.inputs, ordered + waiting, body.outputs)


def checks_first(graph: Graph, candidates: Mapping[int, int]) -> tuple[Graph, list[int]] | None:
    """`graph` with all that can fail ahead of any write, and the inputs that it may overwrite.

    `candidates` has the input that each of some outputs replaces. None if a call could stop
    between two writes.
    """
    origins = origins_of(graph)
    inputs = [place for output, place in candidates.items() if place in origins[output]]
    needed: set[Var] = set()
    early: list[Equation] = []
    late: list[Equation] = []
    for equation in reversed(graph.equations):
        is_early = equation.has_effect or not needed.isdisjoint(equation.outputs)
        if equation.plan.subgraphs or (
            is_early and equation.op.name in (*_WRITES, "unslice", "scatter_add")
        ):
            return None
        (early if is_early else late).append(equation)
        needed.update(equation.inputs if is_early else ())
    fence = Equation(get_op("barrier").plan(()), (), ())
    return Graph(graph.inputs, [*early[::-1], fence, *late[::-1]], graph.outputs), inputs
