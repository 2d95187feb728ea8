"""The loop and the branch that backends run: no derivatives, and no checks in their bodies.

A backend may bring kernels for `run_loop` and `run_branch`. The default ones call the compiled
bodies from Python.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import plugrad as pg
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Graph
from plugrad.engine.op import Op, Tensors
from plugrad.engine.plan import Plan
from plugrad.engine.spec import Device, Spec
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import check
from plugrad.ops.shape import concat

_MAX_OPERANDS = 64  # of one concat; compilers are slow on thousands


class Failure(NamedTuple):
    """One kind of failed check."""

    error: type[Exception]
    message: str
    device: Device

    def cleared(self) -> Tensor:
        return pg.asarray(False, device=self.device)


class Lowered:
    """A body whose checks set flags instead of raising, as compiled code cannot raise."""

    def __init__(self, body: Graph) -> None:
        graph = rewrite.to_kernels(body)
        checks = [equation for equation in graph.equations if equation.op is check]
        self.failures = [Failure(**e.params, device=e.plan.device) for e in checks]
        others = [equation for equation in graph.equations if equation.op is not check]
        self._graph = Graph(graph.inputs, others, [*graph.outputs, *(e.inputs[0] for e in checks)])

    def __call__(self, inputs: Tensors, flags: dict[Failure, Tensor]) -> list[Tensor]:
        """The body's results. The checks that fail are added to `flags`."""
        outputs = evaluate(self._graph, inputs)
        count = len(outputs) - len(self.failures)
        for failure, failed in zip(self.failures, outputs[count:], strict=True):
            flags[failure] = flags[failure] | failed
        return outputs[:count]


def raise_failures(failures: Sequence[Failure], flags: Tensors) -> None:
    for failure, flag in zip(failures, flags, strict=True):
        check.apply(flag, error=failure.error, message=failure.message)


def _infer_loop(*specs: Spec, body: Graph, carries: int, length: int | None) -> list[Spec]:
    rows = body.output_specs[carries:]
    return [*body.output_specs[:carries], *(row.like((length, *row.shape[1:])) for row in rows)]  # type: ignore[arg-type]


def _loop_kernel(plan: Plan) -> Callable[..., Sequence[Any]]:
    body, carries, length = (plan.params[name] for name in ("body", "carries", "length"))
    step, to_numpy = body.compiled, plan.device.backend.to_numpy

    def while_flagged(*operands: Any) -> Sequence[Any]:
        carry, constants = operands[:carries], operands[carries:]
        while to_numpy(carry[0]):
            carry = step(*carry, *constants)
        return carry

    def counted(*operands: Any) -> Sequence[Any]:
        carry, constants = operands[:carries], operands[carries:]
        rows = []
        for _ in range(length):
            results = step(*carry, *constants)
            carry = results[:carries]
            rows.append(results[carries:])
        return [*carry, *map(_join, zip(*rows, strict=True), body.output_specs[carries:])]

    return while_flagged if length is None else counted


def _join(arrays: Sequence[Any], spec: Spec) -> Any:
    parts = [(array, spec) for array in arrays]
    while len(parts) > 1:
        groups = [parts[i : i + _MAX_OPERANDS] for i in range(0, len(parts), _MAX_OPERANDS)]
        parts = []
        for group in groups:
            plan = concat.plan([spec for _, spec in group], (("axis", 0),))
            parts.append((plan.kernel(*(array for array, _ in group)), plan.outputs[0]))
    return parts[0][0]


# `body` maps (*carries, *constants) to (*carries, *rows). It runs `length` times, at least once,
# and each row, whose first axis has length 1, is concatenated over the steps. With no `length`
# there are no rows, and it runs for as long as the first carry is true.
run_loop = Op(
    "run_loop",
    _infer_loop,
    kernel=_loop_kernel,
    multiple=True,
    converts_operands=False,
    max_plans=64,
)


def _branch_kernel(plan: Plan) -> Callable[..., Sequence[Any]]:
    branches, to_numpy = plan.params["branches"], plan.device.backend.to_numpy
    return lambda flag, *operands: branches[bool(to_numpy(flag))].compiled(*operands)


# Applies `branches[flag]` to the other operands.
run_branch = Op(
    "run_branch",
    lambda *specs, branches: branches[0].output_specs,
    kernel=_branch_kernel,
    multiple=True,
    converts_operands=False,
    max_plans=64,
)
