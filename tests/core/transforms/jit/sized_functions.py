"""Expressions in `x` (n, m), `v` (n), `ids` (n), `t` (n, m, 8) and `image` (2, 4, n, m)."""

import numpy as np

import plugrad as pg
from plugrad import nn
from plugrad.nn import functional as F


def inputs(n, m):
    rng = np.random.default_rng([n, m])
    shapes = [(n, m), (n,), (n, m, 8), (2, 4, n, m)]
    x, v, t, image = (pg.tensor(rng.normal(size=shape).astype(np.float32)) for shape in shapes)
    return x, v, pg.tensor(rng.integers(0, min(n, m), n)), t, image


def function_of(expression):
    pg.manual_seed(0)
    names = {"pg": pg, "F": F, "nn": nn, "np": np}
    names |= {"w": pg.randn(8, 8, dtype=pg.float32), "k": pg.randn(16, 4, 3, 3, dtype=pg.float32)}
    layer, _, expression = expression.rpartition(" | ")
    names["layer"] = eval(layer or "None", names)
    source = f"def f(x, v, ids, t, image):\n    n, m = x.shape\n    return {expression}"
    exec(source, names)
    return names["f"]


EXPRESSIONS = """
x * n + m
x / n ** 0.5
x.sum(0) + x.mean(0) + x.mean()
x.var(0) + x.std(0) + pg.var(x)
t.prod(-1)
pg.max(x, axis=0) + pg.min(x, axis=0)
x.argmax(0) + x.argmin(0)
(x > 0).any(0) ^ (x > -2).all(0)
pg.count_nonzero(x > 0, axis=0)
pg.logsumexp(x, 0)
x.softmax(0) + x.log_softmax(1)
x.cumsum(0) + x.cumsum(1)
pg.diff(x, axis=0)
pg.sort(x, axis=0)
pg.argsort(x, axis=1)
pg.topk(x, 2)[0]
pg.searchsorted(pg.sort(v), x)
x @ x.T
x.T @ x
v @ x
pg.outer(v, x[0])
t @ w
pg.einsum("abc,dbc->ad", t, t)
pg.tensordot(t, x, axes=([0, 1], [0, 1]))
pg.linalg.norm(x, axis=0) + pg.linalg.norm(x)
pg.linalg.solve(t.mT @ t + 8 * pg.eye(8), t[:, 0, :, None])
x.reshape(-1)[::2]
x.reshape(m, n).T
t.reshape(n, m, 2, 4).transpose(1, 2).reshape(-1, 4)
t.flatten(0, 1)
x.view(x.size(0), -1).unsqueeze(1).expand(-1, 3, -1)
x[1:] - x[:-1]
x[-1] + x[0]
x[::-1, 1::2]
x[: n // 2].sum(0) - x[n // 2 :].sum(0)
pg.flip(x) + pg.roll(x, 1, 0)
pg.concat([x, x[1:], x], axis=0)
pg.stack([x, x * 2], axis=1)
pg.pad(x, ((1, 2), (0, n)))
pg.tile(x, (2, 1)) + pg.repeat(x, 2, axis=0)
t.chunk(2, -1)[1] + t.split(4, -1)[0]
x[ids]
x[pg.arange(n), ids]
pg.take_along_axis(x, ids[:, None], axis=1)
x.gather(1, ids[:, None])
x.index_select(0, ids)
pg.zeros_like(x).index_add(0, ids, x)
x.scatter(1, ids[:, None], 1.0)
pg.zeros((n, m), dtype=x.dtype).scatter_add(0, ids[:, None].expand(-1, m), x)
x.masked_fill(x > 0, -1.0) + pg.where(x > 0, x, 0.0).clamp(0, 1)
pg.tril(x) + pg.triu(x, 1)
pg.eye(n) + pg.diag(v)
pg.trace(x @ x.T) + pg.diagonal(x @ x.T)
pg.full((n, 3), m) + pg.ones((n, 1)) + x.new_zeros(n, 3)
pg.arange(1, n + 1) * pg.linspace(0, 1, n)
pg.arange(n, dtype=pg.float32) / n
pg.meshgrid(pg.arange(n), pg.arange(m))[0]
pg.tensor(n) + pg.asarray(m) + x.numel()
pg.rand(n, m) + pg.randn(n, m) + pg.randn_like(x)
pg.randint(0, 5, (n,))
pg.fft.rfft(x).real
pg.vmap(lambda row: row.sum() * row)(x)
pg.grad(lambda x: (pg.tanh(x) @ x.T).mean())(x)
pg.jvp(pg.sin, (x,), (x,))[1]
pg.vmap(pg.grad(lambda row: pg.logsumexp(row * row, 0)))(x)
pg.scan(lambda c, row: (pg.tanh(c @ w) + row, c), t[0, 0], t[:, 0])[1]
pg.grad(lambda x: pg.scan(lambda c, row: (pg.sin(c) * row, c), x[0], x)[1].sum())(x)
pg.cond(v[0] > 0, lambda x: x * n, lambda x: x.cumsum(0), x)
pg.scan(lambda c, i: (c * 0.5 + x[i], None), x[0], pg.arange(n))[0]
pg.while_loop(lambda c: pg.max(abs(c)) > 0.1, lambda c: c / 2, x)
pg.checkpoint(lambda x: pg.sin(x) / n)(x)
F.cross_entropy(x, ids, label_smoothing=0.1)
F.nll_loss(x.log_softmax(1), ids)
F.mse_loss(x, x * 2) + F.l1_loss(x, x * 2) + F.smooth_l1_loss(x, x * 2)
F.binary_cross_entropy_with_logits(x, x.sigmoid())
F.kl_div(x.log_softmax(1), x.softmax(0), reduction="batchmean")
F.one_hot(ids, m)
F.embedding(ids, x)
F.normalize(x) + F.cosine_similarity(x, x * x)[:, None]
F.dropout(x, 0.3) + F.gelu(x)
F.layer_norm(x, (m,)) + F.rms_norm(x, (m,))
F.scaled_dot_product_attention(t, t, t, is_causal=True)
F.scaled_dot_product_attention(t, t, t, attn_mask=x[:, None, :] > -9, dropout_p=0.1)
F.conv2d(image, k, padding=1)
F.conv2d(image, k, stride=2, padding=1)
F.conv2d(image, k[:4, :1], groups=4, padding="same")
F.conv_transpose2d(image, k[:4], stride=2)
F.conv1d(image[:, :, 0], k[..., 0], padding=1)
F.max_pool2d(image, 2) + F.avg_pool2d(image, 2)
F.max_pool2d(image, 3, 2, 1)
F.avg_pool2d(image, 3, 2, 1, count_include_pad=False)
F.interpolate(image, scale_factor=0.5, mode="bicubic", align_corners=True)
F.adaptive_avg_pool2d(image, 1)
F.interpolate(image, scale_factor=2)
F.interpolate(image, scale_factor=2, mode="bilinear")
F.interpolate(image[..., :4, :4], size=(n, m), mode="bilinear")
F.pad(image, (1, 1, 1, 1), mode="reflect") + F.pad(image, (1, 1, 1, 1))
F.adaptive_avg_pool2d(image, 3)
F.embedding_bag(ids[:, None].expand(-1, 2), x)
x.chunk(2)[0].sum(0) + x.split(n - 1)[1]
pg.arange(0.0, n) + pg.tensor(x.shape).sum() + x[[0, n - 1]].sum()
pg.randint(0, n, (3,)) + pg.randperm(n)[:3]
np.multiply(x, n).clamp(-1 / n, 1 / n)
pg.scan(lambda c, row: (c * 0.5 + row.sum(), None), n / 8, x.double())[0]
F.pixel_shuffle(image, 2)
F.unfold(image, 2)
nn.BatchNorm2d(4) | layer(image)
nn.BatchNorm1d(8) | layer(t[:, 0])
nn.GroupNorm(2, 4) | layer(image)
nn.InstanceNorm2d(4) | layer(image)
nn.LSTM(8, 8) | layer(t)[0]
nn.GRU(8, 8, bidirectional=True, batch_first=True) | layer(t)[0]
nn.MultiheadAttention(8, 2) | layer(t, t, t)[0]
nn.TransformerEncoderLayer(8, 2, 16, batch_first=True) | layer(t, src_key_padding_mask=x > 9)
""".strip().splitlines()
