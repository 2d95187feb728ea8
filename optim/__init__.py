"""Optimizers: PyTorch's presets, and `Modular` for chains of your own."""

import importlib
from typing import TYPE_CHECKING, Any

from plugrad.optim import lr_scheduler, modules, swa_utils
from plugrad.optim.gradients import clip_grad_norm_, clip_grad_value_, sign_grad_
from plugrad.optim.lbfgs import LBFGS
from plugrad.optim.optimizer import Modular, Optimizer
from plugrad.optim.presets import (
    ASGD,
    SGD,
    Adadelta,
    Adafactor,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lion,
    Muon,
    NAdam,
    RAdam,
    RMSprop,
    Rprop,
    SparseAdam,
)
from plugrad.optim.roots import RootResult, fixed_point, root
from plugrad.optim.scipy_adapter import for_scipy

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lion",
    "Modular",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "RootResult",
    "Rprop",
    "SparseAdam",
    "clip_grad_norm_",
    "clip_grad_value_",
    "distributed",
    "fixed_point",
    "for_scipy",
    "lr_scheduler",
    "modules",
    "root",
    "sign_grad_",
    "swa_utils",
]


if TYPE_CHECKING:
    from plugrad.optim import distributed
else:

    def __getattr__(name: str) -> Any:
        """Import `distributed` on first use."""
        if name == "distributed":
            return importlib.import_module("plugrad.optim.distributed")
        raise AttributeError(f"module 'plugrad.optim' has no attribute {name!r}")
