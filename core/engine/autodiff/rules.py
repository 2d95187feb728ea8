"""Derivative rules, traced once per plan, or in eager mode once per pattern.

Tracing a rule shows which values it reads, so that only those are saved. It also yields a graph
that a plain backward pass runs on raw kernels, and that higher orders replay through dispatch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import plugrad as pg
from plugrad.engine.autodiff.masking import mask_products
from plugrad.engine.context import current
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.resizing import instance
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.patterns import by_pattern

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.op import MaybeTensors
    from plugrad.engine.plan import Plan
    from plugrad.engine.sizes.formulas import Values
    from plugrad.engine.spec import Spec

Incoming = tuple[bool | None, ...]
"""Per tangent or cotangent: None if it is a symbolic zero, else whether it is masked."""


class Derivative(NamedTuple):
    """A traced rule. Its last outputs are derivatives, described by `results`."""

    graph: Graph
    results: tuple[tuple[int, bool], ...]  # whose derivative each is, and whether it is masked


class _Traced:
    """A reverse rule as a function of the cotangents, all the operands and all the results."""

    def __init__(self, plan: Plan, incoming: Incoming, wanted: tuple[bool, ...]) -> None:
        count = len(plan.inputs)

        def pull(cotangents: MaybeTensors, primals: Sequence[Tensor]) -> MaybeTensors:
            inputs, outputs = primals[:count], primals[count:]
            gradients = plan.op.pull(cotangents, outputs, inputs, wanted, plan.params)
            return [
                fit_gradient(gradient, spec) if want and gradient is not None else None
                for gradient, spec, want in zip(gradients, plan.inputs, wanted, strict=True)
            ]

        graph, results = _trace_rule(pull, incoming, plan.outputs, plan.inputs + plan.outputs)
        # The forward pass has had its effects already.
        self._whole = Derivative(rewrite.prune(graph, keep_effects=False), results)
        self._count = count = len(incoming) - incoming.count(None)
        used = rewrite.used_inputs(self._whole.graph)
        self.reads = tuple(index - count for index in used if index >= count)
        self._variants: dict[tuple[Incoming, tuple[int, ...]], Derivative] = {}

    def of_saved(self, incoming: Incoming, residuals: tuple[int, ...]) -> Derivative:
        """The same with only these operands and results, and with masked products."""
        if (incoming, residuals) not in self._variants:
            (graph, results), count = _masked(self._whole, incoming), self._count
            inputs = [*graph.inputs[:count], *(graph.inputs[count + i] for i in residuals)]
            graph = Graph(inputs, graph.equations, graph.outputs)
            self._variants[incoming, residuals] = Derivative(graph, results)
        return self._variants[incoming, residuals]


class Pullback:
    """The reverse rule of a plan, for one choice of operands to differentiate.

    If it `is_eager`, its traces are those of the plan's pattern.
    """

    def __init__(self, plan: Plan, on_tape: bool, is_eager: bool, *wanted: bool) -> None:
        self.plan, self.wanted, self.on_tape, self._is_eager = plan, wanted, on_tape, is_eager
        self.active = plan.op.active_outputs(plan, wanted)
        self._traced: dict[tuple[Incoming, tuple[bool, ...]], tuple[_Traced, Values]] = {}
        self._variants: dict[tuple[Incoming, tuple[bool, ...]], Derivative] = {}
        residuals = plan.op.residuals(plan)
        self._residuals = self._residuals_by_tracing() if residuals is None else tuple(residuals)
        count = len(plan.inputs)
        self.saved_inputs = [index for index in self._residuals if index < count]
        self.saved_outputs = [index - count for index in self._residuals if index >= count]

    def _residuals_by_tracing(self) -> tuple[int, ...]:
        try:
            return self._trace((False,), self.wanted)[0].reads
        except NotImplementedError:  # no error until someone asks for this derivative
            return ()

    def _trace(self, incoming: Incoming, wanted: tuple[bool, ...]) -> tuple[_Traced, Values]:
        key = (tuple([None if flag is None else False for flag in incoming]), wanted)
        if key not in self._traced:
            trace = functools.partial(_Traced, incoming=key[0], wanted=wanted)
            plan = self.plan
            self._traced[key] = (
                by_pattern(plan, key, trace) if self._is_eager else (trace(plan), ())
            )
        return self._traced[key]

    def derivative(self, incoming: Incoming, wanted: tuple[bool, ...]) -> Derivative:
        """The rule as a function of the cotangents that are present and the saved values."""
        variant = self._variants.get((incoming, wanted))
        if variant is None:
            traced, values = self._trace(incoming, wanted)
            graph, results = traced.of_saved(incoming, self._residuals)
            variant = Derivative(instance(graph, values), results)
            self._variants[incoming, wanted] = variant
        return variant


def pushforward(plan: Plan, incoming: Incoming) -> Derivative:
    """The forward rule: from the tangents present and the operands to results and tangents."""
    key = is_eager, _ = current().trace is None, incoming
    if key not in plan.pushforwards:
        trace = functools.partial(_trace_pushforward, incoming=incoming)
        (graph, results), values = by_pattern(plan, key, trace) if is_eager else (trace(plan), ())
        plan.pushforwards[key] = Derivative(instance(graph, values), results)
    return plan.pushforwards[key]


def _trace_pushforward(plan: Plan, incoming: Incoming) -> Derivative:
    def push(tangents: MaybeTensors, inputs: Sequence[Tensor]) -> MaybeTensors:
        outputs, results = plan.op.push(inputs, tangents, plan.params)
        return [
            *outputs,
            *(
                fit_tangent(tangent, spec) if tangent is not None and spec.inexact else None
                for tangent, spec in zip(results, plan.outputs, strict=True)
            ),
        ]

    count = len(plan.outputs)
    graph, results = _masked(_trace_rule(push, incoming, plan.inputs, plan.inputs), incoming)
    return Derivative(graph, tuple((index - count, masked) for index, masked in results[count:]))


def _trace_rule(
    rule: Callable[[MaybeTensors, Sequence[Tensor]], MaybeTensors],
    incoming: Incoming,
    linear_specs: Sequence[Spec],
    primal_specs: Sequence[Spec],
) -> Derivative:
    present = [spec for spec, flag in zip(linear_specs, incoming, strict=True) if flag is not None]
    positions: list[int] = []

    def flat(*arguments: Tensor) -> list[Tensor]:
        remaining = iter(arguments)
        linear = [None if flag is None else next(remaining) for flag in incoming]
        results = rule(linear, list(remaining))
        positions.extend(index for index, result in enumerate(results) if result is not None)
        return [result for result in results if result is not None]

    graph = trace_pure(flat, [*present, *primal_specs])
    return Derivative(graph, tuple((position, False) for position in positions))


def _masked(derivative: Derivative, incoming: Incoming) -> Derivative:
    graph, flags = mask_products(derivative.graph, [flag for flag in incoming if flag is not None])
    positions = [position for position, _ in derivative.results]
    return Derivative(graph, tuple(zip(positions, flags, strict=True)))


def fit_gradient(gradient: Tensor, spec: Spec) -> Tensor:
    """Undo broadcasting and promotion: a gradient has its input's shape and dtype."""
    extra = gradient.ndim - spec.ndim
    axes = tuple(
        axis
        for axis, size in enumerate(gradient.shape)
        if axis < extra or (size != 1 and spec.shape[axis - extra] == 1)
    )
    if axes:
        gradient = pg.sum(gradient, axis=axes, keepdims=len(axes) > extra)
    if gradient.ndim > spec.ndim:
        gradient = gradient.reshape(gradient.shape[extra:])
    return fit_tangent(gradient, spec)


def fit_tangent(tangent: Tensor, spec: Spec) -> Tensor:
    """Broadcast and cast a tangent to the spec of its primal."""
    if tangent._spec.kind == "c" and spec.kind != "c":
        tangent = pg.real(tangent)
    if tangent.dtype != spec.dtype:
        tangent = tangent.astype(spec.dtype)
    return tangent if tangent.shape == spec.shape else pg.broadcast_to(tangent, spec.shape)
