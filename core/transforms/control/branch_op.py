"""The op behind `cond`. It applies `branches[flag]` to its other operands."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import plugrad as pg
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.kinds import OverGraphs
from plugrad.engine.op import MaybeTensors, Op, Tensors
from plugrad.engine.plan import Plan
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.control import derive
from plugrad.transforms.control.derive import Flags, chosen, present, specs_of, split, spread
from plugrad.transforms.control.lowering import Lowered, raise_failures, run_branch


def _apply(
    op: Op, flag: Tensor, rule: Callable[..., Tensors], cases: Sequence[Any], operands: Tensors
) -> list[Tensor]:
    """Apply `rule(cases[flag], *operands)`."""
    graphs = tuple(trace_pure(functools.partial(rule, case), specs_of(operands)) for case in cases)
    return op.apply(flag, *operands, branches=graphs)


def _lower(flag: Tensor, *operands: Tensor, branches: tuple[Graph, Graph]) -> Tensors:
    bodies = list(map(Lowered, branches))
    failures = list(dict.fromkeys(failure for body in bodies for failure in body.failures))

    def run(body: Lowered, *inputs: Tensor) -> Tensors:
        failed = {failure: failure.cleared() for failure in failures}
        return [*body(inputs, failed), *failed.values()]

    results, flags = split(
        _apply(run_branch, flag, run, bodies, operands), len(branches[0].outputs)
    )
    raise_failures(failures, flags)
    return results


def _active(branches: Sequence[Graph], flags: Flags) -> Flags:
    return list(map(operator.or_, *(graph.active_outputs(flags) for graph in branches)))


class _BranchOp(OverGraphs):
    """Each rule is another branch, so the side that is not taken is never computed."""

    def active_outputs(self, plan: Plan, active: Flags) -> Flags:
        return _active(plan.params["branches"], active[1:])

    def push(
        self, inputs: Tensors, tangents: MaybeTensors, params: dict[str, Any]
    ) -> tuple[Tensors, MaybeTensors]:
        flag, *operands = inputs
        moving = present(tangents[1:])
        active = _active(params["branches"], moving)

        def push(graph: Graph, *arguments: Tensor) -> Tensors:
            primals, given = split(arguments, len(operands))
            outputs, pushed = derive.push_graph(graph, primals, spread(given, moving), active)
            return outputs + pushed

        arguments = operands + chosen(tangents[1:], moving)
        outputs, pushed = split(
            _apply(self, flag, push, params["branches"], arguments), len(active)
        )
        return outputs, spread(pushed, active)

    def pull(
        self,
        cotangents: MaybeTensors,
        outputs: Tensors,
        inputs: Tensors,
        wanted: Flags,
        params: dict[str, Any],
    ) -> MaybeTensors:
        flag, *operands = inputs
        seeded = present(cotangents)

        def pull(graph: Graph, *arguments: Tensor) -> Tensors:
            primals, given = split(arguments, len(operands))
            graph = rewrite.prune(graph, keep_effects=False)
            return derive.pull_graph(graph, primals, spread(given, seeded), wanted[1:])

        arguments = operands + chosen(cotangents, seeded)
        return spread(_apply(self, flag, pull, params["branches"], arguments), wanted)

    def map(self, inputs: Tensors, batched: Flags, params: dict[str, Any]) -> tuple[Tensors, Flags]:
        flag, *operands = inputs
        branches, flags = params["branches"], batched[1:]
        size = chosen(inputs, batched)[0].shape[0]
        everywhere = [True] * len(branches[0].outputs)

        def over_batch(graph: Graph | None, *arguments: Tensor) -> Tensors:
            if graph is not None:
                return derive.map_graph(graph, arguments, flags, size, everywhere)[0]
            specs = branches[0].output_specs
            return [pg.zeros((size, *s.shape), s.dtype, device=s.device) for s in specs]

        if not batched[0]:
            return _apply(self, flag, over_batch, branches, operands), everywhere

        def where_taken(mask: Tensor, graph: Graph) -> Tensors:
            arguments = derive.stand_in_for_idle(mask, operands, flags)
            return _apply(self, pg.any(mask), over_batch, [None, graph], arguments)

        pairs = zip(where_taken(flag, branches[1]), where_taken(~flag, branches[0]), strict=True)
        return [derive.per_example(flag, x, y) for x, y in pairs], everywhere


branch = _BranchOp(
    "branch",
    _lower,
    infer=lambda *specs, branches: branches[0].output_specs,
    selects=True,
)
