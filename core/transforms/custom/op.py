"""The op that carries a function's graph and its custom rules through every transform."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import plugrad as pg
from plugrad.engine.autodiff import forward, reverse
from plugrad.engine.batching import map_flat
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.kinds import OverGraphs, total
from plugrad.engine.op import MaybeTensors, Tensors
from plugrad.engine.plan import Plan
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.control import derive
from plugrad.transforms.control.derive import Flags, chosen, present, specs_of, split
from plugrad.transforms.differentiate import or_zeros

FlatRule: TypeAlias = Callable[[Tensors, Tensors, Tensors], Tensors]
"""`(operands, results, tangents of arguments) -> tangents of results`, or the reverse."""


class Custom(NamedTuple):
    """The op's parameters.

    The rules speak of the first `arguments` operands and the first `results` results. Other
    operands are tensors that were closed over, and other results are writes to those.
    """

    graph: Graph
    arguments: int
    results: int
    jvp: FlatRule | None
    vjp: FlatRule | None

    def primal(self, *operands: Tensor) -> Tensors:
        return evaluate(self.graph, operands[: len(self.graph.inputs)])

    def push(self, inputs: Tensors, results: Tensors, tangents: MaybeTensors) -> MaybeTensors:
        if self.jvp is not None:
            return self.jvp(inputs, results, or_zeros(tangents, inputs[: self.arguments]))
        inexact = [y._spec.inexact for y in results]
        return reverse.transpose(
            lambda gs: self.pull(inputs, results, gs), results, inexact, tangents
        )

    def pull(self, inputs: Tensors, results: Tensors, cotangents: MaybeTensors) -> MaybeTensors:
        if self.vjp is not None:
            return self.vjp(inputs, results, or_zeros(cotangents, results))
        like = inputs[: self.arguments]
        inexact = [x._spec.inexact for x in like]
        return reverse.transpose(
            lambda ts: self.push(inputs, results, ts), like, inexact, cotangents
        )


@dataclass(frozen=True)
class _Mapped:
    """A rule under `vmap`, where every result has the batch axis."""

    rule: FlatRule
    batched: tuple[bool, ...]  # of the operands
    size: int
    is_jvp: bool

    def __call__(self, inputs: Tensors, results: Tensors, linear: Tensors) -> Tensors:
        of_linear = self.batched[: len(linear)] if self.is_jvp else [True] * len(linear)
        outputs, flags = map_flat(
            lambda *xs: self.rule(*split(xs, len(inputs), len(results))),
            [*inputs, *results, *linear],
            [*self.batched, *[True] * len(results), *of_linear],
            self.size,
        )
        outputs = derive.with_batch(outputs, flags, self.size, [True] * len(outputs))
        if self.is_jvp:
            return outputs
        return [
            g if own else pg.sum(g, axis=0) for g, own in zip(outputs, self.batched, strict=False)
        ]


class _CustomOp(OverGraphs):
    """Derivatives by closed-over tensors, of which the rules know nothing, come from the graph."""

    def active_outputs(self, plan: Plan, active: Flags) -> Flags:
        it = Custom(**plan.params)
        if any(active[: it.arguments]):
            reached: Flags = [spec.inexact for spec in plan.outputs]
        else:
            reached = it.graph.active_outputs(active[: len(it.graph.inputs)])
        return [flag and index < it.results for index, flag in enumerate(reached)]

    def push(
        self, inputs: Tensors, tangents: MaybeTensors, params: dict[str, Any]
    ) -> tuple[Tensors, MaybeTensors]:
        it, outputs = Custom(**params), self.apply(*inputs, **params)
        own, others = split(tangents, it.arguments)
        terms: list[MaybeTensors] = []
        if any(present(own)):
            terms.append(it.push(inputs, outputs[: it.results], own))
        if any(present(others)):
            terms.append(
                forward.push(it.primal, inputs, [None] * len(own) + others)[1][: it.results]
            )
        pushed = list(map(total, zip(*terms, strict=True)))
        return outputs, pushed + [None] * (len(outputs) - len(pushed))

    def pull(
        self,
        cotangents: MaybeTensors,
        outputs: Tensors,
        inputs: Tensors,
        wanted: Flags,
        params: dict[str, Any],
    ) -> MaybeTensors:
        it = Custom(**params)
        own, others = split(wanted, it.arguments)
        gradients: list[Tensor | None] = [None] * len(inputs)
        if any(others):
            gradients = reverse.linearize(it.primal, inputs, [False] * len(own) + others)[1](
                cotangents
            )
        if any(own):
            gradients[: len(own)] = it.pull(inputs, outputs[: it.results], cotangents[: it.results])
        return gradients

    def map(self, inputs: Tensors, batched: Flags, params: dict[str, Any]) -> tuple[Tensors, Flags]:
        it, size = Custom(**params), chosen(inputs, batched)[0].shape[0]
        count = len(it.graph.inputs)
        flags = [index < it.results for index in range(len(it.graph.outputs))]

        def mapped(*operands: Tensor) -> Sequence[Tensor]:
            outputs, flags[:] = derive.map_graph(it.graph, operands, batched[:count], size, flags)
            return outputs

        over_batch = it._replace(
            graph=trace_pure(mapped, specs_of(inputs[:count])),
            jvp=it.jvp and _Mapped(it.jvp, tuple(batched), size, is_jvp=True),
            vjp=it.vjp and _Mapped(it.vjp, tuple(batched), size, is_jvp=False),
        )
        return self.apply(*inputs, **over_batch._asdict()), flags


custom = _CustomOp(
    "custom",
    lambda *operands, **params: Custom(**params).primal(*operands),
    infer=lambda *specs, graph, **params: graph.output_specs,
    max_plans=256,
)
