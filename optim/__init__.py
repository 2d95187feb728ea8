"""Optimizers: PyTorch's presets, and `Modular` for chains of your own."""

import importlib
from typing import Any

from plugrad.optim import lr_scheduler, modules
from plugrad.optim.gradients import clip_grad_norm_, clip_grad_value_, sign_grad_
from plugrad.optim.lbfgs import LBFGS
from plugrad.optim.optimizer import Modular, Optimizer
from plugrad.optim.presets import SGD, Adagrad, Adam, AdamW, Lion, Muon, RMSprop, Rprop

__all__ = [
    "LBFGS",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Lion",
    "Modular",
    "Muon",
    "Optimizer",
    "RMSprop",
    "Rprop",
    "clip_grad_norm_",
    "clip_grad_value_",
    "distributed",
    "lr_scheduler",
    "modules",
    "sign_grad_",
]


def __getattr__(name: str) -> Any:
    """Import `distributed` on first use."""
    if name == "distributed":
        return importlib.import_module("plugrad.optim.distributed")
    raise AttributeError(f"module 'plugrad.optim' has no attribute {name!r}")
