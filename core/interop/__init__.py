"""Plain NumPy calls on tensors. This package is imported when NumPy first hands one over."""

from plugrad.interop import (
    calculus,
    elementwise,
    linear_algebra,
    missing,
    placing,
    polynomials,
    quantiles,
    shapes,
    sparse_products,
    statistics,
)
from plugrad.interop.functions import array_function
from plugrad.interop.ufuncs import array_ufunc

__all__ = [
    "array_function",
    "array_ufunc",
    "calculus",
    "elementwise",
    "linear_algebra",
    "missing",
    "placing",
    "polynomials",
    "quantiles",
    "shapes",
    "sparse_products",
    "statistics",
]
