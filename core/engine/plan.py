"""An op applied to particular specs: checked once, then reused by every call like it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeAlias

from plugrad.engine import context
from plugrad.engine.errors import DeviceMismatchError, TraceError
from plugrad.engine.forking import cached_property
from plugrad.engine.graph import kernels, trace
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.resizing import instance
from plugrad.engine.graph.substitution import symbols_among
from plugrad.engine.patterns import by_pattern, pattern_of
from plugrad.engine.sizes.size import unhashed
from plugrad.engine.spec import NOWHERE, Device, Spec, number_dtype

if TYPE_CHECKING:
    from plugrad.engine.autodiff.rules import Derivative, Incoming, Pullback
    from plugrad.engine.op import Op
    from plugrad.engine.sizes.formulas import Values

Params: TypeAlias = tuple[tuple[str, Any], ...]


class Plan:
    """An op, its parameters and the specs of its operands and results.

    If `targets` is set, the operands must first be converted to those specs, and nothing else
    here applies.

    Get one from `Op.plan`, or from an `Equation`.

    >>> column = pg.extend.Spec((3, 1), pg.float32, pg.ones(1).device)
    >>> pg.add.plan([column, column.like((4,))]).outputs
    (float32[3,4],)
    """

    def __init__(
        self,
        op: Op,
        inputs: tuple[Spec, ...],
        params: Params,
        outputs: tuple[Spec, ...] | None = None,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.frozen_params = params
        self.params = dict(params if op._is_builtin else unhashed(params))
        self.pullbacks: dict[tuple[bool, ...], Pullback] = {}
        self.pushforwards: dict[tuple[bool, Incoming], Derivative] = {}
        self.symbols = symbols_among(inputs) or (symbols_among(params) if params else None)
        """Those of its free sizes, if it has any. Then it has no kernel."""
        try:
            targets = inputs if outputs is not None else _targets(op, inputs)
            self.targets = targets if targets != inputs else None
            self.outputs = () if self.targets else self._infer() if outputs is None else outputs
        except (TypeError, ValueError) as error:
            if not str(error).startswith(f"{op.name}: "):
                error.args = (f"{op.name}: {error}",)
            raise
        self.is_half_with_number = self.targets is not None and _is_half_with_number(self)
        self.single = None if op.multiple or self.targets else self.outputs[0]
        """The spec of the result, if there is just one."""
        self.differentiable = op.differentiable and any(spec.inexact for spec in self.outputs)

    def _infer(self) -> tuple[Spec, ...]:
        if self.op.infer is None:
            is_eager = context.current().trace is None
            return (self.eager_decomposition if is_eager else self.decomposition).output_specs
        result = self.op.infer(*self.inputs, **self.params)
        return tuple(result) if self.op.multiple else (result,)

    @property
    def device(self) -> Device:
        """Where the op runs."""
        return (self.inputs or self.outputs)[0].device

    @cached_property
    def subgraphs(self) -> list[Graph]:
        """The graphs among the parameters, such as the body of a loop."""
        groups = [param if isinstance(param, tuple) else (param,) for param in self.params.values()]
        return [item for group in groups for item in group if isinstance(item, Graph)]

    @cached_property
    def with_literal(self) -> tuple[int, Plan] | None:
        """If only one Python scalar needs converting: its position, and the plan after that."""
        assert self.targets is not None
        differing = [i for i, spec in enumerate(self.inputs) if spec is not self.targets[i]]
        if len(differing) > 1 or self.inputs[differing[0]].device is not NOWHERE:
            return None
        converted = self.op.plan(self.targets, self.frozen_params)
        return None if converted.targets else (differing[0], converted)

    @cached_property
    def decomposition(self) -> Graph:
        """The op as a graph of simpler ops."""
        return trace.trace_pure(lambda *inputs: self.op.decompose(inputs, self.params), self.inputs)

    @cached_property
    def pattern(self) -> tuple[Hashable, Values] | None:
        """What it has in common with the same op on other sizes, and its own sizes."""
        return pattern_of(self)

    @cached_property
    def eager_decomposition(self) -> Graph:
        """`decomposition`, from a trace that serves its whole pattern."""
        return instance(*by_pattern(self, "decomposition", lambda plan: plan.decomposition))

    @cached_property
    def kernel(self) -> Callable[..., Any]:
        """The function from the backend's arrays to the result."""
        if self.symbols is not None:
            raise TraceError(f"{self.op.name}: a free size was used outside its trace")
        return kernels.resolve(self)

    def __repr__(self) -> str:
        params = ", ".join(f"{name}={value!r}" for name, value in self.frozen_params)
        return f"{self.op.name}[{params}]" if params else self.op.name


def _is_half_with_number(plan: Plan) -> bool:
    """Whether arithmetic would round a Python number to half precision before using it."""
    pairs = zip(plan.inputs, plan.targets or (), strict=True)
    return plan.op.computes and any(
        given.weak and target.kind == "f" and target.dtype.itemsize < 4 for given, target in pairs
    )


def _targets(op: Op, inputs: tuple[Spec, ...]) -> tuple[Spec, ...]:
    """The specs that the operands have once they share a device and are promoted."""
    if not inputs or not op.converts_operands:
        return inputs
    strong = [spec.device for spec in inputs if not spec.weak]
    device = strong[0] if strong else next(s.device for s in inputs if s.device is not NOWHERE)
    for other in strong:
        if other is not device:
            raise DeviceMismatchError(
                f"operands are on {device!r} and {other!r}. Move one with .to(), as in "
                f"x.to({device.backend.name!r}, {device.name!r})"
            )
    promoted = op.promote(*inputs) if op.promote else [spec.dtype for spec in inputs]
    if not strong:
        promoted = [number_dtype(dtype, device) for dtype in promoted]
    weak = op.keeps_weak and not strong
    return tuple(
        Spec(spec.shape, dtype, device, weak) for spec, dtype in zip(inputs, promoted, strict=True)
    )
