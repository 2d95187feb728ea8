"""Sample the posterior of a hierarchical model by Hamiltonian Monte Carlo.

The data are the effects of coaching on test scores in eight schools, from Rubin, "Estimation in
parallel randomized experiments" (1981). Each school's true effect is drawn from one population.
"""

import matplotlib.pyplot as plt
import numpy as np

import plugrad as pg
from plugrad import stats

OBSERVED = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
PRIOR_SCALE = 5.0
TARGET_ACCEPTANCE = 0.85


def unpack(position):
    """The population's mean and spread, and the effects.

    The sampler moves standardized effects. The effects themselves would crowd into a narrow
    funnel as the spread shrinks.
    """
    mean, spread = PRIOR_SCALE * position[..., 0], pg.exp(position[..., 1])
    return mean, spread, mean[..., None] + spread[..., None] * position[..., 2:]


def log_posterior(position):
    mean, spread, effects = unpack(position)
    return (
        stats.norm.logpdf(mean, scale=PRIOR_SCALE)
        + stats.cauchy.logpdf(spread, scale=PRIOR_SCALE)
        + position[1]  # the Jacobian of spread = exp(position[1])
        + stats.norm.logpdf(position[2:]).sum()
        + stats.norm.logpdf(OBSERVED, effects, ERRORS).sum()
    )


def energy(position, momentum):
    return momentum @ momentum / 2 - log_posterior(position)


def transition(position, step_size, leaps=10):
    """One chain's next position, and the chance that its proposal had."""
    step = step_size * pg.random.uniform(0.5, 1.5)  # varied, so that no orbit keeps closing

    def leapfrog(state, _):
        position, momentum = state
        halfway = position + step / 2 * momentum
        momentum = momentum + step * pg.grad(log_posterior)(halfway)
        return (halfway + step / 2 * momentum, momentum), None

    start = position, pg.random.standard_normal(position.shape)
    end, _ = pg.scan(leapfrog, start, length=leaps)
    gain = energy(*start) - energy(*end)
    chance = pg.where(pg.isnan(gain), 0, pg.exp(pg.minimum(gain, 0)))
    return pg.where(pg.random.random() < chance, end[0], position), chance


@pg.jit
def run(positions, tuning_rates):
    """Move all chains once per rate. The step size is tuned for as long as that is not 0."""

    def advance(state, rate):
        positions, step_size = state
        positions, chances = pg.vmap(transition, (0, None), randomness="different")(*state)
        step_size = step_size * pg.exp(rate * (chances.mean() - TARGET_ACCEPTANCE))
        return (positions, step_size), positions

    return pg.scan(advance, (positions, 0.1), tuning_rates)[1]


def main(chains=8, warm_up=300, draws=2000, plot="hierarchical_hmc.png"):
    pg.random.seed(0)
    rates = pg.concat([pg.arange(1.0, warm_up + 1) ** -0.5, pg.zeros(draws)])
    positions = run(pg.randn(chains, 2 + len(OBSERVED)), rates)[warm_up:]
    mean, spread, effects = (x.numpy() for x in unpack(positions.reshape(chains * draws, -1)))

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    schools = np.arange(len(OBSERVED))
    left.errorbar(schools - 0.1, OBSERVED, ERRORS, fmt="o", color="gray", label="observed")
    left.errorbar(schools + 0.1, effects.mean(0), effects.std(0), fmt="o", label="posterior")
    left.set(
        xticks=schools, xticklabels="ABCDEFGH", xlabel="school", ylabel="effect, ± 1 deviation"
    )
    left.legend()
    right.scatter(mean, spread, s=2, alpha=0.2)
    right.set(xlabel="population mean", ylabel="population spread", yscale="log")
    figure.savefig(plot)
    plt.close(figure)
    return mean, spread


if __name__ == "__main__":
    for name, draws in zip(["mean", "spread"], main(), strict=True):
        print(f"population {name}: {draws.mean():.1f} ± {draws.std():.1f}")
    print("see hierarchical_hmc.png")
