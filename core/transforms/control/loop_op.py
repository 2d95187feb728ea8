"""The op behind `scan` and `while_loop`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import plugrad as pg
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.kinds import OverGraphs
from plugrad.engine.op import MaybeTensors, Tensors
from plugrad.engine.plan import Plan
from plugrad.engine.spec import Spec
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.indexing import gather
from plugrad.transforms.control import derive
from plugrad.transforms.control.derive import Flags, chosen, present, specs_of, split, spread
from plugrad.transforms.control.lowering import Lowered, raise_failures, run_loop
from plugrad.transforms.differentiate import or_zeros

Step = Callable[[list[Tensor], list[Tensor], list[Tensor]], Tensors]


class Loop(NamedTuple):
    """The op's parameters.

    `body` maps (*carries, *one row of each sequence, *constants) to (*carries, *rows). With no
    `length` there are no sequences or rows, and it runs for as long as the first carry is true.
    """

    body: Graph
    carries: int
    sequences: int = 0
    length: int | None = None
    reverse: bool = False

    def split(self, operands: Sequence[Any]) -> list[list[Any]]:
        """Into carries, sequences and constants."""
        return split(operands, self.carries, self.sequences)

    def settle(self, flags: Flags, step: Callable[[Flags], Flags]) -> tuple[Flags, Flags]:
        """Spread a property of operands through the carries, for any number of steps.

        Returns which of the body's inputs, and which of its outputs, may have it.
        """
        count = self.carries
        while True:
            results = step(flags)
            carries = list(map(operator.or_, flags[:count], results[:count]))
            if carries == list(flags[:count]):
                return flags, [*carries, *results[count:]]
            flags = [*carries, *flags[count:]]

    def run(self, step: Step, carry: Tensors, xs: Tensors, constants: Tensors) -> list[Tensor]:
        """A loop like this one with another body."""
        shape = self._replace(carries=len(carry), sequences=len(xs))
        specs = [*specs_of(carry), *(x._spec.like(x.shape[1:]) for x in xs), *specs_of(constants)]
        body = trace_pure(lambda *inputs: step(*shape.split(inputs)), specs)
        return loop.apply(*carry, *xs, *constants, **shape._replace(body=body)._asdict())

    def is_short(self) -> bool:
        """Whether the backend would rather compile every step than a loop."""
        limits = [equation.plan.device.backend.unroll_limit for equation in self.body.equations]
        return 0 < (self.length or 0) * len(limits) <= min(limits, default=0)

    def unrolled(self, operands: Tensors) -> list[Tensor]:
        """The op's results, from the body's own ops repeated for each step."""
        carry, xs, constants = self.split(operands)
        steps, order = range(self.length or 0), -1 if self.reverse else 1
        rows = []
        for index in steps[::order]:
            results = evaluate(self.body, [*carry, *(x[index] for x in xs), *constants])
            carry, row = split(results, self.carries)
            rows.append(row)
        return [*carry, *map(pg.stack, zip(*rows[::order], strict=True))]


def _infer(*specs: Spec, body: Graph, carries: int, length: int, **_: Any) -> list[Spec]:
    rows = body.output_specs[carries:]
    return [*body.output_specs[:carries], *(row.like((length, *row.shape)) for row in rows)]


def _lower(*operands: Tensor, **params: Any) -> Tensors:
    """`run_loop`, with a step counter and the flags of failed checks as further carries."""
    it = Loop(**params)
    carry, xs, constants = it.split(operands)
    if it.length == 0:
        empty = _infer(**params)[it.carries :]
        return [*carry, *(pg.zeros(spec.shape, spec.dtype, device=spec.device) for spec in empty)]
    body = Lowered(it.body)
    failures = list(dict.fromkeys(body.failures))
    start = (it.length or 0) - 1 if it.reverse else 0
    counter = [pg.asarray(start, device=x.device) for x in xs[:1]]
    state = [*carry, *counter, *(failure.cleared() for failure in failures)]

    def step(*inputs: Tensor) -> Tensors:
        carry, counter, flags, xs, constants = split(inputs, *counts, it.sequences)
        failed = dict(zip(failures, flags, strict=True))
        row = [gather(x, counter[0].to(x.device)) for x in xs]
        carry, rows = split(body([*carry, *row, *constants], failed), it.carries)
        if it.length is None and failed:  # what follows a failure might never end
            raised = [flag.to(carry[0].device) for flag in failed.values()]
            carry[0] = carry[0] & ~functools.reduce(operator.or_, raised)
        counter = [index + (-1 if it.reverse else 1) for index in counter]
        return [*carry, *counter, *failed.values(), *(y.reshape((1, *y.shape)) for y in rows)]

    counts = it.carries, len(counter), len(failures)
    inputs = [*state, *xs, *constants]
    graph = trace_pure(step, specs_of(inputs))
    results = run_loop.apply(*inputs, body=graph, carries=len(state), length=it.length)
    carry, _, flags, ys = split(results, *counts)
    raise_failures(failures, flags)
    return [*carry, *(pg.flip(y, axis=0) if it.reverse else y for y in ys)]


class _LoopOp(OverGraphs):
    """Each rule is another loop, so the size of a derivative does not grow with the length."""

    def active_outputs(self, plan: Plan, active: Flags) -> Flags:
        it = Loop(**plan.params)
        return it.settle(active, it.body.active_outputs)[1]

    def push(
        self, inputs: Tensors, tangents: MaybeTensors, params: dict[str, Any]
    ) -> tuple[Tensors, MaybeTensors]:
        it = Loop(**params)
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

    def pull(
        self,
        cotangents: MaybeTensors,
        outputs: Tensors,
        inputs: Tensors,
        wanted: Flags,
        params: dict[str, Any],
    ) -> MaybeTensors:
        """Run the loop again, keeping each step's carries, then run backward over those."""
        it = Loop(**params)
        if it.length is None:
            raise NotImplementedError(
                "while_loop has no reverse-mode derivative, as its number of steps is not known "
                "ahead. Use scan, or jvp, or give the function a custom_vjp"
            )
        it = it._replace(body=rewrite.prune(it.body, keep_effects=False))
        carry, xs, constants = it.split(inputs)
        body = it.body
        recording = Graph(
            body.inputs, body.equations, body.outputs[: it.carries] + body.inputs[: it.carries]
        )
        history = self.apply(*inputs, **it._replace(body=recording)._asdict())[it.carries :]

        moving, _ = it.settle(wanted, body.active_outputs)
        in_carry, in_xs, in_constants = it.split(moving)
        of_carry, of_ys = split(cotangents, it.carries)
        seeds = or_zeros(chosen(of_carry, in_carry), chosen(carry, in_carry))
        totals = [pg.zeros_like(x) for x in chosen(constants, in_constants)]

        def step(state: list[Tensor], rows: list[Tensor], constants: list[Tensor]) -> Tensors:
            later, sums = split(state, len(seeds))
            primals, of_rows = split(rows, it.carries + it.sequences)
            incoming = spread(later + of_rows, in_carry + present(of_ys))
            gradients = derive.pull_graph(body, primals + constants, incoming, moving)
            earlier, of_row, terms = split(gradients, len(seeds), sum(in_xs))
            return [*earlier, *map(operator.add, sums, terms), *of_row]

        sequences = history + xs + chosen(of_ys, present(of_ys))
        results = it._replace(reverse=not it.reverse).run(
            step, seeds + totals, sequences, constants
        )
        of_carry, of_constants, of_xs = split(results, len(seeds), len(totals))  # type: ignore[assignment]
        return spread(of_carry + of_xs + of_constants, moving)

    def map(self, inputs: Tensors, batched: Flags, params: dict[str, Any]) -> tuple[Tensors, Flags]:
        it = Loop(**params)
        size = chosen(inputs, batched)[0].shape[0]
        flags, out_flags = it.settle(batched, lambda flags: _batched_outputs(it.body, flags, size))
        if it.length is None and flags[0]:
            return _map_until_all_end(it, inputs, batched, size), [True] * it.carries
        carry, xs, constants = it.split(derive.with_batch(inputs, batched, size, flags))

        def step(carry: list[Tensor], row: list[Tensor], constants: list[Tensor]) -> Tensors:
            return derive.map_graph(it.body, carry + row + constants, flags, size, out_flags)[0]

        xs = _swap_batch_and_step(xs, it.split(flags)[1])
        carry, ys = split(it.run(step, carry, xs, constants), it.carries)
        return carry + _swap_batch_and_step(ys, out_flags[it.carries :]), out_flags


def _swap_batch_and_step(tensors: Tensors, batched: Flags) -> list[Tensor]:
    return [pg.swapaxes(x, 0, 1) if flag else x for x, flag in zip(tensors, batched, strict=True)]


def _batched_outputs(body: Graph, batched: Flags, size: int) -> Flags:
    flags: list[bool] = []

    def probe(*inputs: Tensor) -> Tensors:
        _, flags[:] = derive.map_graph(body, inputs, batched, size, [False] * len(body.outputs))
        return []

    specs = [var.spec for var in body.inputs]
    trace_pure(
        probe, [s.like((size, *s.shape)) if b else s for s, b in zip(specs, batched, strict=True)]
    )
    return flags


def _cannot_fail(body: Graph) -> bool:
    """Whether `body` ends without an error for any operands at all."""
    equations = rewrite.inline(body, lambda plan: True).equations
    return not any(e.op.effect or e.op.host or e.plan.subgraphs for e in equations)


def _map_until_all_end(it: Loop, inputs: Tensors, batched: Flags, size: int) -> Tensors:
    """A while loop whose examples end at different steps. Those that have ended stand still."""
    everywhere = [True] * it.carries
    flags = [*everywhere, *batched[it.carries :]]
    carry, _, constants = it.split(derive.with_batch(inputs, batched, size, flags))
    is_total = _cannot_fail(it.body)

    def step(state: list[Tensor], _: list[Tensor], constants: list[Tensor]) -> Tensors:
        old, going = state[1:], state[1]
        operands = old + constants
        if not is_total:
            operands = derive.stand_in_for_idle(going, operands, flags)
        results, _flags = derive.map_graph(it.body, operands, flags, size, everywhere)
        new = [derive.per_example(going, x, y) for x, y in zip(results, old, strict=True)]
        return [pg.any(new[0]), *new]

    return it.run(step, [pg.any(carry[0]), *carry], [], constants)[1:]


loop = _LoopOp("loop", _lower, infer=_infer, selects=True)
