"""`checkpoint`: recomputing in the backward pass instead of saving."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from plugrad.engine import context
from plugrad.engine.cell import initialize, wrap
from plugrad.engine.dispatch import bind
from plugrad.engine.graph.evaluate import evaluate, replay
from plugrad.engine.op import MaybeTensors, Op, Tensors
from plugrad.engine.plan import Plan
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import trees
from plugrad.transforms.body import Body, commit_writes
from plugrad.transforms.control.derive import chosen, present, split, spread
from plugrad.transforms.jit.call import Call


class _Barrier(Op):
    """Returns its operands, but no compiler may see through it."""

    def active_outputs(self, plan: Plan, active: Sequence[bool]) -> Sequence[bool]:
        return active

    def residuals(self, plan: Plan) -> Sequence[int]:
        return ()

    def map(
        self, inputs: Tensors, batched: Sequence[bool], params: dict[str, Any]
    ) -> tuple[Tensors, Sequence[bool]]:
        return self.apply(*inputs), batched


barrier = _Barrier(
    "barrier",
    lambda *specs: specs,
    jvp=lambda tangents, out, *inputs: tangents,
    vjp=lambda g, out, *inputs: g,
    kernel=lambda plan: lambda *arrays: arrays,
    multiple=True,
    converts_operands=False,
)


class _Checkpoint(Call):
    def pull(
        self,
        cotangents: MaybeTensors,
        outputs: Tensors,
        inputs: Tensors,
        wanted: Sequence[bool],
        params: dict[str, Any],
    ) -> MaybeTensors:
        # Without the barrier, `jit` would find the recomputation redundant and save after all.
        seeded = present(cotangents)
        inputs, seeds = split(barrier.apply(*inputs, *chosen(cotangents, seeded)), len(inputs))
        return super().pull(spread(seeds, seeded), outputs, inputs, wanted, params)


recomputed = _Checkpoint(
    "checkpoint",
    lambda *inputs, graph: evaluate(graph, inputs),
    infer=lambda *specs, graph: graph.output_specs,
)


Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def checkpoint(fun: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Like `fun`, but reverse mode saves only its inputs and recomputes the rest.

    The recomputation sees the same random numbers, and repeats no write. A tensor that `fun` stores
    somewhere, as a hook may, is one more result.

    Args:
        fun: It is traced, so it cannot read the values of tensors.

    >>> pg.grad(pg.checkpoint(lambda x: pg.sin(pg.sin(x))))(0.0).item()
    1.0
    """

    @functools.wraps(fun, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = trees.adopt((args, kwargs), floats=False)
        returned: list[Any] = []
        survivors: list[Any] = []

        def flat() -> Tensors:
            returned[:] = trees.flatten(fun(*args, **kwargs))
            trace: Any = context.current().trace
            alive = (x for reference in trace.born if (x := reference()) is not None)
            survivors[:] = [x for x in alive if x._value.level is None]
            given = (
                x for x in returned[0] if isinstance(x, Tensor) and x._scope.trace is not trace
            )
            return [*survivors, *given]

        body = Body(flat, [], "checkpoint")
        graph, operands = body.closed(), list(body.closure.values())
        params = (("graph", graph),)
        outputs = bind(recomputed, operands, params) if operands else replay(graph, [])
        results, written = split(outputs, len(body.results))
        commit_writes(body.writes.values(), written)
        for cell, value in zip(survivors, results, strict=False):
            initialize(cell, value)
        own, passed = set(map(id, survivors)), map(wrap, results[len(survivors) :])
        leaves, structure = returned
        return structure.unflatten(
            next(passed) if isinstance(x, Tensor) and id(x) not in own else x for x in leaves
        )

    return checkpointed
