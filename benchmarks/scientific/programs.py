"""The programs, each written once in the way that a user would, with round sizes and odd ones.

A program reaches its library through `lib`: the array functions `xp`, and `scan`, `grad`,
`cholesky`, `solve_triangular` and `logsumexp`.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

RK4_DT = 0.002
LEAPFROG_STEPS, LEAPFROG_DT = 16, 0.02
DEGREES_OF_FREEDOM = 4
COURANT = 0.4


@dataclass
class Program:
    """`function(lib, parameters, *data)`. Its gradient by the parameters is part of the job,
    unless it takes its own gradients inside."""

    function: Callable[..., Any]
    parameters: Any
    data: tuple[np.ndarray, ...]
    differentiate: bool = True


def predator_prey_misfit(lib, rates, start, observed):
    def slope(y):
        prey, predators = y[0], y[1]
        meetings = prey * predators
        return lib.xp.stack(
            [rates[0] * prey - rates[1] * meetings, rates[2] * meetings - rates[3] * predators]
        )

    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + RK4_DT / 2 * k1)
        k3 = slope(y + RK4_DT / 2 * k2)
        k4 = slope(y + RK4_DT * k3)
        y = y + RK4_DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    _, path = lib.scan(step, start, length=len(observed))
    return ((path - observed) ** 2).sum()


def rk4(odd, steps=None):
    """The misfit of a predator-prey model, integrated by Runge-Kutta steps."""
    observed = np.random.default_rng(0).uniform(1, 4, (steps or (9_973 if odd else 10_000), 2))
    rates, start = np.array([1.5, 1.0, 0.8, 2.5]), np.array([2.0, 1.0])
    return Program(predator_prey_misfit, rates, (start, observed))


def filter_likelihood(lib, parameters, sensor, observed):
    xp, (transition, process_noise, sensor_noise) = lib.xp, parameters

    def step(belief, y):
        mean, covariance = belief
        mean = transition @ mean
        covariance = transition @ covariance @ transition.T + xp.diag(process_noise)
        cross = sensor @ covariance
        factor = lib.cholesky(cross @ sensor.T + xp.diag(sensor_noise))
        surprise = lib.solve_triangular(factor, y - sensor @ mean, lower=True)
        gain = lib.solve_triangular(factor, cross, lower=True)
        cost = 0.5 * (surprise**2).sum() + xp.log(xp.diagonal(factor)).sum()
        return (mean + gain.T @ surprise, covariance - gain.T @ gain), cost

    states = len(transition)
    return lib.scan(step, (xp.zeros(states), xp.eye(states)), observed)[1].sum()


def kalman(odd, steps=None):
    """A Kalman filter's negative log likelihood, without its constant."""
    rng = np.random.default_rng(0)
    states, outputs = (5, 3) if odd else (4, 2)
    transition = 0.95 * np.linalg.qr(rng.normal(size=(states, states)))[0]
    parameters = transition, rng.uniform(0.1, 0.3, states), rng.uniform(0.5, 1, outputs)
    sensor = rng.normal(size=(outputs, states))
    observed = rng.normal(size=(steps or (4_999 if odd else 5_000), outputs))
    return Program(filter_likelihood, parameters, (sensor, observed))


def sample_group_model(lib, start, group, x, y, momenta, thresholds):
    xp = lib.xp

    def energy(q):
        effects, level, slope, log_scale = q[:-3], q[-3], q[-2], q[-1]
        residual = (y - effects[group] - slope * x) * xp.exp(-log_scale)
        misfit = (DEGREES_OF_FREEDOM + 1) / 2 * xp.log1p(residual**2 / DEGREES_OF_FREEDOM).sum()
        prior = ((effects - level) ** 2).sum() + (q[-3:] ** 2).sum()
        return misfit + len(y) * log_scale + 0.5 * prior

    def leapfrog(state, _):
        q, p = state
        q = q + LEAPFROG_DT / 2 * p
        p = p - LEAPFROG_DT * lib.grad(energy)(q)
        return (q + LEAPFROG_DT / 2 * p, p), None

    def transition(state, draws):
        (q, potential), (p, threshold) = state, draws
        (new_q, new_p), _ = lib.scan(leapfrog, (q, p), length=LEAPFROG_STEPS)
        new_potential = energy(new_q)
        rise = new_potential - potential + 0.5 * ((new_p**2).sum() - (p**2).sum())
        accept = rise < threshold
        q = xp.where(accept, new_q, q)
        return (q, xp.where(accept, new_potential, potential)), q

    return lib.scan(transition, (start, energy(start)), (momenta, thresholds))[1]


def hmc(odd, steps=None):
    """Hamiltonian Monte Carlo on a Student-t regression with group effects; returns the chain.

    The random numbers are drawn beforehand, so that every library makes the same chain.
    """
    rng = np.random.default_rng(0)
    transitions, groups, rows = (193, 71, 1_013) if odd else (200, 85, 919)
    transitions = steps or transitions
    group, x, effects = rng.integers(groups, size=rows), *map(rng.standard_normal, (rows, groups))
    y = effects[group] + 0.7 * x + rng.standard_t(DEGREES_OF_FREEDOM, rows)
    start = np.concatenate([effects, [0.0, 0.7, 0.0]])
    draws = rng.normal(size=(transitions, len(start))), rng.exponential(size=transitions)
    return Program(sample_group_model, start, (group, x, y, *draws), differentiate=False)


def laplacian(u):
    """At the inner points."""
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def wave_misfit(lib, velocity, pulse, observed):
    stiffness = (COURANT * velocity) ** 2

    def step(fields, recorded):
        before, now = fields
        after = 2 * now - before + stiffness * lib.xp.pad(laplacian(now), 1)
        return (now, after), ((after[2] - recorded) ** 2).sum()

    return lib.scan(step, (pulse, pulse), observed)[1].sum()


def stencil(odd, steps=None):
    """The misfit of a wave at a row of receivers, by the velocity at every point."""
    rng = np.random.default_rng(0)
    rows, columns, usual_steps = (131, 123, 293) if odd else (128, 128, 300)
    i, j = np.ogrid[:rows, :columns]
    # A bump with wide tails: a Gaussian's would be denormal, and time the processor's slow path.
    pulse = 1 / (1 + ((i - rows / 3) ** 2 + (j - columns / 2) ** 2) / 25) ** 2
    observed = 0.01 * rng.normal(size=(steps or usual_steps, columns))
    return Program(wave_misfit, rng.uniform(0.9, 1.1, (rows, columns)), (pulse, observed))


def pair_energy(lib, positions, box):
    xp = lib.xp
    apart = positions[:, None] - positions[None]
    apart = apart - box * xp.round(apart / box)
    itself = xp.eye(len(positions), dtype=bool)
    inverse_sixth = (1 / xp.where(itself, 1.0, (apart**2).sum(axis=-1))) ** 3
    return 2 * xp.where(itself, 0.0, inverse_sixth**2 - inverse_sixth).sum()


def lj(odd):
    """The Lennard-Jones energy of all pairs of atoms in a periodic box."""
    spacing, side, atoms = 1.1, 8, 509 if odd else 512
    lattice = np.array(list(itertools.product(range(side), repeat=3)))[:atoms]
    positions = spacing * lattice + np.random.default_rng(0).uniform(-0.1, 0.1, lattice.shape)
    return Program(pair_energy, positions, (np.array(spacing * side),))


def mixture_likelihood(lib, parameters, points):
    xp, (logits, means, log_diagonals, triangles) = lib.xp, parameters
    factors = xp.tril(triangles, k=-1) + xp.exp(log_diagonals)[:, None] * xp.eye(means.shape[1])
    whitened = xp.einsum("kij,nkj->nki", factors, points[:, None] - means)
    scores = logits + log_diagonals.sum(axis=1) - 0.5 * (whitened**2).sum(axis=-1)
    return lib.logsumexp(scores, axis=1).sum() - len(points) * lib.logsumexp(logits)


def gmm(odd):
    """A Gaussian mixture's log likelihood, by the Cholesky factors of its precisions."""
    normal = np.random.default_rng(0).standard_normal
    count, width, parts = (9_973, 11, 23) if odd else (10_000, 10, 25)
    factors = 0.1 * normal((parts, width)), 0.1 * normal((parts, width, width))
    parameters = normal(parts), normal((parts, width)), *factors
    return Program(mixture_likelihood, parameters, (normal((count, width)),))


def network_output(lib, layers, x):
    for weight, bias in layers:
        x = lib.xp.tanh(x @ weight + bias)
    return (x**2).sum()


def deep_network(odd, depth):
    """A tanh MLP of any depth, for measuring how costs grow."""
    normal = np.random.default_rng(0).standard_normal
    batch, width = (61, 67) if odd else (64, 64)
    layers = [(normal((width, width)) / width**0.5, 0.1 * normal(width)) for _ in range(depth)]
    return Program(network_output, layers, (normal((batch, width)),))


PROGRAMS = {program.__name__: program for program in (rk4, kalman, hmc, stencil, lj, gmm)}
