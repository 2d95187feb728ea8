"""The tape as functions, under PyTorch's names."""

from plugrad.engine.autodiff.tape import backward, grad

__all__ = ["backward", "grad"]
