"""Learning-rate schedules, with PyTorch's names and arguments.

Call `scheduler.step()` outside `jit`. A compiled training step follows without recompiling.
"""

from plugrad.optim.lr_scheduler.base import LRScheduler
from plugrad.optim.lr_scheduler.by_step import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiStepLR,
    OneCycleLR,
    SequentialLR,
    StepLR,
)
from plugrad.optim.lr_scheduler.plateau import ReduceLROnPlateau

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
