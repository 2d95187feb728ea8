"""The Llama architecture, with the parameter names of its published weights, and LoRA.

With `torch` for `plugrad` in the imports, this file is a PyTorch model.
"""

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn


def rotate(x, cos, sin):
    """Turn feature i of each head with feature i + half (Su et al., 2021)."""
    first, second = x.chunk(2, -1)
    return pg.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Attention(nn.Module):
    def __init__(self, width, heads, shared_heads):
        super().__init__()
        self.head_width = width // heads
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = nn.Linear(width, shared_heads * self.head_width, bias=False)
        self.v_proj = nn.Linear(width, shared_heads * self.head_width, bias=False)
        self.o_proj = nn.Linear(width, width, bias=False)

    def forward(self, x, positions, rotation, cache):
        batch, length, width = x.shape
        q, k, v = (
            project(x).reshape(batch, length, -1, self.head_width).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = rotate(q, *rotation), rotate(k, *rotation)
        if cache is None:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        else:
            keys, values = cache
            keys[:, :, positions] = k
            values[:, :, positions] = v
            visible = pg.arange(keys.shape[2]) <= positions[:, None]
            mixed = F.scaled_dot_product_attention(q, keys, values, visible, enable_gqa=True)
        return self.o_proj(mixed.transpose(1, 2).reshape(batch, length, width))


class FeedForward(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.gate_proj = nn.Linear(width, hidden, bias=False)
        self.up_proj = nn.Linear(width, hidden, bias=False)
        self.down_proj = nn.Linear(hidden, width, bias=False)

    def forward(self, x):
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        width, eps = config["hidden_size"], config["rms_norm_eps"]
        heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.input_layernorm = nn.RMSNorm(width, eps)
        self.self_attn = Attention(width, heads, shared_heads)
        self.post_attention_layernorm = nn.RMSNorm(width, eps)
        self.mlp = FeedForward(width, config["intermediate_size"])

    def forward(self, x, positions, rotation, cache):
        x = x + self.self_attn(self.input_layernorm(x), positions, rotation, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config["hidden_size"]
        self.head_width = width // config["num_attention_heads"]
        self.rope_theta = config.get("rope_parameters", config)["rope_theta"]
        self.embed_tokens = nn.Embedding(config["vocab_size"], width)
        self.layers = nn.ModuleList(Block(config) for _ in range(config["num_hidden_layers"]))
        self.norm = nn.RMSNorm(width, config["rms_norm_eps"])

    def forward(self, tokens, positions=None, caches=None):
        if positions is None:
            positions = pg.arange(tokens.shape[1])
        x = self.embed_tokens(tokens)
        fractions = pg.arange(0, self.head_width, 2).float() / self.head_width
        angles = positions[:, None].float() / self.rope_theta**fractions
        rotation = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for index, layer in enumerate(self.layers):
            x = layer(x, positions, rotation, None if caches is None else caches[index])
        return self.norm(x)


class Llama(nn.Module):
    """Maps tokens, shaped (batch, length), to the logits of the token after each.

    With `caches`, the tokens stand at `positions`, and see the earlier ones that were passed so.
    """

    def __init__(self, config):
        super().__init__()
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        kind = config["model_type"], config["hidden_act"], rope.get("rope_type", rope.get("type"))
        if kind not in (("llama", "silu", None), ("llama", "silu", "default")):
            raise ValueError(f"this is a Llama with SiLU and unscaled positions, not {kind}")
        self.shared_heads = config["num_key_value_heads"]
        self.model = Decoder(config)
        self.lm_head = None
        if not config["tie_word_embeddings"]:
            self.lm_head = nn.Linear(config["hidden_size"], config["vocab_size"], bias=False)

    def logits(self, features):
        head = self.model.embed_tokens if self.lm_head is None else self.lm_head
        return F.linear(features, head.weight)

    def forward(self, tokens, positions=None, caches=None):
        return self.logits(self.model(tokens, positions, caches))

    def loss(self, passages):
        """The mean cross-entropy of each token but the first, given those before it."""
        logits = self(passages[:, :-1]).float()
        return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), passages[:, 1:].reshape(-1))

    def new_caches(self, length):
        """For each layer, room for the keys and values of `length` tokens."""
        shape = (1, self.shared_heads, length, self.model.head_width)
        weight = self.model.embed_tokens.weight
        return [(weight.new_zeros(shape), weight.new_zeros(shape)) for _ in self.model.layers]


class LoRA(nn.Module):
    """A linear layer plus a correction of low rank that starts at zero (Hu et al., 2021)."""

    def __init__(self, base, rank, alpha):
        super().__init__()
        self.base, self.scale = base, alpha / rank
        self.down = nn.Linear(base.in_features, rank, bias=False, dtype=base.weight.dtype)
        self.up = nn.Linear(rank, base.out_features, bias=False, dtype=base.weight.dtype)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x)) * self.scale

    @pg.no_grad()
    def merged(self):
        """The base layer, with the correction added to its weight."""
        self.base.weight += self.up.weight @ self.down.weight * self.scale
        return self.base


def add_lora(model, rank=8, alpha=16):
    """Freeze `model`, adapt its query and value projections, and return the new parameters."""
    model.requires_grad_(False)
    for layer in model.model.layers:
        attention = layer.self_attn
        attention.q_proj = LoRA(attention.q_proj, rank, alpha)
        attention.v_proj = LoRA(attention.v_proj, rank, alpha)
    return {name: x for name, x in model.named_parameters() if x.requires_grad}


def merge_lora(model):
    """Fold the adapters into the layers they adapt, so that they cost nothing from here on."""
    for layer in model.model.layers:
        attention = layer.self_attn
        attention.q_proj, attention.v_proj = attention.q_proj.merged(), attention.v_proj.merged()
