"""Update modules: small pure functions that chain into optimizers."""

from plugrad.optim.modules.adam_variants import Adamax, NAdam, RAdam, SparseAdam
from plugrad.optim.modules.adaptive import Adadelta, Adagrad, Adam, RMSprop, Rprop
from plugrad.optim.modules.base import Chain, Gate, Module
from plugrad.optim.modules.curvature import LBFGS, GaussNewton, LevenbergMarquardt, NewtonCG
from plugrad.optim.modules.factored import Adafactor
from plugrad.optim.modules.formulas import (
    Divide,
    Formula,
    Graft,
    Interpolate,
    Lerp,
    Mean,
    Power,
    Product,
    Subtract,
    Sum,
)
from plugrad.optim.modules.functions import (
    Abs,
    Cos,
    NanToNum,
    Negate,
    Operation,
    Reciprocal,
    Sign,
    Sin,
)
from plugrad.optim.modules.gradient_free import SPSA
from plugrad.optim.modules.line_search import Backtracking, StrongWolfe
from plugrad.optim.modules.matrix import SOAP, Orthogonalize
from plugrad.optim.modules.momentum import ASGD, EMA, SGD, HeavyBall, Lion, Nesterov
from plugrad.optim.modules.operations import (
    Add,
    AddMagnitude,
    Div,
    MagnitudePower,
    Mul,
    Pow,
    RDiv,
    RPow,
    RSub,
    Sub,
)
from plugrad.optim.modules.routing import Accumulate, SkipNonFinite, Split
from plugrad.optim.modules.shaping import LR, Cautious, ClipNorm, ClipValue, Normalize, WeightDecay
from plugrad.optim.step import Step
from plugrad.optim.vector import Vector

__all__ = [
    "ASGD",
    "EMA",
    "LBFGS",
    "LR",
    "SGD",
    "SOAP",
    "SPSA",
    "Abs",
    "Accumulate",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "Adamax",
    "Add",
    "AddMagnitude",
    "Backtracking",
    "Cautious",
    "Chain",
    "ClipNorm",
    "ClipValue",
    "Cos",
    "Div",
    "Divide",
    "Formula",
    "Gate",
    "GaussNewton",
    "Graft",
    "HeavyBall",
    "Interpolate",
    "Lerp",
    "LevenbergMarquardt",
    "Lion",
    "MagnitudePower",
    "Mean",
    "Module",
    "Mul",
    "NAdam",
    "NanToNum",
    "Negate",
    "Nesterov",
    "NewtonCG",
    "Normalize",
    "Operation",
    "Orthogonalize",
    "Pow",
    "Power",
    "Product",
    "RAdam",
    "RDiv",
    "RMSprop",
    "RPow",
    "RSub",
    "Reciprocal",
    "Rprop",
    "Sign",
    "Sin",
    "SkipNonFinite",
    "SparseAdam",
    "Split",
    "Step",
    "StrongWolfe",
    "Sub",
    "Subtract",
    "Sum",
    "Vector",
    "WeightDecay",
]
