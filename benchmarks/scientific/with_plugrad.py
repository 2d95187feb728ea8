"""plugrad runs each program as it is written. The camera by component is a floor for that."""

import functools
from types import SimpleNamespace

import plugrad as pg
from benchmarks.scientific import plain


def _descend(step, start, tolerance):
    """Repeat `step` until it moves no element by more than `tolerance`."""
    return pg.while_loop(
        lambda pair: abs(pair[1] - pair[0]).max() > tolerance,
        lambda pair: (pair[1], step(pair[1])),
        (start + 1, start),
    )[1]


LIBRARY = SimpleNamespace(
    xp=pg,
    scan=pg.scan,
    grad=pg.grad,
    cholesky=pg.linalg.cholesky,
    solve_triangular=pg.linalg.solve_triangular,
    logsumexp=pg.logsumexp,
    vmap=pg.vmap,
    jacrev=pg.jacrev,
    while_loop=pg.while_loop,
    expm=pg.linalg.expm,
    descend=_descend,
)


def build(program, form):
    function = functools.partial(program.function, LIBRARY)
    if form == "by component":
        function = functools.partial(function, model=plain.projection_by_component)
    arguments = pg.tree_map(pg.tensor, (program.parameters, *program.data))
    return pg.jit(pg.value_and_grad(function) if program.differentiate else function), arguments


def finish(result):
    """The arrays of a result, once they are computed."""
    return pg.tree_leaves(result)
