"""Scaled dot-product attention, with one head or many."""

from __future__ import annotations

import math
from typing import Any

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn.functional.arguments import beside, floating, require_fraction
from plugrad.nn.functional.regularization import dropout

_attention = extend.get_op("attention")
_values_alone = extend.get_op("attend")


def _checked_mask(mask: Tensor, query: Tensor) -> Tensor:
    mask = beside(mask, query)
    if mask.dtype.kind in "iu":
        raise TypeError(
            f"an attention mask is boolean, or floats to add to the scores; not {mask.dtype.name}"
        )
    return mask


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    causal: bool,
    scale: float | None,
    need_weights: bool,
) -> tuple[Tensor, Any]:
    require_fraction("the dropout probability", dropout_p)
    scale = max((1, *q.shape[-1:])) ** -0.5 if scale is None else float(scale)
    operands = [q, k, v] if mask is None else [q, k, v, _checked_mask(mask, q)]
    if not (need_weights or dropout_p):
        return _values_alone(*operands, scale=scale, causal=bool(causal)), None
    out, weights = _attention.apply(*operands, scale=scale, causal=bool(causal))
    if dropout_p:
        weights = dropout(weights, dropout_p)
        out = weights @ v
    return out, weights if need_weights else None


def _in_groups(x: Tensor, heads: int, groups: int) -> Tensor:
    """`x` with its heads as (groups, members), and one member if a whole group shares it."""
    *batch, own, length, width = x.shape
    if heads % own:
        raise ValueError(f"{heads} query heads cannot share {own} key and value heads evenly")
    if own in (1, groups):
        return x[..., None, :, :]
    repeated = pg.broadcast_to(x[..., None, :, :], (*batch, own, heads // own, length, width))
    return repeated.reshape((*batch, groups, heads // groups, length, width))


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query @ key.mT * scale) @ value, for (..., L, E), (..., S, E) and (..., S, V).

    Args:
        attn_mask: Broadcasts to (..., L, S). True means *may* attend; floats are added to the
            scores. A query that may attend to nothing gives zeros.
        is_causal: Whether query i sees only the keys up to i. It combines with `attn_mask`.
        scale: 1 / √E by default.
        enable_gqa: Whether groups of query heads, on axis -3, share a key and value head.
    """
    query = floating(beside(query, key))
    key, value = beside(key, query), beside(value, query)
    options = dropout_p, is_causal, scale, False
    if not enable_gqa or query.shape[-3] == key.shape[-3] == value.shape[-3]:
        return _attend(query, key, value, attn_mask, *options)[0]
    heads, groups = query.shape[-3], key.shape[-3]
    key, value, query = (_in_groups(x, heads, groups) for x in (key, value, query))
    if attn_mask is not None and (attn_mask := beside(attn_mask, query)).ndim > 2:
        if attn_mask.shape[-3] not in (1, heads):
            raise ValueError(f"a mask of shape {attn_mask.shape} does not fit {heads} heads")
        attn_mask = _in_groups(attn_mask, heads, groups)
    return _attend(query, key, value, attn_mask, *options)[0].flatten(-4, -3)


def _additive(name: str, mask: Tensor, query: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    mask = _checked_mask(mask, query)
    if mask.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ValueError(f"{name} must have shape {expected}, not {mask.shape}")
    return (
        pg.where(mask, -math.inf, pg.zeros_like(mask, query.dtype))
        if mask.dtype == pg.bool
        else mask
    )


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    num_heads: int,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    need_weights: bool = True,
) -> tuple[Tensor, Any]:
    """Attention in `num_heads` slices of the features: `MultiheadAttention` between projections.

    It takes shapes (N, L, E), (N, S, E) and (N, S, V). It returns the attended values
    (N, L, V) and the weights (N, heads, L, S). In these masks True means may *not* attend.

    Args:
        key_padding_mask: Of shape (N, S).
        attn_mask: Of shape (L, S) or (N * heads, L, S).
        need_weights: Without it the weights are None, which saves time and memory.
    """
    query = floating(beside(query, key))
    key, value = beside(key, query), beside(value, query)
    inputs = query, key, value
    if any(x.ndim != 3 or x.shape[0] != query.shape[0] or x.shape[2] % num_heads for x in inputs):
        raise ValueError(
            f"expected one batch size and features that split into {num_heads} heads; "
            f"with the batch first, got shapes {query.shape}, {key.shape} and {value.shape}"
        )
    batch, scores = query.shape[0], (query.shape[1], key.shape[1])
    mask = None
    if attn_mask is not None:
        mask = _additive("attn_mask", attn_mask, query, scores, (batch * num_heads, *scores))
        mask = mask.reshape((batch, num_heads, *scores)) if mask.ndim == 3 else mask
    if key_padding_mask is not None:
        padding = _additive("key_padding_mask", key_padding_mask, query, key.shape[:2])
        padding = padding.reshape((batch, 1, 1, scores[1]))
        mask = padding if mask is None else mask + padding
    q, k, v = (
        x.reshape((*x.shape[:2], num_heads, x.shape[2] // num_heads)).swapaxes(1, 2) for x in inputs
    )
    out, weights = _attend(q, k, v, mask, dropout_p, is_causal, None, need_weights)
    return out.swapaxes(1, 2).flatten(2), weights
