"""The tape as functions, under PyTorch's names."""

from plugrad.autograd.ctx import FunctionCtx
from plugrad.autograd.function import Function
from plugrad.engine.autodiff.tape import backward, grad

__all__ = ["Function", "FunctionCtx", "backward", "grad"]
