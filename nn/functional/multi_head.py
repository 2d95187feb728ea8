"""Multi-head attention with its projections, on sequences in PyTorch's layouts."""

from __future__ import annotations

import math
from collections.abc import Sequence

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.functional.arguments import beside
from plugrad.nn.functional.attention import multi_head_attention
from plugrad.nn.functional.dense import linear
from plugrad.nn.functional.resizing import pad


def project(
    inputs: Sequence[Tensor], weights: Sequence[Tensor], bias: Tensor | None
) -> list[Tensor]:
    """Queries, keys and values. `weights` holds a matrix for each, or one with all three."""
    if len(weights) == 1:
        if inputs[0] is inputs[1] is inputs[2]:
            return list(pg.split(linear(inputs[0], weights[0], bias), 3, axis=-1))
        weights = pg.split(weights[0], 3)
    biases = [None] * 3 if bias is None else pg.split(bias, 3)
    return [linear(*operands) for operands in zip(inputs, weights, biases, strict=True)]


def _with_batch_first(x: Tensor, batch_first: bool) -> Tensor:
    return x[None] if x.ndim == 2 else x if batch_first else x.swapaxes(0, 1)


def _appended(x: Tensor, row: Tensor | None, zeros: bool) -> Tensor:
    if row is not None:
        x = pg.concat([x, pg.broadcast_to(row, (x.shape[0], 1, x.shape[2]))], axis=1)
    return pad(x, (0, 0, 0, 1)) if zeros else x


def _without_future(mask: Tensor | None, q: Tensor, k: Tensor) -> Tensor:
    future = pg.triu(pg.ones((q.shape[1], k.shape[1]), pg.bool, device=q.device), 1)
    if mask is None:
        return future
    mask = beside(mask, q)
    return mask | future if mask.dtype == pg.bool else pg.where(future, -math.inf, mask)


def attend(
    projected: Sequence[Tensor],
    heads: int,
    padding: Tensor | None,
    mask: Tensor | None,
    *,
    batch_first: bool,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    is_causal: bool,
    need_weights: bool,
) -> tuple[Tensor, Tensor | None]:
    """`multi_head_attention` in any layout, after adding the keys that no mask covers."""
    if (bias_k is None) != (bias_v is None):
        raise ValueError("give both bias_k and bias_v, or neither")
    batched = projected[0].ndim != 2
    q, k, v = (_with_batch_first(x, batch_first) for x in projected)
    if padding is not None and not batched:
        padding = beside(padding, q)[None]
    if added := (bias_k is not None) + bool(add_zero_attn):
        mask, is_causal = _without_future(mask, q, k) if is_causal else mask, False
        k, v = _appended(k, bias_k, add_zero_attn), _appended(v, bias_v, add_zero_attn)
        padding, mask = (m if m is None else pad(beside(m, q), (0, added)) for m in (padding, mask))
    out, weights = multi_head_attention(
        q, k, v, heads, padding, mask, dropout_p, is_causal, need_weights
    )
    if batched:
        return _with_batch_first(out, batch_first), weights
    return out[0], weights[0] if need_weights else None


def reported(weights: Tensor | None, average: bool) -> Tensor | None:
    return pg.mean(weights, axis=-3) if average and weights is not None else weights


def _merged_heads(static: Tensor, heads: int, like: Tensor) -> Tensor:
    """(N * heads, S, width) as (S, [N,] heads * width)."""
    return static.swapaxes(0, 1).reshape(
        (static.shape[1], *like.shape[1:-1], heads * static.shape[2])
    )


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `MultiheadAttention` computes, for inputs of shape (length, [batch,] features)."""
    given = (
        [q_proj_weight, k_proj_weight, v_proj_weight]
        if use_separate_proj_weight
        else [in_proj_weight]
    )
    weights = [weight for weight in given if weight is not None]
    if len(weights) < len(given):
        raise ValueError("give in_proj_weight or, with use_separate_proj_weight, the other three")
    if query.shape[-1] != embed_dim_to_check:
        raise ValueError(
            f"expected {embed_dim_to_check} features, got a query of shape {query.shape}"
        )
    q, k, v = project((query, key, value), weights, in_proj_bias)
    k, v = (
        x if static is None else _merged_heads(static, num_heads, x)
        for x, static in ((k, static_k), (v, static_v))
    )
    out, shares = attend(
        (q, k, v),
        num_heads,
        key_padding_mask,
        attn_mask,
        batch_first=False,
        bias_k=bias_k,
        bias_v=bias_v,
        add_zero_attn=add_zero_attn,
        dropout_p=dropout_p if training else 0.0,
        is_causal=is_causal,
        need_weights=need_weights,
    )
    out = linear(out, out_proj_weight, out_proj_bias)
    return out, reported(shares, average_attn_weights)
