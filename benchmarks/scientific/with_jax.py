"""JAX runs each program in the forms that suit XLA on a CPU, and the fastest counts."""

import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp

from benchmarks.scientific import plain, programs
from benchmarks.scientific.programs import COURANT, RK4_DT

jax.config.update("jax_enable_x64", True)


_MOST_STEPS = {1e-9: 128, 1e-7: 32}  # by tolerance: the powers of two that `nested` stays within


def _descend(step, start, tolerance):
    """JAX cannot reverse a `while_loop`, so this is a scan that idles once it has converged."""

    def advance(pair, _):
        moving = abs(pair[1] - pair[0]).max() > tolerance
        return jax.lax.cond(moving, lambda: (pair[1], step(pair[1])), lambda: pair), None

    return _checkpointed_scan(advance, (start + 1, start), length=_MOST_STEPS[tolerance])[0][1]


def _library(**changes):
    usual = {
        "xp": jnp,
        "scan": jax.lax.scan,
        "grad": jax.grad,
        "cholesky": jnp.linalg.cholesky,
        "solve_triangular": jax.scipy.linalg.solve_triangular,
        "logsumexp": jax.nn.logsumexp,
        "vmap": jax.vmap,
        "jacrev": jax.jacrev,
        "while_loop": jax.lax.while_loop,
        "expm": jax.scipy.linalg.expm,
        "descend": _descend,
    }
    return SimpleNamespace(**usual | changes)


def _checkpointed_scan(body, *arguments, **options):
    return jax.lax.scan(jax.checkpoint(body, prevent_cse=False), *arguments, **options)


def _cholesky_by_entries(a):
    """For a small matrix, arithmetic that XLA can fuse beats a call to LAPACK."""
    size = len(a)
    factor = [[0.0] * size for _ in range(size)]
    for i in range(size):
        for j in range(i + 1):
            rest = a[i, j] - sum(factor[i][k] * factor[j][k] for k in range(j))
            factor[i][j] = jnp.sqrt(rest) if i == j else rest / factor[j][j]
    return jnp.array(factor)


def _solve_by_rows(factor, b, lower):
    rows = []
    for i in range(len(factor)):
        rows.append((b[i] - sum(factor[i, k] * rows[k] for k in range(i))) / factor[i, i])
    return jnp.stack(rows)


def _misfit_on_scalars(lib, rates, start, observed):
    """With so little state, XLA compiles the whole loop into one kernel."""
    a, b, c, d = rates

    def slope(prey, predators):
        meetings = prey * predators
        return a * prey - b * meetings, c * meetings - d * predators

    def step(y, _):
        def ahead(dt, k):
            return slope(y[0] + dt * k[0], y[1] + dt * k[1])

        k1 = slope(*y)
        k2 = ahead(RK4_DT / 2, k1)
        k3 = ahead(RK4_DT / 2, k2)
        k4 = ahead(RK4_DT, k3)
        y = tuple(y[i] + RK4_DT / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i]) for i in (0, 1))
        return y, y

    _, path = lib.scan(step, tuple(start), length=len(observed))
    return ((jnp.stack(path, axis=1) - observed) ** 2).sum()


def _wave_by_assignment(lib, velocity, pulse, observed):
    stiffness = (COURANT * velocity[1:-1, 1:-1]) ** 2

    def step(fields, recorded):
        before, now = fields
        after = (2 * now - before).at[1:-1, 1:-1].add(stiffness * programs.laplacian(now))
        return (now, after), ((after[2] - recorded) ** 2).sum()

    return lib.scan(step, (pulse, pulse), observed)[1].sum()


def _energy_by_coordinate(lib, positions, box):
    """No axis of length three."""
    gaps = [x[:, None] - x for x in positions.T]
    squared = sum((gap - box * jnp.round(gap / box)) ** 2 for gap in gaps)
    itself = jnp.eye(len(positions), dtype=bool)
    inverse_sixth = (1 / jnp.where(itself, 1.0, squared)) ** 3
    return 2 * jnp.where(itself, 0.0, inverse_sixth**2 - inverse_sixth).sum()


def _mixture_by_one_product(lib, parameters, points):
    logits, means, log_diagonals, triangles = parameters
    factors = jnp.tril(triangles, k=-1) + jnp.exp(log_diagonals)[:, None] * jnp.eye(means.shape[1])
    whitened = jnp.einsum("nj,kij->nki", points, factors) - jnp.einsum("kij,kj->ki", factors, means)
    scores = logits + log_diagonals.sum(axis=1) - 0.5 * (whitened**2).sum(axis=-1)
    return lib.logsumexp(scores, axis=1).sum() - len(points) * lib.logsumexp(logits)


def _gate_from_all_exponentials(lib, pulses, drift, controls, gate):
    hamiltonians = drift + jnp.tensordot(pulses, controls, 1)
    factors = jax.vmap(lambda h: lib.expm(-1j * plain.PULSE_DT * h, max_squarings=2))(hamiltonians)
    unitary, _ = lib.scan(lambda u, factor: (factor @ u, None), jnp.eye(len(gate)) + 0j, factors)
    return 1 - abs((jnp.conj(gate) * unitary).sum() / len(gate)) ** 2


def _misfit_by_horner(lib, parameters, y):
    t, coefficients = parameters
    return ((functools.reduce(lambda total, c: total * t + c, coefficients[::-1]) - y) ** 2).sum()


def _distortion_by_dimension(lib, centres, x):
    return sum((a[:, None] - b) ** 2 for a, b in zip(x.T, centres.T, strict=True)).min(1).sum()


def _distortion_by_a_product(lib, centres, x):
    return (x**2).sum() + ((centres**2).sum(axis=1) - 2 * x @ centres.T).min(axis=1).sum()


_PLAIN, _CHECKPOINTED = _library(), _library(scan=_checkpointed_scan)
_BY_ENTRIES = {"cholesky": _cholesky_by_entries, "solve_triangular": _solve_by_rows}

# A library, and a function to take the place of the program's own.
_FORMS = {
    "plain": (_PLAIN, None),
    "checkpointed": (_CHECKPOINTED, None),
    "scalars": (_CHECKPOINTED, _misfit_on_scalars),
    "by entries": (_library(**_BY_ENTRIES, scan=_checkpointed_scan), None),
    "assignment": (_PLAIN, _wave_by_assignment),
    "by coordinate": (_PLAIN, _energy_by_coordinate),
    "one product": (_PLAIN, _mixture_by_one_product),
    "all at once": (_PLAIN, _gate_from_all_exponentials),
    "horner": (_PLAIN, _misfit_by_horner),
    "by dimension": (_PLAIN, _distortion_by_dimension),
    "expanded": (_PLAIN, _distortion_by_a_product),
    "by component": (
        _PLAIN,
        functools.partial(plain.camera_jacobians, model=plain.projection_by_component),
    ),
}


def build(program, form):
    library, rewritten = _FORMS[form]
    function = functools.partial(rewritten or program.function, library)
    arguments = jax.block_until_ready(jax.device_put((program.parameters, *program.data)))
    return jax.jit(jax.value_and_grad(function) if program.differentiate else function), arguments


def finish(result):
    """The arrays of a result, once they are computed."""
    return jax.block_until_ready(jax.tree.leaves(result))
