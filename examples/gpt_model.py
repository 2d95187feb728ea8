"""The GPT-2 architecture, with the parameter names of its published weights."""

import numpy as np

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn


class Attention(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.c_attn = nn.Linear(width, 3 * width)
        self.c_proj = nn.Linear(width, width)

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = (
            part.reshape(batch, length, self.heads, -1).transpose(1, 2)
            for part in pg.split(self.c_attn(x), 3, axis=-1)
        )
        dropout = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
        return self.c_proj(mixed.transpose(1, 2).reshape(batch, length, width))


class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.c_fc = nn.Linear(width, 4 * width)
        self.c_proj = nn.Linear(4 * width, width)

    def forward(self, x):
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(width), Attention(width, heads, dropout)
        self.ln_2, self.mlp = nn.LayerNorm(width), FeedForward(width)
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        x = x + self.drop(self.attn(self.ln_1(x)))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT(nn.Module):
    """Maps tokens, shaped (batch, length), to the logits of the token after each."""

    def __init__(self, vocabulary, context, width, heads, layers, dropout=0.1):
        super().__init__()
        self.context = context
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.drop = nn.Dropout(dropout)
        self.h = nn.Sequential(*(Block(width, heads, dropout) for _ in range(layers)))
        self.ln_f = nn.LayerNorm(width)
        for embedding in (self.wte, self.wpe):
            nn.init.normal_(embedding.weight, std=0.02)

    def features(self, tokens):
        x = self.wte(tokens) + self.wpe(pg.arange(tokens.shape[1]))
        return self.ln_f(self.h(self.drop(x)))

    def forward(self, tokens):
        return F.linear(self.features(tokens), self.wte.weight)  # the head is tied to the input

    def loss(self, passages):
        """The mean cross-entropy of each token but the first, given those before it."""
        logits = self(passages[:, :-1])
        return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), passages[:, 1:].reshape(-1))


def generate(model, prompt, count, temperature=0.8):
    """Yield `count` tokens that follow those of `prompt`. Temperature 0 takes the likeliest."""

    @pg.jit
    @pg.no_grad()
    def next_token(window, last):
        logits = model.wte.weight @ model.features(window)[0, last]
        return pg.random.categorical(logits / temperature) if temperature else logits.argmax()

    model.eval()
    tokens, size = list(prompt), min(len(prompt) + count, model.context)
    for _ in range(count):
        # Attention is causal, so padding on the right changes nothing, and one shape serves all.
        recent = tokens[-size:]
        window = np.pad(recent, (0, size - len(recent)))[None]
        tokens.append(next_token(pg.tensor(window), pg.tensor(len(recent) - 1)).item())
        yield tokens[-1]


def read_text(path):
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SystemExit(f"{path} is not UTF-8 ({error}); save it in that encoding") from None


def passages_of(tokens, length):
    """Every run of `length` tokens, with one more as its last target. The rows are not copies."""
    if len(tokens) <= length:
        raise SystemExit(f"the text has {len(tokens)} tokens, but a passage needs {length + 1}")
    return np.lib.stride_tricks.sliding_window_view(np.asarray(tokens), length + 1)


def replace_file(path, contents):
    """Write a new file. In Hugging Face's cache, the old one is a link to a file that is shared."""
    path.unlink(missing_ok=True)
    path.write_bytes(contents)
