"""Implicit differentiation, differential equations and sparse matrices."""

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.table import Case, Draw, Row

draw = Draw()
PLACES = np.array([0, 0, 1, 2, 2]), np.array([0, 2, 1, 0, 2])
VALUES = np.array([3.0, 0.5, -2.0, 1.0, 4.0])
CASES = [
    Case(VALUES, draw.normal(3)),
    Case(VALUES + 0.2 * draw.complex(5), draw.complex(3, 2), transposed=True),
]


def dense(values: np.ndarray, transposed: bool = False) -> np.ndarray:
    matrix = np.zeros((3, 3), values.dtype)
    matrix[PLACES] = values
    return matrix.T if transposed else matrix


def sparse(
    values: pg.Tensor, transposed: bool = False
) -> pg.sparse.csr_array | pg.sparse.csc_array:
    return (
        pg.sparse.csc_array((values, PLACES[::-1]))
        if transposed
        else pg.sparse.csr_array((values, PLACES))
    )


def square_root(a: pg.Tensor) -> pg.Tensor:
    root: pg.Tensor = pg.custom_root(
        lambda x: x * x - a, a, lambda f, x: pg.sqrt(x), lambda g, y: y / g(pg.ones_like(y))
    )
    return root


def height(p: pg.Tensor) -> pg.Tensor:
    """After a second, from the speed p[0] at the acceleration p[1]. One step is exact."""
    start = pg.stack([0 * p[0], p[0]])
    found = pg.integrate.solve_ivp(
        lambda t, y: [y[1], p[1]], (0, 1), start, t_eval=[1], first_step=1
    )
    return found.y[0, -1]


ROWS = [
    Row("ode_solution", lambda p: p[0] + p[1] / 2, edges=[Case([3.0, -2.0])], call=height),
    Row("ode_gradient", lambda p: [[1, 0.5]], edges=[Case([3.0, -2.0])], call=pg.grad(height)),
    Row("implicit", np.sqrt, [Case(draw.uniform(1, 2, 2))], call=square_root, narrow=()),
    Row(
        "sparse_matmul",
        lambda values, x, **params: dense(values, **params) @ x,
        CASES,
        [Case(np.arange(5), np.arange(3)), Case(VALUES, np.zeros((3, 0)))],
        call=lambda values, x, **params: sparse(values, **params) @ x,
        narrow=("float32",),
    ),
    Row(
        "sparse_solve",
        lambda values, b, **params: np.linalg.solve(dense(values, **params), b),
        CASES,
        [Case(VALUES, np.zeros((3, 0)))],
        call=lambda values, b, **params: pg.sparse.spsolve(sparse(values, **params), b),
        narrow=("float32",),
    ),
]
