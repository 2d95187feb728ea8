"""The tape as functions, under PyTorch's names."""

from plugrad.autodiff.tape import backward, grad

__all__ = ["backward", "grad"]
