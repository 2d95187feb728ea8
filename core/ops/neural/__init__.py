"""The fused ops behind `plugrad.nn`, which finds them by name."""

from plugrad.ops.neural import (
    activation,
    attention,
    convolution,
    dense,
    loss,
    normalization,
    pooling,
    resampling,
)

__all__ = [
    "activation",
    "attention",
    "convolution",
    "dense",
    "loss",
    "normalization",
    "pooling",
    "resampling",
]
