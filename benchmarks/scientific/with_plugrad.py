"""plugrad runs each program as it is written."""

import functools
from types import SimpleNamespace

import plugrad as pg

LIBRARY = SimpleNamespace(
    xp=pg,
    scan=pg.scan,
    grad=pg.grad,
    cholesky=pg.linalg.cholesky,
    solve_triangular=pg.linalg.solve_triangular,
    logsumexp=pg.logsumexp,
)


def build(program, form):
    function = functools.partial(program.function, LIBRARY)
    arguments = pg.tree_map(pg.tensor, (program.parameters, *program.data))
    return pg.jit(pg.value_and_grad(function) if program.differentiate else function), arguments


def finish(result):
    """The arrays of a result, once they are computed."""
    return pg.tree_leaves(result)
