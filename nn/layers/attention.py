"""Multi-head attention and the Transformer's encoder (Vaswani et al., 2017)."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.nn import functional as F, init
from plugrad.nn.containers import ModuleList
from plugrad.nn.functional.arguments import beside, require_choice, require_fraction
from plugrad.nn.layers.dense import Linear
from plugrad.nn.layers.normalization import LayerNorm
from plugrad.nn.layers.regularization import Dropout
from plugrad.nn.module import Module
from plugrad.nn.parameter import cast_like, new_parameter


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in several heads, and projects the result.

    Inputs have shape (length, batch, features); with `batch_first`, (batch, length, features);
    or without a batch, (length, features).
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"embed_dim {embed_dim} does not split into {num_heads} heads")
        require_fraction("the dropout probability", dropout)
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.dropout, self.batch_first = dropout, batch_first
        widths = [embed_dim, kdim or embed_dim, vdim or embed_dim]
        packed = len(set(widths)) == 1
        self.in_proj_weight = (
            new_parameter((3 * embed_dim, embed_dim), device, dtype) if packed else None
        )
        if not packed:
            self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
                new_parameter((embed_dim, width), device, dtype) for width in widths
            )
        self.in_proj_bias = new_parameter((3 * embed_dim,), device, dtype) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the input projections afresh, and zero the biases."""
        for parameter in (*self.parameters(recurse=False), self.out_proj.bias):
            if parameter is not None:
                (init.xavier_uniform_ if parameter.ndim == 2 else init.zeros_)(parameter)

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is None:
            weights: list[Tensor] = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        elif query is key is value:
            return list(pg.split(F.linear(cast_like(query, packed), packed, bias), 3, axis=-1))
        else:
            weights = list(pg.split(packed, 3))
        biases = [None] * 3 if bias is None else pg.split(bias, 3)
        return [
            F.linear(cast_like(x, weight), weight, shift)
            for x, weight, shift in zip((query, key, value), weights, biases, strict=True)
        ]

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output and the attention weights. The masks are `F.multi_head_attention`'s."""
        q, k, v = self._project(query, key, value)
        batched = q.ndim != 2
        if not batched:
            q, k, v = q[None], k[None], v[None]
            if key_padding_mask is not None:
                key_padding_mask = beside(key_padding_mask, q)[None]
        elif not self.batch_first:
            q, k, v = (x.swapaxes(0, 1) for x in (q, k, v))
        dropout = self.dropout if self.training else 0.0
        out, weights = F.multi_head_attention(
            q, k, v, self.num_heads, key_padding_mask, attn_mask, dropout, is_causal
        )
        if not batched:
            out, weights = out[0], weights[0]
        elif not self.batch_first:
            out = out.swapaxes(0, 1)
        out = self.out_proj(out)
        if not need_weights:
            return out, None
        return out, pg.mean(weights, axis=-3) if average_attn_weights else weights


class TransformerEncoderLayer(Module):
    """Self-attention, then a feed-forward network, each with a skip connection and a norm."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        common = {"bias": bias, "device": device, "dtype": dtype}
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, batch_first=batch_first, **common
        )
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps, **common) for _ in range(2))
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.norm_first = norm_first
        if isinstance(activation, str):
            require_choice("activation", activation, ("relu", "gelu"))
        self.activation = getattr(F, activation) if isinstance(activation, str) else activation

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            masks: dict[str, Any] = {
                "attn_mask": src_mask,
                "key_padding_mask": src_key_padding_mask,
            }
            out, _ = self.self_attn(x, x, x, need_weights=False, is_causal=is_causal, **masks)
            return self.dropout1(out)

        def feed_forward(x: Tensor) -> Tensor:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        x = cast_like(src, self.linear1.weight)
        for block, norm in ((attend, self.norm1), (feed_forward, self.norm2)):
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x


class TransformerEncoder(Module):
    """A stack of copies of an encoder layer, which start equal, and an optional final norm."""

    def __init__(self, encoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.norm = norm

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, is_causal)
        return src if self.norm is None else self.norm(src)
