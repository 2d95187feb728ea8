"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine.dtypes import DType
from plugrad.engine.kinds import total
from plugrad.engine.spec import Spec, broadcast_shapes, common_dtype
from plugrad.ops.precision import in_full_precision, widened
from plugrad.ops.rounding import OfProducts

if TYPE_CHECKING:
    from plugrad import Tensor


def _promote(*specs: Spec) -> list[DType]:
    dtype = common_dtype(*specs[:3])
    return [dtype] * 3 + [mask.dtype if mask.kind == "b" else dtype for mask in specs[3:]]


def _infer(q: Spec, k: Spec, v: Spec, *mask: Spec, **params: Any) -> tuple[Spec, Spec]:
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "query, key and value must have shapes (..., L, E), (..., S, E) and (..., S, V), "
            f"not {q.shape}, {k.shape} and {v.shape}"
        )
    scores = (*broadcast_shapes(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
    if mask and broadcast_shapes(mask[0].shape, scores) != scores:
        raise ValueError(f"a mask of shape {mask[0].shape} does not fit scores of shape {scores}")
    out = (*broadcast_shapes(scores[:-2], v.shape[:-2]), q.shape[-2], v.shape[-1])
    return q.like(out), q.like(scores)


def _softmax_or_zeros(scores: Tensor) -> Tensor:
    """A query that may attend to nothing gets weights of 0, where softmax would give NaN."""
    peak = pg.max(scores.detach(), axis=-1, keepdims=True)
    blind = peak == -math.inf
    weights = pg.exp(scores - pg.where(blind, 0, peak))
    return weights * (1 / pg.where(blind, 1, pg.sum(weights, axis=-1, keepdims=True)))


@in_full_precision
def _decompose(
    q: Tensor, k: Tensor, v: Tensor, *mask: Tensor, scale: float, causal: bool
) -> tuple[Tensor, Tensor]:
    scores = (q * scale) @ k.mT
    for m in mask:
        scores = pg.where(m, scores, -math.inf) if m.dtype == pg.bool else scores + m
    if causal:
        queries, keys = (pg.arange(count, device=q.device) for count in scores.shape[-2:])
        scores = pg.where(keys <= queries[:, None], scores, -math.inf)
    weights = _softmax_or_zeros(scores) if mask and scores.size else pg.softmax(scores)
    return weights @ v, weights


def _vjp(
    gs: Sequence[Any], outputs: Sequence[Tensor], *inputs: Tensor, scale: float, causal: bool
) -> Any:
    g, g_weights = (None if g is None else widened(g) for g in gs)
    out, weights, q, k, v, *mask = map(widened, (*outputs, *inputs))
    if out.shape[:-2] != weights.shape[:-2]:  # the weights are broadcast against the values
        return NotImplemented

    def centered(gradient: Tensor, mean_terms: Tensor) -> Tensor:
        return gradient - pg.sum(mean_terms, axis=-1, keepdims=True)

    # Softmax's rule needs Σ weights * (g @ v.mT) for each query. Σ g * out is that, and smaller.
    through_out = None if g is None else centered(g @ v.mT, g * out)
    direct = None if g_weights is None else centered(g_weights, g_weights * weights)
    g_scores = total([through_out, direct]) * weights  # type: ignore[operator]
    g_v = None if g is None else weights.mT @ g
    return [(g_scores @ k) * scale, (g_scores.mT @ q) * scale, g_v, *[g_scores] * len(mask)]


# The attended values, then the weights. A fourth operand is a mask: True keeps, a float is added.
attention = OfProducts(
    "attention", _decompose, infer=_infer, promote=_promote, vjp=_vjp, multiple=True
)


def _infer_attend_grad(g: Spec, *operands: Spec, **params: Any) -> tuple[Spec, ...]:
    return tuple(g.like((*g.shape[:-2], *x.shape[-2:])) for x in operands[:3])


def _score_gradient(g: Tensor, *operands: Tensor, **params: Any) -> tuple[Tensor, Tensor]:
    """The gradient of the scores, and the weights."""
    weights, slopes = attention.apply(*operands, **params)[1], g @ operands[2].mT
    return weights * (slopes - pg.sum(weights * slopes, axis=-1, keepdims=True)), weights


@in_full_precision
def _decompose_attend_grad(
    g: Tensor, q: Tensor, k: Tensor, *rest: Tensor, scale: float, causal: bool
) -> tuple[Tensor, ...]:
    g_scores, weights = _score_gradient(g, q, k, *rest, scale=scale, causal=causal)
    return (g_scores @ k) * scale, (g_scores.mT @ q) * scale, weights.mT @ g


def _attend_vjp(g: Tensor, out: Tensor, *operands: Tensor, **params: Any) -> list[Tensor]:
    of_masks = [_score_gradient(*map(widened, (g, *operands)), **params)[0] for _ in operands[3:]]
    return [*attend_grad.apply(g, *operands, **params), *of_masks]


# The attended values alone. Its gradient computes the weights again, so no backend need keep them.
attend = OfProducts(
    "attend",
    lambda *operands, **params: attention.apply(*operands, **params)[0],
    infer=lambda *specs, **params: _infer(*specs)[0],
    promote=_promote,
    vjp=_attend_vjp,
)
# From the cotangent and the operands, the gradients of the first three, before any broadcasting
# is summed away.
attend_grad = OfProducts(
    "attend_grad",
    _decompose_attend_grad,
    infer=_infer_attend_grad,
    promote=lambda g, *specs: [common_dtype(*specs[:3]), *_promote(*specs)],
    multiple=True,
)
