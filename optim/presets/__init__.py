"""The usual first-order optimizers, with PyTorch's signatures. Each is a chain of modules.

`foreach`, `fused` and `capturable` choose among PyTorch's implementations, which all compute the
same, so here they are accepted and ignored.
"""

from plugrad.optim.presets.adam import Adam, Adamax, AdamW, NAdam, RAdam, SparseAdam
from plugrad.optim.presets.adaptive import Adadelta, Adafactor, Adagrad, RMSprop, Rprop
from plugrad.optim.presets.momentum import ASGD, SGD, Lion, Muon

__all__ = [
    "ASGD",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lion",
    "Muon",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
]
