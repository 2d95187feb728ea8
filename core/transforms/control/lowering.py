"""The plainest loop and branch: no derivatives, and no checks in their bodies.

A compiler may take `loop`, `bounded_loop` and `branch` whole, as numpy's does. Otherwise they come
down to `run_loop` and `run_branch`, whose default kernels call the compiled bodies from Python.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import plugrad as pg
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Equation, Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.op import Op, Tensors
from plugrad.engine.plan import Plan
from plugrad.engine.spec import Device, Spec
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import check
from plugrad.ops.indexing import gather, scatter
from plugrad.ops.shape import concat
from plugrad.transforms.control.derive import specs_of, split
from plugrad.transforms.control.loop import Loop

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


def lower_loop(it: Loop, operands: Tensors) -> Tensors:
    """`run_loop`, with further carries: a position, the failed checks, a bounded loop's rows."""
    carry, xs, constants = it.split(operands)
    body, stacks = Lowered(it.body), it.result_specs[it.carries :]
    is_counted = it.length is not None and not it.is_bounded
    blanks = (
        []
        if is_counted and it.length
        else [pg.zeros(s.shape, s.dtype, device=s.device) for s in stacks]
    )
    if it.length == 0:
        return [*carry, *blanks]
    failures = list(dict.fromkeys(body.failures))

    def goes_on(carry: Tensors, flags: Tensors) -> list[Tensor]:
        """The first carry of `run_loop`. What follows a failure might never end."""
        going = carry[0]
        if it.is_bounded:
            going = going & (carry[1] >= 0) & (carry[1] < (it.length or 0))
        for flag in flags:
            going = going & ~flag.to(going.device)
        return [going]

    def step(*inputs: Tensor) -> Tensors:
        control, carry, flags, stacked, xs, constants = split(inputs, *counts, it.sequences)
        position = carry[1] if it.is_bounded else control[0] if control else None
        failed = dict(zip(failures, flags, strict=True))
        row = [gather(x, position.to(x.device)) for x in xs] if position is not None else []
        carry, rows = split(body([*carry, *row, *constants], failed), it.carries)
        rows = [y.reshape((1, *y.shape)) for y in rows]
        if is_counted:
            return [*(index + it.stride for index in control), *carry, *failed.values(), *rows]
        assert position is not None
        pairs = zip(stacked, rows, strict=True)
        stacked = [scatter(y, position.to(y.device).reshape(1), new) for y, new in pairs]
        return [*goes_on(carry, list(failed.values())), *carry, *failed.values(), *stacked]

    first = (it.length or 0) - 1 if it.reverse else 0
    control = (
        [pg.asarray(first, device=x.device) for x in xs[:1]] if is_counted else goes_on(carry, [])
    )
    counts = len(control), it.carries, len(failures), len(blanks)
    state = [*control, *carry, *(failure.cleared() for failure in failures), *blanks]
    inputs = [*state, *xs, *constants]
    results = run_loop.apply(
        *inputs,
        body=trace_pure(step, specs_of(inputs)),
        carries=len(state),
        length=it.length if is_counted else None,
    )
    _, carry, flags, ys = split(results, *counts[:-1])
    raise_failures(failures, flags)
    return [*carry, *(pg.flip(y, axis=0) if it.reverse and is_counted else y for y in ys)]


def _infer_loop(*specs: Spec, body: Graph, carries: int, length: int | None) -> list[Spec]:
    rows = body.output_specs[carries:]
    return [*body.output_specs[:carries], *(row.like((length, *row.shape[1:])) for row in rows)]  # type: ignore[arg-type]


def _row_writes(body: Graph) -> dict[int, Equation]:
    """By position, the carries of which a step only replaces some rows, as a bounded loop does."""
    uses = collections.Counter([*(var for e in body.equations for var in e.inputs), *body.outputs])
    writes = {(e.inputs[0], e.outputs[0]): e for e in body.equations if e.op is scatter}
    pairs = enumerate(zip(body.inputs, body.outputs, strict=False))
    return {
        n: writes[pair]
        for n, pair in pairs
        if pair in writes and uses[pair[0]] == uses[pair[1]] == 1
    }


def _loop_kernel(plan: Plan) -> Callable[..., Sequence[Any]]:
    body, carries, length = (plan.params[name] for name in ("body", "carries", "length"))
    backend = plan.device.backend
    writes = _row_writes(body) if length is None else {}
    # The body leaves those writes to the loop, which need not copy an array that it has made.
    passed = [var for n, var in enumerate(body.outputs) if n not in writes]
    written = [var for write in writes.values() for var in write.inputs[1:]]
    step = (
        rewrite.prune(Graph(body.inputs, body.equations, passed + written)) if writes else body
    ).compiled

    def while_flagged(*operands: Any) -> Sequence[Any]:
        carry, constants, is_own = list(operands[:carries]), operands[carries:], False
        while backend.to_numpy(carry[0]):
            results = iter(step(*carry, *constants))
            carry = [x if n in writes else next(results) for n, x in enumerate(carry)]
            for n, write in writes.items():
                arrays = carry[n], next(results), next(results)
                if not (is_own and write.plan.device.backend.overwrite(write.plan, *arrays)):
                    carry[n] = write.plan.kernel(*arrays)
            is_own = True
        return carry

    def counted(*operands: Any) -> Sequence[Any]:
        carry, constants = split(operands, carries)
        rows = []
        for _ in range(length):
            results = step(*carry, *constants)
            carry = list(results[:carries])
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
