"""A gradient through `solve_ivp` under `pg.jit`, against Diffrax's under `jax.jit`.

Run `python -m benchmarks.ode`. Each solver gets the loosest tolerance at which its gradient is
within ACCURACY of plugrad's at a far tighter one, so the two also check each other. Diffrax runs
with its default adjoint. Its Tsit5 is quicker on these problems than its Dopri5.
"""

import argparse
import functools
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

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


def measure(contender, exact):
    """The loosest tolerance that is accurate enough, its error, and the seconds for a call."""
    for rtol in TOLERANCES:
        call = contender(rtol)
        error = np.linalg.norm(flat(call()) - exact) / np.linalg.norm(exact)
        if error <= ACCURACY:
            number = max(1, int(0.05 / timeit.timeit(call, number=1)))
            return rtol, error, min(timeit.repeat(call, number=number, repeat=7)) / number
    raise RuntimeError(f"the gradient is still wrong by {error:.1e} at rtol={rtol:.0e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-p", "--problems", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    names = parser.parse_args().problems
    print("| Problem | Solver | rtol | Error | Time (ms) | Over Diffrax's |")
    print("|---|---|---|---|---|---|")
    for name in names:
        problem = PROBLEMS[name]()
        ours = with_plugrad(problem)
        exact = flat(ours(REFERENCE_TOLERANCE)())
        theirs = measure(with_diffrax(problem), exact)
        rows = {
            f"Diffrax {problem.rival}": theirs,
            f"plugrad {problem.method}": measure(ours, exact),
        }
        for label, (rtol, error, seconds) in rows.items():
            figures = f"{rtol:.1e} | {error:.1e} | {seconds * 1e3:.3f} | {seconds / theirs[2]:.2f}"
            print(f"| {name} | {label} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
