"""The twin that each kind of product has under `autocast`, and that rounds its operands.

A twin takes and gives float32, so no derivative is rounded on its way. Its rules are those of the
exact op, run under `autocast`. So the products in them become twins too, to any order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from plugrad.engine import context, dtypes
from plugrad.engine.autocast import Precisions
from plugrad.engine.cell import wrap
from plugrad.engine.dispatch import bind, values_of
from plugrad.engine.dtypes import DType
from plugrad.engine.kinds import Bilinear, Elementwise, Fused
from plugrad.engine.op import MaybeTensors, Op, Rule, Tensors

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.plan import Plan

# Not two casts, which a compiler may take for nothing.
round_to = Elementwise(
    "round_to",
    lambda t, out, x, precision: t,
    takes="f",
    decomposition=lambda x, precision: x.astype(precision).astype(x.dtype),
)


def _under(params: dict[str, Any]) -> tuple[context.changed, dict[str, Any]]:
    """The mode that a twin's parameters stand for, and those of the exact op."""
    rest = dict(params)
    precision = rest.pop("precision")
    return context.changed(autocast=Precisions(precision, precision)), rest


class Rounded(Op):
    """`exact` on operands that are rounded to the parameter `precision`."""

    def __init__(self, exact: Op, decomposition: Rule) -> None:
        super().__init__(
            f"rounded_{exact.name}",
            self._infer,
            promote=exact.promote,
            decomposition=decomposition,
            multiple=exact.multiple,
        )
        self.exact = exact

    def _infer(self, *specs: Any, precision: DType, **params: Any) -> Any:
        return self._as_result(self.exact.plan(specs, tuple(params.items())).outputs)

    def with_sizes(self, plan: Plan, change: Callable[[int], Any]) -> Any:
        return self.exact.with_sizes(plan, change)

    def push(
        self, inputs: Tensors, tangents: MaybeTensors, params: dict[str, Any]
    ) -> tuple[Tensors, MaybeTensors]:
        mode, rest = _under(params)
        with mode:
            return self.exact.push(inputs, tangents, rest)

    def pull(
        self,
        cotangents: MaybeTensors,
        outputs: Tensors,
        inputs: Tensors,
        wanted: Sequence[bool],
        params: dict[str, Any],
    ) -> MaybeTensors:
        mode, rest = _under(params)
        with mode:
            return self.exact.pull(cotangents, outputs, inputs, wanted, rest)

    def map(
        self, inputs: Tensors, batched: Sequence[bool], params: dict[str, Any]
    ) -> tuple[Tensors, Sequence[bool]]:
        mode, rest = _under(params)
        with mode:
            return self.exact.map(inputs, batched, rest)


class _Roundable(Op):
    """An op that hands its calls on float32 to its twin while `autocast` is on."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.rounded = Rounded(self, self._on_rounded)

    def _on_rounded(self, *operands: Tensor, **params: Any) -> Any:
        raise NotImplementedError

    def __call__(self, *operands: Any, **params: Any) -> Tensor:
        if context.current().autocast is None:
            return super().__call__(*operands, **params)
        return self.apply(*operands, **params)[0]

    def apply(self, *operands: Any, **params: Any) -> list[Tensor]:
        op: Op = self
        values = values_of(operands)
        if (precisions := context.current().autocast) is not None:
            specs = [value.spec for value in values]
            precision = precisions.on(min(specs, key=lambda spec: spec.weak).device)
            assert self.promote is not None
            if precision is not None and self.promote(*specs)[0] == dtypes.float32:
                op, params = self.rounded, {**params, "precision": precision}
        return list(map(wrap, bind(op, values, tuple(params.items()))))


class Product(_Roundable, Bilinear):
    """A sum of products of the elements of two arrays."""

    def _on_rounded(self, *operands: Tensor, **params: Any) -> Tensor:
        precision = params.pop("precision")
        return self(*(round_to(x, precision=precision) for x in operands), **params)


class OfProducts(_Roundable, Fused):
    """A fused op with products in its decomposition. Only their operands are rounded."""

    def _on_rounded(self, *operands: Tensor, **params: Any) -> Any:
        mode, rest = _under(params)
        with mode:
            return self._as_result(self.decompose(operands, rest))
