"""Ops on stacks of matrices. Every one is optional for a backend.

Kernels never raise for bad data: a matrix that cannot be factored gives NaN or infinity, and
`plugrad.linalg` turns that into one error for every backend.
"""

from plugrad.ops.linalg import factorizations, functions, solvers, spectra

__all__ = ["factorizations", "functions", "solvers", "spectra"]
