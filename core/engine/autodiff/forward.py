"""Forward mode as a transform level, on flat lists of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from plugrad.engine.autodiff.rules import pushforward
from plugrad.engine.cell import read, wrap
from plugrad.engine.context import current
from plugrad.engine.dispatch import bind
from plugrad.engine.graph.evaluate import run
from plugrad.engine.value import Level, Value

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.op import MaybeTensors, Tensors
    from plugrad.engine.plan import Plan


class Tangent(NamedTuple):
    value: Value
    masked: bool


class ForwardLevel(Level):
    """Its boxes hold a tangent. A value with a zero tangent is simply not boxed."""

    __slots__ = ()
    name = "jvp"

    def process(self, plan: Plan, values: Sequence[Value]) -> list[Value]:
        inputs = self.unbox(values)
        if not plan.differentiable or self.order <= current().stopped:
            return bind(plan.op, inputs, plan.frozen_params)
        incoming = tuple([value.node.masked if value.level is self else None for value in values])
        tangents = [value.node.value for value in values if value.level is self]
        graph, owners = pushforward(plan, incoming)
        results = run(graph, tangents + inputs, plan.op.compiles_rules)
        count = len(plan.outputs)
        outputs = results[:count]
        for (index, masked), tangent in zip(owners, results[count:], strict=True):
            primal = outputs[index]
            outputs[index] = Value(primal, primal.spec, Tangent(tangent, masked), self)
        return outputs


def push(
    function: Callable[..., Tensors], inputs: Tensors, tangents: MaybeTensors, masked: bool = False
) -> tuple[list[Tensor], list[Tensor | None]]:
    """Run `function`, and return its results and their tangents.

    `masked` says that zeros in `tangents` mean "not selected".
    """
    level = ForwardLevel()
    boxes = [
        value if t is None else Value(value, value.spec, Tangent(read(t), masked), level)
        for value, t in zip(map(read, inputs), tangents, strict=True)
    ]
    with level.running():
        results = list(map(read, function(*map(wrap, boxes))))
    pushed = [wrap(value.node.value) if value.level is level else None for value in results]
    return list(map(wrap, level.unbox(results))), pushed
