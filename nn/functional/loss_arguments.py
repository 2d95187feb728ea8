"""What the losses share. `reduction` is "mean", "sum", or "none" for a loss per element."""

from __future__ import annotations

from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.functional.arguments import beside, floating, require_choice

REDUCTIONS = ("mean", "sum", "none")


def chosen_reduction(reduction: str, size_average: bool | None, reduce: bool | None) -> str:
    """`reduction`, unless PyTorch's two older flags are given instead."""
    for name, flag in (("size_average", size_average), ("reduce", reduce)):
        if flag is not None and not isinstance(flag, int):
            raise TypeError(f"{name} must be True, False or None, not {flag!r}; use keywords")
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def reduced(
    losses: Tensor, reduction: str, size_average: bool | None = None, reduce: bool | None = None
) -> Tensor:
    reduction = chosen_reduction(reduction, size_average, reduce)
    require_choice("reduction", reduction, REDUCTIONS)
    if reduction == "none":
        return losses
    return pg.mean(losses) if reduction == "mean" else pg.sum(losses)


def fitted(caller: str, name: str, value: Any, input: Tensor) -> Tensor:
    """`value` as a tensor. Refusing to let it enlarge the input catches (N, 1) against (N,)."""
    tensor = beside(value, input)
    shape, full = tensor.shape, input.shape
    if shape != full and (
        len(shape) > len(full)
        or any(size not in (1, other) for size, other in zip(shape[::-1], full[::-1], strict=False))
    ):
        raise ValueError(
            f"{caller}: the input has shape {full} but the {name} has shape {shape}; "
            "reshape one to match the other"
        )
    return tensor


def weighted(caller: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * fitted(caller, "weight", weight, losses)


def paired(caller: str, input: Any, target: Any) -> tuple[Tensor, Tensor]:
    input = floating(beside(input, target))
    target = fitted(caller, "target", target, input)
    return input, target.astype(input.dtype) if target.dtype.kind in "biu" else target


def class_weights(caller: str, weight: Any, input: Tensor, axis: int) -> Tensor:
    weights, count = beside(weight, input), input.shape[axis]
    if weights.shape != (count,):
        raise ValueError(f"{caller}: {count} classes need {count} weights, not {weights.shape}")
    return weights
