"""A gradient through `solve_ivp` under `pg.jit`, against Diffrax's under `jax.jit`.

Each solver gets the loosest tolerance at which its gradient is within ACCURACY of plugrad's at a
far tighter one, so the two also check each other. Diffrax runs with its default adjoint. Its Tsit5
is quicker on these problems than its Dopri5.
"""

import functools
import math
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.contest import DISAGREES, row_from

ACCURACY = 1e-6
TOLERANCES = np.logspace(-3, -10, 29).tolist()
REFERENCE_TOLERANCE = 1e-11


class Problem(NamedTuple):
    field: Callable  # (xp, y, parameters) -> dy/dt
    parameters: list
    y0: np.ndarray
    times: np.ndarray
    method: str
    rival: str
    atol_per_rtol: float = 1.0


def lotka_volterra():
    def field(xp, y, parameters):
        (p,) = parameters
        return xp.stack([(p[0] - p[1] * y[1]) * y[0], (p[3] * y[0] - p[2]) * y[1]])

    rates, y0 = np.array([0.55, 0.028, 0.8, 0.024]), np.array([34.0, 5.9])
    return Problem(field, [rates], y0, np.arange(21.0), "RK45", "Tsit5")


def neural():
    def field(xp, y, parameters):
        first, bias, second = parameters
        return xp.tanh(y @ first + bias) @ second

    rng, n, width = np.random.default_rng(0), 16, 64
    shapes = [(n, width), (width,), (width, n)]
    weights = [rng.normal(size=shape) / shape[0] ** 0.5 for shape in shapes]
    times = np.linspace(0, 10, 11)
    return Problem(field, weights, rng.normal(size=n), times, "RK45", "Tsit5")


def robertson():
    def field(xp, y, parameters):
        k = xp.exp(parameters[0])
        slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return xp.stack([back - slow, slow - back - fast, fast])

    rates, times = np.log([0.04, 3e7, 1e4]), np.array([0, 1, 10, 100, 1000.0])
    return Problem(field, [rates], np.array([1.0, 0, 0]), times, "Radau", "Kvaerno5", 1e-3)


PROBLEMS = {problem.__name__: problem for problem in (lotka_volterra, neural, robertson)}


def with_plugrad(problem):
    """`rtol -> call`, where the call returns the gradients."""
    import plugrad as pg

    def loss(parameters, rtol):
        found = pg.integrate.solve_ivp(
            lambda t, y: problem.field(pg, y, parameters),
            problem.times[[0, -1]],
            problem.y0,
            problem.method,
            problem.times,
            rtol=rtol,
            atol=rtol * problem.atol_per_rtol,
        )
        return (found.y**2).sum()

    gradient, parameters = pg.jit(pg.grad(loss)), list(map(pg.tensor, problem.parameters))
    return lambda rtol: functools.partial(gradient, parameters, pg.tensor(rtol))


def with_diffrax(problem):
    import diffrax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def loss(parameters, rtol):
        found = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, parameters: problem.field(jnp, y, parameters)),
            getattr(diffrax, problem.rival)(),
            problem.times[0],
            problem.times[-1],
            None,
            jnp.asarray(problem.y0),
            parameters,
            saveat=diffrax.SaveAt(ts=problem.times),
            stepsize_controller=diffrax.PIDController(rtol, rtol * problem.atol_per_rtol),
        )
        return (found.ys**2).sum()

    gradient, parameters = jax.jit(jax.grad(loss)), list(map(jnp.asarray, problem.parameters))

    def call(rtol):
        return jax.block_until_ready(gradient(parameters, rtol))

    return lambda rtol: functools.partial(call, jnp.asarray(rtol))


def flat(gradients):
    return np.concatenate([np.asarray(gradient).ravel() for gradient in gradients])


def loosest(solver, exact):
    """The call at the loosest tolerance that is accurate enough, if any, and its figures."""
    for rtol in TOLERANCES:
        call = solver(rtol)
        error = (np.linalg.norm(flat(call()) - exact) / np.linalg.norm(exact)).item()
        if error <= ACCURACY:
            return call, {"rtol": rtol, "error": error}
    return None, {"rtol": rtol, "error": error}


def measure(name, rounds, seconds):
    problem = PROBLEMS[name]()
    solvers = {"plugrad": with_plugrad(problem), "diffrax": with_diffrax(problem)}
    exact = flat(solvers["plugrad"](REFERENCE_TOLERANCE)())
    row, calls = dict.fromkeys(solvers, DISAGREES), {}
    for column, solver in solvers.items():
        call, figures = loosest(solver, exact)
        row |= {f"{column} {title}": x for title, x in figures.items()}
        if call:
            calls[column], row[column] = call, math.inf
    for _ in range(rounds):
        for column, call in calls.items():
            number = max(1, int(seconds / timeit.timeit(call, number=1)))
            row[column] = min(row[column], 1e3 * timeit.timeit(call, number=number) / number)
    return row


def ode(options):
    """Milliseconds for a jitted gradient through an ODE that is right to 1e-6: the best of
    alternating rounds. robertson is stiff, and runs on Radau and Kvaerno5."""
    for name in options.workloads:
        yield name, row_from(measure, options, name, options.rounds, options.seconds)
