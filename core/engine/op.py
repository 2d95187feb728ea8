"""An abstract op: its shape rule and its derivative rules, declared side by side."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from plugrad.engine import batching, context
from plugrad.engine.autodiff import forward, reverse
from plugrad.engine.caller import is_plugrad
from plugrad.engine.catalog import OPS, PLAN_CACHES, get_op
from plugrad.engine.cell import wrap
from plugrad.engine.dispatch import apply, bind, values_of
from plugrad.engine.plan import Params, Plan
from plugrad.engine.recency import expire_with
from plugrad.engine.sizes.asking import Message, Text
from plugrad.engine.sizes.size import unhashed

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.dtypes import DType
    from plugrad.engine.spec import Shape, Spec
    from plugrad.engine.value import Value

Rule: TypeAlias = Callable[..., Any]
Tensors: TypeAlias = "Sequence[Tensor]"
MaybeTensors: TypeAlias = "Sequence[Tensor | None]"
"""Tangents or cotangents. None is a symbolic zero."""

_SIZES = frozenset(
    ["shape", "size", "window", "windows", "message"]
)  # the parameters that hold some
_LAYERS = frozenset(["linear", "convolution"])  # their second operand is a weight


def _changed(sizes: Any, change: Callable[[int], Any]) -> Any:
    if type(sizes) is tuple:
        return tuple([_changed(item, change) for item in sizes])
    if type(sizes) is Text:
        template, numbers = sizes.origin
        changed = _changed(numbers, change)
        return sizes if all(type(n) is int for n in changed) else Message(template, changed)
    return change(sizes) if type(sizes) is int else sizes


def _unless_among(kept: Shape, change: Callable[[int], Any], length: int) -> Any:
    return length if length in kept else change(length)


def _is_declared_by_plugrad() -> bool:
    frame: Any = sys._getframe(1)
    while frame.f_code.co_name == "__init__":
        frame = frame.f_back
    return is_plugrad[frame.f_globals.get("__name__")]


class Op:
    """An operation that backends supply a kernel for and transforms know how to handle.

    Rules take tensors and are written in ops. Each is traced once per combination of shapes
    and dtypes, so it may branch on those but never on data, and what it computes in vain is
    pruned. Parameters are passed by keyword and must be hashable.

    Args:
        name: The key of the op's kernel in each backend.
        infer: `(*specs, **params) -> Spec`. Raises ValueError or TypeError for bad operands.
        promote: `(*specs) -> dtypes` that the operands are cast to first.
        jvp: `(tangents, out, *inputs, **params) -> tangent`; a zero tangent is None.
        vjp: `(g, out, *inputs, **params) -> gradients`, one per input. They are summed down to
            the inputs' shapes and cast to their dtypes. Either of `jvp` and `vjp` is derived
            from the other; a `vjp` that returns NotImplemented asks for the derived one.
        batch: `(batched, *inputs, **params) -> out`, where the flagged inputs and the result
            have an extra leading axis. Without it `vmap` decomposes the op, or else loops.
        decomposition: `(*inputs, **params) -> out` in simpler ops. It stands in for a missing
            kernel and for every missing rule, `infer` included.
        kernel: `(plan) -> function of arrays`, for an op that runs the same way on any backend.
        host: A kernel on NumPy arrays that always runs on the host, such as a network call.
        host_fallback: Whether a backend without a kernel may borrow the numpy backend's.
        multiple: Whether the op has a tuple of results. `out` and `g` are then tuples too.
        differentiable: False for an op that derivatives stop at.
        selects: Whether the op puts exact zeros in the places that it leaves out.
        effect: Whether the op must run, in order, even if its results are unused.
        converts_operands: Whether operands are first brought to one device and promoted.
        forwards: For an op that only matters to transforms: the operand that it returns unchanged.
        merge_gradients: `(spec, [(plan, g, saved values)]) -> value`, the gradient of many reads
            of one array, for an op whose own gradient would cost the whole array each time.
        compiles_rules: Whether the op is so large that its derivatives are worth compiling.
        max_plans: How many combinations of shapes and parameters to remember.

    >>> cube = pg.extend.Op(
    ...     "example_cube",
    ...     lambda x: x.like(),
    ...     host=lambda x: np.asarray(x**3),
    ...     vjp=lambda g, out, x: 3 * g * x**2,
    ... )
    >>> cube(2.0).item(), pg.grad(cube)(2.0).item()
    (8.0, 12.0)
    """

    keeps_weak = False
    computes = False  # elementwise, as opposed to comparing or choosing
    starts_early = False  # an effect that goes on in the background, such as sending

    def __init__(
        self,
        name: str,
        infer: Rule | None = None,
        *,
        promote: Callable[..., Sequence[DType]] | None = None,
        jvp: Rule | None = None,
        vjp: Rule | None = None,
        batch: Rule | None = None,
        decomposition: Rule | None = None,
        kernel: Rule | None = None,
        host: Rule | None = None,
        host_fallback: bool = False,
        multiple: bool = False,
        differentiable: bool = True,
        selects: bool = False,
        effect: bool = False,
        converts_operands: bool = True,
        forwards: int | None = None,
        merge_gradients: Rule | None = None,
        compiles_rules: bool = False,
        max_plans: int = 2048,
    ) -> None:
        if name in OPS:
            raise ValueError(f"an op named {name!r} already exists; choose another name")
        if infer is None and decomposition is None:
            raise TypeError(f"op {name!r} needs a shape rule (infer) or a decomposition")
        self.name = self.__name__ = name
        self.infer, self.promote = infer, promote
        self.jvp, self.vjp, self.batch = jvp, vjp, batch
        self.decomposition, self.kernel = decomposition, kernel
        self.host, self.host_fallback = host, host_fallback
        self.multiple, self.differentiable = multiple, differentiable
        self.selects, self.effect = selects, effect
        self.converts_operands, self.forwards = converts_operands, forwards
        self.merge_gradients, self.compiles_rules = merge_gradients, compiles_rules
        self.max_plans, self._is_builtin = max_plans, _is_declared_by_plugrad()
        self._has_weight = name in _LAYERS
        self.plans: dict[tuple[Any, ...], Plan] = {}
        OPS[name] = self
        PLAN_CACHES.append(self.plans)

    def __call__(self, *operands: Any, **params: Any) -> Tensor:
        """Apply the op and return its first result."""
        return apply(self, operands, self._frozen(params) if params else ())

    def apply(self, *operands: Any, **params: Any) -> list[Tensor]:
        """Apply the op and return all its results."""
        return list(map(wrap, bind(self, values_of(operands), self._frozen(params))))

    def _frozen(self, params: dict[str, Any]) -> Params:
        pairs = tuple(params.items())
        return pairs if self._is_builtin else unhashed(pairs)

    def plan(self, inputs: Sequence[Spec], params: Params = ()) -> Plan:
        """The op checked against these operands and `(name, value)` parameters. It is cached."""
        return self._plan(inputs, params, None)

    def _plan(
        self, inputs: Sequence[Spec], params: Params, outputs: tuple[Spec, ...] | None
    ) -> Plan:
        """A caller that knows the `outputs` vouches for the operands, which go unchecked."""
        key = (params, *inputs)
        plan = self.plans.get(key)
        if plan is None:
            plan = Plan(self, tuple(inputs), params, outputs)
            if len(self.plans) >= self.max_plans:
                self.plans.clear()
            self.plans[key] = plan
            if (
                plan.symbols is None
                and not (params and plan.subgraphs)
                and (specs := (*inputs, *plan.outputs))
            ):
                expire_with(max(specs, key=operator.attrgetter("size")), self.plans, key)
        return plan

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return get_op, (self.name,)

    # What transforms call. Subclasses override these to derive rules in their own way.

    def with_sizes(
        self, plan: Plan, change: Callable[[int], Any]
    ) -> tuple[tuple[Shape, ...], Params] | None:
        """The shapes and parameters with each size changed, for eager mode to free them.

        None keeps them fixed, as the rules of users' own ops are promised.
        """
        if not self._is_builtin:
            return None
        if self._has_weight:  # a layer's widths seldom change, and decide how its product is cut up
            change = functools.partial(_unless_among, plan.inputs[1].shape, change)
        shapes = tuple([tuple(map(change, spec.shape)) for spec in plan.inputs])
        params = plan.frozen_params
        return shapes, tuple([(k, _changed(v, change) if k in _SIZES else v) for k, v in params])

    def decompose(self, inputs: Tensors, params: dict[str, Any]) -> Tensors:
        """The results, computed by the decomposition."""
        assert self.decomposition is not None
        return self._as_sequence(self.decomposition(*inputs, **params))

    def active_outputs(self, plan: Plan, active: Sequence[bool]) -> Sequence[bool]:
        """Which results carry a derivative when the flagged operands do."""
        if self.infer is None and self.multiple:
            is_eager = context.current().trace is None
            graph = plan.eager_decomposition if is_eager else plan.decomposition
            return graph.active_outputs(active)
        return [spec.inexact for spec in plan.outputs]

    def residuals(self, plan: Plan) -> Sequence[int] | None:
        """What `pull` reads, as indices into operands then results. None: trace it and see."""
        return range(len(plan.inputs) + len(plan.outputs)) if self.multiple else None

    def before_reverse(
        self, plan: Plan, values: Sequence[Value], wanted: Sequence[bool]
    ) -> list[Value] | None:
        """For an op with several results: apply a form of it that saves more for `pull`, if any."""
        return None

    def push(
        self, inputs: Tensors, tangents: MaybeTensors, params: dict[str, Any]
    ) -> tuple[Tensors, MaybeTensors]:
        """Forward mode: the results and their tangents."""
        if self.jvp is None and self.decomposition is not None:
            return forward.push(lambda *xs: self.decompose(xs, params), inputs, tangents)
        outputs = self.apply(*inputs, **params)
        if self.jvp is not None:
            result = self.jvp(tuple(tangents), self._as_result(outputs), *inputs, **params)
            return outputs, self._as_sequence(result)
        self._require(self.vjp)
        wanted = [tangent is not None for tangent in tangents]
        return outputs, reverse.transpose(
            lambda gs: self.pull(gs, outputs, inputs, wanted, params),
            outputs,
            [out._spec.inexact for out in outputs],
            tangents,
        )

    def pull(
        self,
        cotangents: MaybeTensors,
        outputs: Tensors,
        inputs: Tensors,
        wanted: Sequence[bool],
        params: dict[str, Any],
    ) -> MaybeTensors:
        """Reverse mode: the gradients of at least the `wanted` operands."""
        out = self._as_result(outputs)
        if self.vjp is not None:
            gradients = self.vjp(self._as_result(cotangents), out, *inputs, **params)
            if gradients is not NotImplemented:
                return gradients if isinstance(gradients, tuple | list) else [gradients]
        if (jvp := self.jvp) is not None:
            return reverse.transpose(
                lambda ts: self._as_sequence(jvp(tuple(ts), out, *inputs, **params)),
                inputs,
                wanted,
                cotangents,
            )
        self._require(self.decomposition)
        _, pull = reverse.linearize(lambda *xs: self.decompose(xs, params), inputs, wanted)
        return pull(cotangents)

    def map(
        self, inputs: Tensors, batched: Sequence[bool], params: dict[str, Any]
    ) -> tuple[Tensors, Sequence[bool]]:
        """Batching: the results, and which of them have the leading axis."""
        if self.batch is not None:
            outputs = self._as_sequence(self.batch(tuple(batched), *inputs, **params))
        elif self.decomposition is not None:
            return batching.map_flat(lambda *xs: self.decompose(xs, params), inputs, batched)
        else:
            outputs = batching.map_by_looping(
                lambda *xs: self.apply(*xs, **params), inputs, batched
            )
        return outputs, [True] * len(outputs)

    def _as_sequence(self, result: Any) -> Any:
        return result if self.multiple else [result]

    def _as_result(self, results: Sequence[Any]) -> Any:
        return tuple(results) if self.multiple else results[0]

    def _require(self, rule: Rule | None) -> None:
        if rule is None:
            raise NotImplementedError(
                f"{self.name} has no derivative rule. Give the op a jvp or a vjp, or pass its "
                "operands through pg.stop_gradient"
            )
