"""Kinds of op whose rules follow from a short declaration."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.dispatch import apply_binary, apply_unary
from plugrad.engine.dtypes import DType
from plugrad.engine.op import MaybeTensors, Op, Rule, Tensors
from plugrad.engine.operands import ArrayLike
from plugrad.engine.spec import Spec, broadcast_shapes, common_dtype

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.plan import Plan


class Elementwise(Op):
    """An op applied to each element, with broadcasting and promotion.

    Args:
        partials: One per operand: `(t, out, *inputs, **params) -> t * ∂out/∂input`, or None
            where that is zero. They serve both modes. With none, the op is not differentiable.
        takes: The kinds of dtype it accepts, out of "biufc". With `floating`, integers and
            booleans are first cast to the default float.
        result: Maps the operands' dtype to the result's, if they differ.
        arithmetic: Whether Python would apply it to two floats and get a float.
        holomorphic: False if, for complex operands, the partials are only real-linear in `t`.

    >>> softsign = pg.extend.Elementwise(
    ...     "example_softsign",
    ...     lambda t, out, x: t * (1 - abs(out)) ** 2,
    ...     floating=True,
    ...     decomposition=lambda x: x / (1 + abs(x)),
    ... )
    >>> pg.grad(softsign)(1.0).item()
    0.25
    """

    def __init__(
        self,
        name: str,
        *partials: Rule | None,
        arity: int | None = None,
        takes: str = "biufc",
        floating: bool = False,
        result: Callable[[DType], DType] | None = None,
        arithmetic: bool = False,
        holomorphic: bool = True,
        doc: str | None = None,
        **options: Any,
    ) -> None:
        options.setdefault("promote", self._promote)
        super().__init__(
            name,
            self._infer,
            jvp=self._jvp,
            batch=self._batch,
            differentiable=bool(partials),
            **options,
        )
        self.partials, self.arity = partials, arity or len(partials) or 1
        self.takes, self.floating, self.result = takes, floating, result
        self.keeps_weak, self.holomorphic = arithmetic, holomorphic
        self.computes = floating or arithmetic
        self.__doc__ = doc

    def _promote(self, *specs: Spec) -> list[DType]:
        if len(specs) != self.arity:
            raise TypeError(f"takes {self.arity} operand(s), got {len(specs)}")
        dtype = common_dtype(*specs)
        if self.floating:
            dtype = dtypes.inexact_of(dtype)
        if dtypes.KINDS[dtype] not in self.takes:
            raise TypeError(f"is not defined for {dtype.name}; convert with .astype() first")
        return [dtype] * len(specs)

    def _infer(self, *specs: Spec, **params: Any) -> Spec:
        last = specs[-1]
        shape = broadcast_shapes(*(spec.shape for spec in specs))
        dtype = self.result(last.dtype) if self.result else last.dtype
        return Spec(shape, dtype, last.device, last.weak)

    def _jvp(self, tangents: MaybeTensors, out: Tensor, *inputs: Tensor, **params: Any) -> Any:
        return total(
            partial(tangent, out, *inputs, **params)
            for partial, tangent in zip(self.partials, tangents, strict=True)
            if partial is not None and tangent is not None
        )

    def pull(
        self,
        cotangents: MaybeTensors,
        outputs: Tensors,
        inputs: Tensors,
        wanted: Sequence[bool],
        params: dict[str, Any],
    ) -> MaybeTensors:
        is_complex = any(x._spec.kind == "c" for x in inputs)
        if self.vjp is not None or (is_complex and not self.holomorphic):
            return super().pull(cotangents, outputs, inputs, wanted, params)
        # The Jacobian is diagonal, so its adjoint is its conjugate.
        conj: Rule = pg.conj if is_complex else lambda x: x
        g = conj(cotangents[0])
        return [
            conj(partial(g, outputs[0], *inputs, **params)) if want and partial else None
            for partial, want in zip(self.partials, wanted, strict=True)
        ]

    def _batch(self, batched: Sequence[bool], *inputs: Tensor, **params: Any) -> Tensor:
        return self(*align_batch(batched, inputs), **params)

    def _no_out(self) -> TypeError:
        return TypeError(
            f"{self.name}: this value of `out` is not supported. "
            "Assign the result, or write it with out.copy_(result)"
        )


class Unary(Elementwise):
    """An elementwise function of one array."""

    def __call__(self, x: ArrayLike, /, *, out: None = None) -> Tensor:
        if out is not None:
            raise self._no_out()
        return apply_unary(self, x)


class Binary(Elementwise):
    """An elementwise function of two arrays, which are broadcast and promoted."""

    def __call__(self, x1: ArrayLike, x2: ArrayLike, /, *, out: None = None) -> Tensor:
        if out is not None:
            raise self._no_out()
        return apply_binary(self, x1, x2)


class Linear(Op):
    """An op that is linear in its operands taken together, apart from integer ones (indices).

    Args:
        transpose: `(g, *inputs, **params) -> gradients`. It may look at the shapes of the
            linear operands, but not at their values.
        options: As for `Op`.

    >>> delay = pg.extend.Linear(
    ...     "example_delay",
    ...     lambda x: x.like(),
    ...     lambda g, x: pg.roll(g, -1),
    ...     host=lambda x: np.roll(x, 1),
    ... )
    >>> pg.grad(lambda x: delay(x)[0])(pg.ones(3)).tolist()
    [0.0, 0.0, 1.0]
    """

    def __init__(self, name: str, infer: Rule, transpose: Rule, **options: Any) -> None:
        def vjp(g: Tensor, out: Tensor, *inputs: Tensor, **params: Any) -> Any:
            return transpose(g, *inputs, **params)

        super().__init__(name, infer, jvp=self._jvp, vjp=vjp, **options)

    def _jvp(self, tangents: MaybeTensors, out: Tensor, *inputs: Tensor, **params: Any) -> Tensor:
        operands = [
            tangent if tangent is not None else pg.zeros_like(x) if x._spec.inexact else x
            for tangent, x in zip(tangents, inputs, strict=True)
        ]
        return self(*operands, **params)

    def residuals(self, plan: Plan) -> Sequence[int]:
        return [index for index, spec in enumerate(plan.inputs) if not spec.inexact]


class Bilinear(Op):
    """An op that is linear in each of its two operands.

    Args:
        transpose: `(g, x, y, **params) -> (gradient of x, gradient of y)`.
        options: As for `Op`.

    >>> outer = pg.extend.Bilinear(
    ...     "example_outer",
    ...     lambda x, y: x.like(x.shape + y.shape),
    ...     lambda g, x, y: (g @ y, x @ g),
    ...     host=np.outer,
    ... )
    >>> pg.grad(lambda x: outer(x, x).sum())(pg.tensor([1.0, 2.0])).tolist()
    [6.0, 6.0]
    """

    def __init__(self, name: str, infer: Rule | None, transpose: Rule, **options: Any) -> None:
        def vjp(g: Tensor, out: Tensor, x: Tensor, y: Tensor, **params: Any) -> Any:
            return transpose(g, x, y, **params)

        options.setdefault("promote", promote_all)
        super().__init__(name, infer, jvp=self._jvp, vjp=vjp, **options)

    def _jvp(self, tangents: MaybeTensors, out: Tensor, x: Tensor, y: Tensor, **params: Any) -> Any:
        pairs = [(tangents[0], y), (x, tangents[1])]
        return total(self(a, b, **params) for a, b in pairs if a is not None and b is not None)


class Fused(Op):
    """An op defined by its decomposition. A backend may bring a faster kernel, and you a VJP.

    Args:
        decomposition: `(*inputs, **params) -> out`, in simpler ops.
        options: As for `Op`.

    >>> axpy = pg.extend.Fused("example_axpy", lambda x, y, a: a * x + y)
    >>> pg.grad(lambda x: axpy(x, x, a=2.0))(1.0).item()
    3.0
    """

    def __init__(self, name: str, decomposition: Rule, **options: Any) -> None:
        super().__init__(name, decomposition=decomposition, **options)


class OverGraphs(Fused):
    """A fused op with graphs among its parameters. It takes its operands as they come."""

    def __init__(self, name: str, decomposition: Rule, **options: Any) -> None:
        options.setdefault("max_plans", 64)  # each keeps a graph and its machine code alive
        super().__init__(name, decomposition, multiple=True, converts_operands=False, **options)

    def with_sizes(self, plan: Plan, change: Callable[[int], Any]) -> Any:
        return None  # its graphs have theirs built in


def promote_all(*specs: Spec) -> list[DType]:
    """A promotion rule: every operand gets the common dtype."""
    return [common_dtype(*specs)] * len(specs)


def total(terms: Iterable[Tensor | None]) -> Tensor | None:
    """The sum of terms, any or all of which may be symbolic zeros."""
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


def align_batch(batched: Sequence[bool], inputs: Tensors) -> list[Tensor]:
    """Pad batched operands with unit axes, so that broadcasting keeps the batch axis first."""
    ndim = max(x.ndim - flag for x, flag in zip(inputs, batched, strict=True))
    return [
        x.reshape((x.shape[0], *[1] * (ndim + 1 - x.ndim), *x.shape[1:]))
        if flag and x.ndim <= ndim
        else x
        for x, flag in zip(inputs, batched, strict=True)
    ]


def broadcast_batch(batched: Sequence[bool], inputs: Tensors) -> list[Tensor]:
    """Give every operand the batch axis."""
    size = inputs[list(batched).index(True)].shape[0]
    return [
        x if flag else pg.broadcast_to(x, (size, *x.shape))
        for x, flag in zip(inputs, batched, strict=True)
    ]
