"""Reverse mode as a transform level, on flat lists of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

import plugrad as pg
from plugrad.engine.autodiff.backprop import backpropagate
from plugrad.engine.autodiff.node import Node
from plugrad.engine.autodiff.recording import record
from plugrad.engine.autodiff.rules import fit_gradient
from plugrad.engine.cell import read, wrap
from plugrad.engine.context import current
from plugrad.engine.dispatch import bind
from plugrad.engine.value import Level, Value

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.op import MaybeTensors, Tensors
    from plugrad.engine.plan import Plan


class Pull(Protocol):
    """Maps cotangents of the results to gradients of the inputs.

    `masked` says that zeros in the cotangents mean "not selected"; `free` that this is the
    last call, so saved values can go as the sweep passes them.
    """

    def __call__(
        self, cotangents: MaybeTensors, *, masked: bool = False, free: bool = False
    ) -> list[Tensor | None]: ...


class ReverseLevel(Level):
    """Its boxes hold a node, as values on the tape do."""

    __slots__ = ()
    name = "grad"

    def process(self, plan: Plan, values: Sequence[Value]) -> list[Value]:
        if not plan.differentiable or self.order <= current().stopped:
            return bind(plan.op, self.unbox(values), plan.frozen_params)
        if plan.op.multiple:
            wanted = [value.level is self for value in values]
            if (results := plan.op.before_reverse(plan, values, wanted)) is not None:
                return results
        inputs = self.unbox(values)
        outputs = bind(plan.op, inputs, plan.frozen_params)
        parents = [value.node if value.level is self else None for value in values]
        nodes = record(plan, inputs, outputs, parents, on_tape=False)
        return [
            output if node is None else Value(output, output.spec, node, self)
            for output, node in zip(outputs, nodes, strict=True)
        ]


def linearize(
    function: Callable[..., Tensors], inputs: Tensors, wanted: Sequence[bool]
) -> tuple[list[Tensor], Pull]:
    """Run `function`, and return its results and their pullback to the `wanted` inputs."""
    values = list(map(read, inputs))
    level = ReverseLevel()
    leaves = [Node() if want else None for want in wanted]
    with level.running():
        arguments = [
            wrap(value if leaf is None else Value(value, value.spec, leaf, level))
            for value, leaf in zip(values, leaves, strict=True)
        ]
        results = list(map(read, function(*arguments)))
    roots = [value.node if value.level is level else None for value in results]
    specs = [value.spec for value in results]

    def pull(
        cotangents: MaybeTensors, *, masked: bool = False, free: bool = False
    ) -> list[Tensor | None]:
        seeds = [
            (root, read(fit_gradient(cotangent, spec)))
            for root, cotangent, spec in zip(roots, cotangents, specs, strict=True)
            if root is not None and cotangent is not None
        ]
        gradients = backpropagate(seeds, free=free, masked=masked)
        return [wrap(gradients[leaf]) if leaf in gradients else None for leaf in leaves]

    return list(map(wrap, level.unbox(results))), pull


def transpose(
    linear: Callable[[MaybeTensors], MaybeTensors],
    like: Tensors,
    wanted: Sequence[bool],
    cotangents: MaybeTensors,
) -> list[Tensor | None]:
    """Apply the adjoint of a linear function whose `wanted` arguments are shaped like `like`.

    A linear function's derivative is the same everywhere, so this differentiates it at zero.
    Rules are traced, and pruning removes that forward pass.
    """
    present: list[Tensor] = []

    def function(*arguments: Tensor) -> list[Tensor]:
        results = linear([x if want else None for x, want in zip(arguments, wanted, strict=True)])
        pairs = [
            (result, cotangent)
            for result, cotangent in zip(results, cotangents, strict=True)
            if result is not None and cotangent is not None
        ]
        present.extend(cotangent for _, cotangent in pairs)
        return [result for result, _ in pairs]

    _, pull = linearize(function, [pg.zeros_like(x) for x in like], wanted)
    return pull(present)
