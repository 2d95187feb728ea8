"""Multi-head attention and the Transformer's encoder (Vaswani et al., 2017)."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, ClassVar

from plugrad import Tensor
from plugrad.nn import functional as F, init
from plugrad.nn.containers import ModuleList
from plugrad.nn.functional import multi_head
from plugrad.nn.functional.arguments import require_choice, require_fraction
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
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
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
        self.bias_k, self.bias_v = (
            new_parameter((1, 1, embed_dim), device, dtype) if add_bias_kv else None for _ in "kv"
        )
        self.add_zero_attn = add_zero_attn
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the input projections afresh, and zero the biases."""
        by_axes: dict[int, Callable[[Tensor], Tensor]] = {
            1: init.zeros_,
            2: init.xavier_uniform_,
            3: init.xavier_normal_,
        }
        for parameter in (*self.parameters(recurse=False), self.out_proj.bias):
            if parameter is not None:
                by_axes[parameter.ndim](parameter)

    def _project(self, *inputs: Tensor) -> list[Tensor]:
        if self.in_proj_weight is None:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        else:
            weights = [self.in_proj_weight]
        cast = {id(x): cast_like(x, weights[0]) for x in inputs}  # one tensor stays one
        return multi_head.project([cast[id(x)] for x in inputs], weights, self.in_proj_bias)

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
        out, weights = multi_head.attend(
            self._project(query, key, value),
            self.num_heads,
            key_padding_mask,
            attn_mask,
            batch_first=self.batch_first,
            bias_k=self.bias_k,
            bias_v=self.bias_v,
            add_zero_attn=self.add_zero_attn,
            dropout_p=self.dropout if self.training else 0.0,
            is_causal=is_causal,
            need_weights=need_weights,
        )
        return self.out_proj(out), multi_head.reported(weights, average_attn_weights)


class TransformerLayer(Module):
    """Attention, then a feed-forward network, each with a skip connection, dropout and a norm."""

    _attentions: ClassVar[tuple[str, ...]]
    self_attn: MultiheadAttention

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
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, batch_first=batch_first, **common
            )
            setattr(self, name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        for number in range(1, len(self._attentions) + 2):
            setattr(self, f"norm{number}", LayerNorm(d_model, layer_norm_eps, **common))
            setattr(self, f"dropout{number}", Dropout(dropout))
        self.norm_first = norm_first
        if isinstance(activation, str):
            require_choice("activation", activation, ("relu", "gelu"))
        self.activation = getattr(F, activation) if isinstance(activation, str) else activation

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))

    def _run(self, input: Tensor, *attentions: Callable[[Tensor], Tensor]) -> Tensor:
        x = cast_like(input, self.linear1.weight)
        for number, block in enumerate((*attentions, self._feed_forward), 1):
            norm, drop = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + drop(block(norm(x))) if self.norm_first else norm(x + drop(block(x)))
        return x


def attending(
    layer: MultiheadAttention,
    memory: Tensor | None,
    mask: Tensor | None,
    padding: Tensor | None,
    causal: bool | None,
) -> Callable[[Tensor], Tensor]:
    """A block that attends to `memory`, or with None to its own input."""

    def block(x: Tensor) -> Tensor:
        source = x if memory is None else memory
        masks: dict[str, Any] = {"attn_mask": mask, "key_padding_mask": padding}
        return layer(x, source, source, need_weights=False, is_causal=bool(causal), **masks)[0]

    return block


class TransformerEncoderLayer(TransformerLayer):
    """Self-attention, then a feed-forward network, each with a skip connection and a norm."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        return self._run(
            src, attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        )


class TransformerEncoder(Module):
    """A stack of copies of an encoder layer, which start equal, and an optional final norm."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = False,
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, bool(is_causal))
        return src if self.norm is None else self.norm(src)
