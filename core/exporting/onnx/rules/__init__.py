"""How each op is written in ONNX. One that has a decomposition needs no rule."""

from plugrad.exporting.onnx.rules import (
    arrays,
    control,
    elementwise,
    formulas,
    fourier,
    layers,
    reductions,
)

__all__ = ["arrays", "control", "elementwise", "formulas", "fourier", "layers", "reductions"]
