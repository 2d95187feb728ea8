"""Sparse matrices with a fixed pattern and differentiable values, under SciPy's names."""

from plugrad.sparse.construction import diags_array, eye_array
from plugrad.sparse.jacobians import hessian, jacobian
from plugrad.sparse.matrix import csc_array, csr_array, issparse
from plugrad.sparse.solving import spsolve

__all__ = [
    "csc_array",
    "csr_array",
    "diags_array",
    "eye_array",
    "hessian",
    "issparse",
    "jacobian",
    "spsolve",
]
