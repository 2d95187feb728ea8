"""Plain NumPy calls on tensors. `Tensor` imports this package when NumPy first hands it a call."""

from plugrad.interop import calculus, elementwise, linear_algebra, shapes, statistics
from plugrad.interop.functions import array_function
from plugrad.interop.ufuncs import array_ufunc

__all__ = [
    "array_function",
    "array_ufunc",
    "calculus",
    "elementwise",
    "linear_algebra",
    "shapes",
    "statistics",
]
