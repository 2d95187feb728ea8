"""The ops behind `scan` and `while_loop`, with their forward and batching rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import plugrad as pg
from plugrad.engine.dispatch import bind
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.kinds import OverGraphs
from plugrad.engine.op import MaybeTensors, Tensors
from plugrad.engine.plan import Plan
from plugrad.engine.value import Value
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.control import derive, loop_reverse
from plugrad.transforms.control.derive import Flags, chosen, present, split, spread
from plugrad.transforms.control.loop import Loop, Step
from plugrad.transforms.control.lowering import lower_loop
from plugrad.transforms.differentiate import or_zeros


class _LoopOp(OverGraphs):
    """Each rule is another loop, so the size of a derivative does not grow with the length."""

    def __init__(self, name: str, is_bounded: bool) -> None:
        super().__init__(
            name,
            lambda *operands, **params: lower_loop(self._loop(params), operands),
            infer=lambda *specs, **params: self._loop(params).result_specs,
            selects=True,
        )
        self._is_bounded = is_bounded

    def _loop(self, params: dict[str, Any]) -> Loop:
        return Loop(**params, is_bounded=self._is_bounded)

    def with_sizes(self, plan: Plan, change: Callable[[int], Any]) -> Any:
        """Only the length can change, since the body has the other sizes built in."""
        it = self._loop(plan.params)
        if it.length is None or it.is_bounded:
            return None
        carry, xs, constants = it.split([spec.shape for spec in plan.inputs])
        length = change(it.length)
        shapes = (*carry, *((length, *shape[1:]) for shape in xs), *constants)
        return shapes, it._replace(length=length).params

    def active_outputs(self, plan: Plan, active: Flags) -> Flags:
        it = self._loop(plan.params)
        return it.settle(active, it.body.active_outputs)[1]

    def before_reverse(
        self, plan: Plan, values: Sequence[Value], wanted: Flags
    ) -> list[Value] | None:
        it = self._loop(plan.params)
        if it.length is None:
            return loop_reverse.saving_first_steps(plan, it, values, wanted)
        recorder = loop_reverse.recording(it, tuple(wanted)) if it.length else it
        if len(recorder.body.outputs) == len(plan.outputs):
            return None
        return bind(self, values, recorder.params)[: len(plan.outputs)]

    def pull(
        self,
        cotangents: MaybeTensors,
        outputs: Tensors,
        inputs: Tensors,
        wanted: Flags,
        params: dict[str, Any],
    ) -> MaybeTensors:
        it = self._loop(params)
        if it.length is None:
            return loop_reverse.pull_unbounded(it, cotangents, inputs, wanted)
        return loop_reverse.pull(it, cotangents, outputs, inputs, wanted)

    def push(
        self, inputs: Tensors, tangents: MaybeTensors, params: dict[str, Any]
    ) -> tuple[Tensors, MaybeTensors]:
        it = self._loop(params)
        moving, active = it.settle(present(tangents), it.body.active_outputs)
        moving_carries = sum(moving[: it.carries])

        def step(*groups: list[Tensor]) -> Tensors:
            halves = [split(g, len(own)) for g, own in zip(groups, it.split(inputs), strict=True)]
            primals, given = ([x for half in halves for x in half[i]] for i in (0, 1))
            outputs, pushed = derive.push_graph(it.body, primals, spread(given, moving), active)
            carry, rows = split(outputs, it.carries)
            return [*carry, *pushed[:moving_carries], *rows, *pushed[moving_carries:]]

        dense = spread(or_zeros(chosen(tangents, moving), chosen(inputs, moving)), moving)
        groups = zip(it.split(inputs), it.split(dense), it.split(moving), strict=True)
        results = it.run(step, *(own + chosen(ts, flags) for own, ts, flags in groups))
        count = len(active) - it.carries
        carry, carry_tangents, ys, y_tangents = split(results, it.carries, moving_carries, count)
        return carry + ys, spread(carry_tangents + y_tangents, active)

    def map(self, inputs: Tensors, batched: Flags, params: dict[str, Any]) -> tuple[Tensors, Flags]:
        it = self._loop(params)
        size = chosen(inputs, batched)[0].shape[0]
        flags, out_flags = it.settle(
            batched, lambda flags: _batched_outputs(it.body, tuple(flags), size)
        )
        stops = it.length is None or it.is_bounded
        ends_apart = stops and any(flags[: 1 + it.is_bounded])
        if ends_apart:
            flags, out_flags = [*[True] * it.carries, *flags[it.carries :]], [True] * len(out_flags)
        carry, xs, constants = it.split(derive.with_batch(inputs, batched, size, flags))
        xs = _swap_batch_and_step(xs, it.split(flags)[1])

        def step(carry: list[Tensor], row: list[Tensor], constants: list[Tensor]) -> Tensors:
            return derive.map_graph(it.body, carry + row + constants, flags, size, out_flags)[0]

        if ends_apart:
            results = _run_until_all_end(it, step, flags, carry, xs, constants)
        else:
            results = it.run(step, carry, xs, constants)
        carry, ys = split(results, it.carries)
        return carry + _swap_batch_and_step(ys, out_flags[it.carries :]), out_flags


def _swap_batch_and_step(tensors: Tensors, batched: Flags) -> list[Tensor]:
    return [pg.swapaxes(x, 0, 1) if flag else x for x, flag in zip(tensors, batched, strict=True)]


@functools.lru_cache(maxsize=64)
def _batched_outputs(body: Graph, batched: tuple[bool, ...], size: int) -> Flags:
    flags: list[bool] = []

    def probe(*inputs: Tensor) -> Tensors:
        _, flags[:] = derive.map_graph(body, inputs, batched, size, [False] * len(body.outputs))
        return []

    specs = [var.spec for var in body.inputs]
    trace_pure(
        probe, [s.like((size, *s.shape)) if b else s for s, b in zip(specs, batched, strict=True)]
    )
    return tuple(flags)


@functools.lru_cache(maxsize=64)
def _cannot_fail(body: Graph) -> bool:
    """Whether `body` ends without an error for any operands at all."""
    equations = rewrite.inline(body, lambda plan: True).equations
    return not any(e.op.effect or e.op.host or e.plan.subgraphs for e in equations)


def _run_until_all_end(
    it: Loop, step: Step, batched: Flags, carry: Tensors, xs: Tensors, constants: Tensors
) -> Tensors:
    """A loop whose examples run at different steps. The others stand still meanwhile."""
    is_total = _cannot_fail(it.body)
    shared = [pg.any(carry[0])]  # what stands for the batch's first carry, and its position
    if it.is_bounded:
        idle, earliest = (-1, pg.max) if it.reverse else (it.length or 0, pg.min)
        shared.append(
            earliest(pg.pad(pg.where(carry[0], carry[1], idle), (0, 1), constant_values=idle))
        )

    def masked_step(state: list[Tensor], row: list[Tensor], constants: list[Tensor]) -> Tensors:
        (_, *position), old = split(state, len(shared))
        going = old[0] & (old[1] == position[0]) if it.is_bounded else old[0]
        operands = old + row + constants
        if not is_total:
            operands = derive.stand_in_for_idle(going, operands, batched)
        results, rows = split(step(*it.split(operands)), it.carries)
        new = [derive.per_example(going, x, y) for x, y in zip(results, old, strict=True)]
        return [pg.any(new[0]), *(index + it.stride for index in position), *new, *rows]

    return it.run(masked_step, [*shared, *carry], xs, constants)[len(shared) :]


loop = _LoopOp("loop", is_bounded=False)
bounded_loop = _LoopOp("bounded_loop", is_bounded=True)
