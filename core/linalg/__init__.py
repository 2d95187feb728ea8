"""Linear algebra: the Array API's `linalg` extension, and the commonest of NumPy's and SciPy's.

Functions work on the last two axes, and treat the others as a stack.
"""

from numpy.linalg import LinAlgError

from plugrad import matmul, matrix_transpose, tensordot, vecdot
from plugrad.linalg.exponential import expm
from plugrad.linalg.factorizations import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    slogdet,
    svd,
    svdvals,
)
from plugrad.linalg.iterative import cg, gmres
from plugrad.linalg.norms import cond, matrix_norm, norm, vector_norm
from plugrad.linalg.principal import logm, polar, sqrtm
from plugrad.linalg.products import cross, diagonal, matrix_power, outer, trace
from plugrad.linalg.solvers import cho_solve, inv, lstsq, matrix_rank, pinv, solve, solve_triangular

__all__ = [
    "LinAlgError",
    "cg",
    "cho_solve",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "gmres",
    "inv",
    "logm",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "polar",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "sqrtm",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
