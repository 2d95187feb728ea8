"""Layers that the three models lack. Each comes with the shapes of its inputs and of its result."""

import itertools

import plugrad.nn.functional as F
from plugrad import nn


class CausalAttention(nn.Module):
    def forward(self, q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)


class States(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def attention(odd):
    shape = (1, 7, 2039, 56) if odd else (1, 8, 2048, 64)
    return CausalAttention(), [shape] * 3, shape


def depthwise(odd):
    _, channels, _, _ = shape = (7, 90, 53, 59) if odd else (8, 96, 56, 56)
    return nn.Conv2d(channels, channels, 3, padding=1, groups=channels), [shape], shape


def upsampling(odd):
    batch, channels, height, width = shape = (7, 36, 61, 67) if odd else (8, 32, 64, 64)
    layer = nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), nn.GroupNorm(4, channels))
    return layer, [shape], (batch, channels, 2 * height, 2 * width)


def padding(odd):
    _, channels, _, _ = shape = (7, 36, 61, 67) if odd else (8, 32, 64, 64)
    return nn.Conv2d(channels, channels, 3, padding=1, padding_mode="reflect"), [shape], shape


def bidirectional_lstm(odd):
    steps, batch, width = shape = (61, 29, 137) if odd else (64, 32, 128)
    return States(width, width, bidirectional=True), [shape], (steps, batch, 2 * width)


def perceptron(widths):
    layers = [x for pair in itertools.pairwise(widths) for x in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
