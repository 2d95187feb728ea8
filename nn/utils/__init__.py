"""PyTorch's helpers for gradients, weights and sequences."""

from plugrad.nn.utils import parametrize, rnn
from plugrad.nn.utils.clipping import clip_grad_norm_, clip_grad_value_
from plugrad.nn.utils.norms import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)
from plugrad.nn.utils.vectors import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
