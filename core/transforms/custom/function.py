"""`custom_jvp` and `custom_vjp`."""

from __future__ import annotations

import contextvars
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

import plugrad as pg
from plugrad.engine import context
from plugrad.engine.autodiff.reverse import ReverseLevel
from plugrad.engine.cell import read, wrap
from plugrad.engine.dispatch import bind
from plugrad.engine.errors import TraceError
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Graph
from plugrad.engine.kinds import total
from plugrad.engine.op import Tensors
from plugrad.engine.spec import Spec
from plugrad.engine.value import Level, Value
from plugrad.functions.arguments import as_ints
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import trees
from plugrad.transforms.body import Body, commit_writes
from plugrad.transforms.control.derive import split
from plugrad.transforms.custom.op import Custom, FlatRule, custom
from plugrad.transforms.differentiate import as_derivatives, or_zeros
from plugrad.transforms.jit.arguments import Static
from plugrad.transforms.jit.guards import Guarded, guard

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _Signature(NamedTuple):
    """How to turn flat tensors back into one call's arguments."""

    function: CustomFunction[..., Any]
    statics: tuple[Static, ...]
    structure: trees.TreeDef

    def arguments(self, tensors: Tensors) -> list[Any]:
        arguments = list(self.structure.unflatten(tensors))
        for position, static in zip(self.function.nondiff_argnums, self.statics, strict=True):
            arguments.insert(position, static.value)
        return arguments


class _Running(NamedTuple):
    """A rule that is being traced, and the call that it differentiates."""

    signature: _Signature
    inputs: list[Value]
    result: Any
    transposing: Level | None  # the level of its linear arguments, while it is transposed


_running: contextvars.ContextVar[tuple[_Running, ...]] = contextvars.ContextVar("rules", default=())


@dataclass(frozen=True)
class _UserRule:
    """A user's rule as a `FlatRule`."""

    signature: _Signature
    result_structure: trees.TreeDef
    parts: tuple[Callable[..., Any], ...]  # (jvp,) or (fwd, bwd)

    def __call__(self, operands: Tensors, results: Tensors, linear: Tensors) -> Tensors:
        inputs = operands[: self.signature.structure.num_leaves]
        result = self.result_structure.unflatten(results)
        levels = (layer.level for x in linear for layer in read(x).layers())
        transposing = next((level for level in levels if isinstance(level, ReverseLevel)), None)
        running = _Running(self.signature, list(map(read, inputs)), result, transposing)
        token = _running.set((*_running.get(), running))
        try:
            # Copies, so that the rule may write to its arguments.
            inputs, linear = ([wrap(read(x)) for x in group] for group in (inputs, linear))
            return (self._push if len(self.parts) == 1 else self._pull)(inputs, results, linear)
        finally:
            _running.reset(token)

    def _push(self, inputs: Tensors, results: Tensors, tangents: Tensors) -> Tensors:
        statics, structure = [s.value for s in self.signature.statics], self.signature.structure
        pair = self.parts[0](*statics, structure.unflatten(inputs), structure.unflatten(tangents))
        pushed = self._second(pair, "the jvp rule must return (result, tangent)")
        return self._fitted(pushed, self.result_structure, results, "the jvp rule's tangent")

    def _pull(self, inputs: Tensors, results: Tensors, cotangents: Tensors) -> Tensors:
        fwd, bwd = self.parts
        pair = fwd(*self.signature.arguments(inputs))
        residuals = self._second(pair, "fwd must return (result, residuals)")
        statics = [static.value for static in self.signature.statics]
        gradients = bwd(*statics, residuals, self.result_structure.unflatten(cotangents))
        gradients = tuple(gradients) if isinstance(gradients, list) else gradients
        return self._fitted(gradients, self.signature.structure, inputs, "what bwd returns")

    def _second(self, pair: Any, demand: str) -> Any:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"{self.signature.function.name}: {demand}")
        return pair[1]

    def _fitted(self, tree: Any, structure: trees.TreeDef, like: Tensors, what: str) -> Tensors:
        what = f"{self.signature.function.name}: {what}"
        try:
            leaves = trees.spread_prefix(tree, structure, only_none=True)
        except ValueError:
            raise TypeError(f"{what} must have the structure {structure}") from None
        return or_zeros(as_derivatives(leaves, like, what), like)


@dataclass(frozen=True)
class _TracedRule:
    """A rule as a graph. What it closed over are the op's operands from `start` to `stop`."""

    graph: Graph
    arguments: int
    start: int
    stop: int

    def __call__(self, operands: Tensors, results: Tensors, linear: Tensors) -> Tensors:
        closure = operands[self.start : self.stop]
        return evaluate(self.graph, [*operands[: self.arguments], *results, *linear, *closure])


class CustomFunction(Guarded, Generic[Parameters, Result]):
    """A function with its own derivative rules: what `custom_jvp` and `custom_vjp` return."""

    def __init__(
        self, fun: Callable[Parameters, Result], nondiff_argnums: int | Sequence[int]
    ) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.fun: Callable[..., Any] = fun
        self.name = getattr(fun, "__name__", type(fun).__name__)
        self.nondiff_argnums = tuple(sorted(as_ints(nondiff_argnums)))
        self._rules: dict[str, tuple[Callable[..., Any], ...]] = {}

    def defjvp(self, jvp: Callable[..., Any]) -> Callable[..., Any]:
        """Set the forward rule: `jvp(*nondiff, primals, tangents) -> (result, tangent)`."""
        self._rules["jvp"] = (jvp,)
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Set the forward rule from one `(tangent, result, *primals) -> term` per argument."""
        if self.nondiff_argnums:
            raise TypeError(f"{self.name}: defjvps does not go with nondiff_argnums; use defjvp")

        def jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            result = self._call(primals, {})
            pairs = zip(jvps, tangents, strict=True)
            terms = [rule(tangent, result, *primals) for rule, tangent in pairs if rule]
            return result, trees.tree_map(lambda _, *leaves: total(leaves), result, *terms)

        self.defjvp(jvp)

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Set the reverse rule.

        Args:
            fwd: `(*args) -> (result, residuals)`.
            bwd: `(*nondiff, residuals, cotangent) -> tuple` of a gradient, or None, for each
                other argument.
        """
        self._rules["vjp"] = (fwd, bwd)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        result: Result = self._call(args, kwargs)
        return result

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not self._rules:
            raise TypeError(f"{self.name} has no derivative rule yet; call defjvp or defvjp first")
        guard(self)
        signature, inputs = self._sort_arguments(args, kwargs)
        values = list(map(read, inputs))
        running = [rule for rule in _running.get() if rule.signature.function is self]
        for rule in running:
            if rule.signature == signature and rule.inputs == values:
                return trees.tree_map(Tensor.clone, rule.result)  # the op has computed it already
        # A rule that applies its own function to a tangent can be transposed only by the body.
        levels = {layer.level for value in values for layer in value.layers()} - {None}
        is_linear = len(self._rules) == 1 and any(rule.transposing in levels for rule in running)
        if is_linear or (context.current().trace is None and not any(map(_is_tracked, values))):
            return self.fun(*signature.arguments(inputs))
        # A rule that calls its own function on other arguments would be traced without end.
        return self._apply(signature, values, trace_rules=not running)

    def _sort_arguments(self, args: Sequence[Any], kwargs: Any) -> tuple[_Signature, Tensors]:
        if kwargs or getattr(self.fun, "__defaults__", None):
            bound = inspect.signature(self.fun).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(f"{self.name}: a custom rule cannot take keyword-only arguments")
            args = bound.args
        if not all(0 <= position < len(args) for position in self.nondiff_argnums):
            raise TypeError(f"{self.name}: nondiff_argnums names an argument that the call lacks")
        statics = tuple(Static(_detached(args[position])) for position in self.nondiff_argnums)
        dynamic = tuple(arg for i, arg in enumerate(args) if i not in self.nondiff_argnums)
        leaves, structure = trees.flatten(dynamic)
        inputs = trees.to_tensors(leaves, f"{self.name}: arguments outside nondiff_argnums")
        return _Signature(self, statics, structure), inputs

    def _apply(self, signature: _Signature, values: list[Value], trace_rules: bool) -> Any:
        specs = [value.spec for value in values]
        flat = trees.FlatFunction(
            lambda *inputs: self.fun(*signature.arguments(inputs)),
            trees.flatten(tuple(specs))[1],
            self.name,
        )
        body = Body(flat, specs, self.name)
        operands = [*values, *body.closure.values()]
        results = [var.spec for var in body.results]
        rules: dict[str, FlatRule] = {}
        for mode, parts in self._rules.items():
            rules[mode] = _UserRule(signature, flat.structure, parts)
            if trace_rules:
                linear = specs if mode == "jvp" else results
                rules[mode] = self._trace(rules[mode], [specs, results, linear], operands)
        params = Custom(body.closed(), len(specs), len(results), rules.get("jvp"), rules.get("vjp"))
        outputs = bind(custom, operands, tuple(params._asdict().items()))
        commit_writes(body.writes.values(), outputs[len(results) :])
        return flat.structure.unflatten(map(wrap, outputs[: len(results)]))

    def _trace(self, rule: FlatRule, specs: list[list[Spec]], operands: list[Value]) -> FlatRule:
        """Trace a rule now, so that it sees Python state as it is at the call.

        The tensors that it closes over are appended to `operands`.
        """
        inputs, results, linear = specs
        body = Body(
            lambda *xs: rule(*split(xs, len(inputs), len(results))),
            [*inputs, *results, *(spec.like() for spec in linear)],
            self.name,
        )
        if body.writes:
            raise TraceError(
                f"{self.name}: a derivative rule cannot draw random numbers or write to tensors "
                "from outside. Draw before the call, and pass the numbers as an argument"
            )
        start = len(operands)
        operands += body.closure.values()
        return _TracedRule(body.closed(), len(inputs), start, len(operands))


def _is_tracked(value: Value) -> bool:
    return value.level is not None or (value.node is not None and pg.is_grad_enabled())


def _detached(argument: Any) -> Any:
    leaves = trees.tree_leaves(argument)
    is_tracked = any(isinstance(x, Tensor) for x in leaves)
    return pg.stop_gradient(argument) if is_tracked else argument


@overload
def custom_jvp(
    fun: Callable[Parameters, Result], nondiff_argnums: int | Sequence[int] = ()
) -> CustomFunction[Parameters, Result]: ...


@overload
def custom_jvp(
    fun: None = None, nondiff_argnums: int | Sequence[int] = ()
) -> Callable[[Callable[Parameters, Result]], CustomFunction[Parameters, Result]]: ...


def custom_jvp(
    fun: Callable[..., Any] | None = None, nondiff_argnums: int | Sequence[int] = ()
) -> Any:
    """Make `fun` take its derivative from the rule that you give to its `defjvp`.

    Reverse mode transposes that rule, unless you call `defvjp` too. `fun` and its rules are
    traced.

    Args:
        fun: A function of pytrees. Without it, this gives a decorator.
        nondiff_argnums: The positions of arguments that may be any objects. Rules get them first.

    >>> softplus = pg.custom_jvp(lambda x: pg.log(1 + pg.exp(x)))
    >>> softplus.defjvps(lambda tangent, result, x: tangent * pg.sigmoid(x))
    >>> pg.grad(softplus)(1000.0).item()
    1.0
    """
    if fun is None:
        return lambda fun: custom_jvp(fun, nondiff_argnums)
    if isinstance(fun, CustomFunction) and fun.nondiff_argnums == as_ints(nondiff_argnums):
        return fun
    return CustomFunction(fun, nondiff_argnums)


@overload
def custom_vjp(
    fun: Callable[Parameters, Result], nondiff_argnums: int | Sequence[int] = ()
) -> CustomFunction[Parameters, Result]: ...


@overload
def custom_vjp(
    fun: None = None, nondiff_argnums: int | Sequence[int] = ()
) -> Callable[[Callable[Parameters, Result]], CustomFunction[Parameters, Result]]: ...


def custom_vjp(
    fun: Callable[..., Any] | None = None, nondiff_argnums: int | Sequence[int] = ()
) -> Any:
    """Make `fun` take its gradient from the rule that you give to its `defvjp`.

    Forward mode transposes that rule, unless you call `defjvp` too. Otherwise like `custom_jvp`.

    Args:
        fun: A function of pytrees. Without it, this gives a decorator.
        nondiff_argnums: The positions of arguments that may be any objects.

    >>> clipped = pg.custom_vjp(lambda x: x)
    >>> clipped.defvjp(lambda x: (x, None), lambda _, g: (pg.clip(g, -1, 1),))
    >>> pg.grad(lambda x: 5 * clipped(x))(2.0).item()
    1.0
    """
    return custom_jvp(fun, nondiff_argnums)
