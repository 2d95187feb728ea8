"""The rewrites that `torch.compile` makes before we see a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, decomposition_table

from plugrad.nn.torch_import.aten import TABLE
from plugrad.nn.torch_import.calls import name_of

_attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_attention_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default


@torch.library.custom_op("plugrad::attention_backward", mutates_args=())
def _backward_without_notes(
    g: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """PyTorch's backward op reads a second result of the forward one, which ours does not make."""
    options = {"is_causal": causal, "attn_mask": mask, "scale": scale}
    found = _attention_backward(g, q, k, v, *_attention(q, k, v, **options), 0.0, **options)
    dq, dk, dv = (torch.empty_like(x).copy_(dx) for x, dx in zip((q, k, v), found, strict=True))
    return dq, dk, dv


_backward_without_notes.register_fake(lambda g, *rest: tuple(map(torch.empty_like, rest[:3])))


def _without_notes(*args: Any, attn_mask: Any = None, scale: Any = None) -> Any:
    return _backward_without_notes(*args[:4], attn_mask, args[-1], scale)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Of the ops that the table lacks. Those that lead to Core ATen are preferred."""
    others = {
        op: rewrite
        for op, rewrite in decomposition_table.items()
        if isinstance(op, torch._ops.OpOverload) and not (op._schema.is_mutable or op.is_view)
    }
    rewrites = others | core_aten_decompositions() | {_attention_backward: _without_notes}
    return {op: rewrite for op, rewrite in rewrites.items() if name_of(op) not in TABLE}
