"""PyTorch's spellings of Tensor methods, where NumPy does not use the name for something else."""

from plugrad.functions.pytorch.arithmetic import TorchMath
from plugrad.functions.pytorch.conversions import TorchTypes
from plugrad.functions.pytorch.shapes import TorchShapes
from plugrad.functions.pytorch.writes import TorchWrites


class TorchNames(TorchShapes, TorchMath, TorchTypes, TorchWrites):
    """The part of Tensor that lets a PyTorch model run as it is written."""

    __slots__ = ()
