"""From equations to nodes: by a rule if one applies, or else through the decomposition."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from plugrad.engine.dtypes import DType
from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.plan import Plan
from plugrad.exporting.onnx.builder import Builder, Term, wire_of
from plugrad.exporting.onnx.nodes import Wire, constant, stored

Function = TypeVar("Function", bound=Callable[..., Any])
Rule = Callable[..., Any]
"""`(g, *operands, **params)` to the result, a list of them, or None to decline.

Results that a list leaves out at its end come from the decomposition.
"""

_RULES: dict[str, list[Rule]] = collections.defaultdict(list)
_SPECIAL_RULES: dict[str, list[Rule]] = collections.defaultdict(list)
_COMPLEX_RULES: dict[str, list[Rule]] = collections.defaultdict(list)


def rule(*ops: str) -> Callable[[Function], Function]:
    """Declare the general rule of these ops."""
    return functools.partial(_register, _RULES, ops)


def special_rule(*ops: str) -> Callable[[Function], Function]:
    """Declare a rule for some operands, such as those that it can fuse with. It is tried first."""
    return functools.partial(_register, _SPECIAL_RULES, ops)


def complex_rule(*ops: str) -> Callable[[Function], Function]:
    """Declare the rule for when an operand or a result is complex. No other is tried then."""
    return functools.partial(_register, _COMPLEX_RULES, ops)


def _register(table: dict[str, list[Rule]], ops: Sequence[str], function: Function) -> Function:
    for op in ops:
        table[op].append(function)
    return function


def formula(
    op: str, only: Callable[[DType], bool] | None = None, declare: Callable[..., Any] = rule
) -> Callable[[Function], Function]:
    """Declare a function of tensors that stands in for `op`, perhaps `only` for some dtypes."""

    def register(function: Function) -> Function:
        @(special_rule if only else declare)(op)
        def apply(g: Translator, *operands: Term, **params: Any) -> list[Term] | None:
            if only and not only(operands[0].dtype):
                return None
            return g.apply(functools.partial(function, **params), *operands)

        return function

    return register


class Translator(Builder):
    """A builder that takes whole graphs too."""

    def translate(self, graph: Graph, operands: Sequence[Term]) -> list[Term]:
        """Add the nodes of `graph`, and return its results."""
        scope = dict(zip(graph.inputs, operands, strict=True))

        def term(var: Var) -> Term:
            return scope[var] if var.constant is None else Term(constant(var.to_numpy()), var.spec)

        outer = self.source
        for equation in graph.equations:
            self.source = _located(equation, outer)
            results = self._results(equation.plan, list(map(term, equation.inputs)))
            scope.update(zip(equation.outputs, results, strict=True))
        self.source = outer
        return list(map(term, graph.outputs))

    def apply(self, function: Callable[..., Any], *operands: Term) -> list[Term]:
        """Add the nodes of a function of tensors."""

        def listed(*tensors: Any) -> Sequence[Any]:
            results = function(*tensors)
            return results if isinstance(results, tuple) else [results]

        return self.translate(trace_pure(listed, [x.spec for x in operands]), operands)

    def _results(self, plan: Plan, operands: list[Term]) -> list[Term]:
        op, specs = plan.op, plan.outputs
        if op.forwards is not None:
            return [operands[op.forwards]]
        if specs and not any(spec.size for spec in specs) and not (op.effect or plan.subgraphs):
            return [Term(self.zeros(spec), spec) for spec in specs]
        wires = self._by_rule(plan, operands)
        if wires is None and op.decomposition is None:
            return self._refused(plan, operands)
        terms = list(map(Term, wires or (), specs))
        if wires is None or len(terms) < len(specs):
            terms += self.translate(plan.decomposition, operands)[len(terms) :]
        if terms and not plan.subgraphs:
            terms[0] = Term(terms[0].wire, specs[0], op.name, operands, plan.params)
        return terms

    def _by_rule(self, plan: Plan, operands: list[Term]) -> list[Wire] | None:
        name = plan.op.name
        is_complex = any(spec.kind == "c" for spec in (*plan.inputs, *plan.outputs))
        tables = [_COMPLEX_RULES] if is_complex else [_SPECIAL_RULES, _RULES]
        for candidate in (found for table in tables for found in table.get(name, ())):
            found = candidate(self, *operands, **plan.params)
            if found is not None:
                return list(map(wire_of, found if isinstance(found, list) else [found]))
        return None

    def _refused(self, plan: Plan, operands: list[Term]) -> list[Term]:
        """A placeholder, which is an error only if it turns out to be needed."""
        node = self.add(plan.op.name, operands, [stored(spec).dtype for spec in plan.outputs])
        where = f" for {plan.inputs[0].dtype.name}" if plan.op.name in _RULES else ""
        node.refusal = f"ONNX has no such operator{where}"
        node.is_kept = plan.op.effect
        return list(map(Term, node.outputs, plan.outputs))


def _located(equation: Equation, outer: Equation | None) -> Equation:
    """The ops of a decomposition have no line of their own, so they borrow their caller's."""
    if outer is None or any(var.line for var in equation.outputs):
        return equation
    return equation._replace(inputs=outer.inputs, outputs=outer.outputs)
