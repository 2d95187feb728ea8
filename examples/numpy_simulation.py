"""Recover a wind and a diffusivity from one picture of smoke, through a plain NumPy simulation."""

import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize

import plugrad as pg

TRUTH = np.array([0.25, -0.15, 0.005])


def simulate(parameters, smoke, steps):
    """Advection and diffusion on a periodic unit square, for unit time. It is only NumPy."""
    wind, diffusivity = parameters[:2], parameters[2]
    spacing = 1 / len(smoke)
    for _ in range(steps):
        ahead = np.stack([np.roll(smoke, -1, axis) for axis in (0, 1)])
        behind = np.stack([np.roll(smoke, 1, axis) for axis in (0, 1)])
        slope = (ahead - behind) / (2 * spacing)
        laplacian = np.sum(ahead + behind - 2 * smoke, axis=0) / spacing**2
        smoke = smoke + (diffusivity * laplacian - np.tensordot(wind, slope, 1)) / steps
    return smoke


def main(size=40, steps=80, plot="numpy_simulation.png"):
    x, y = np.meshgrid(*[np.arange(size) / size] * 2, indexing="ij")
    start = np.exp(-((x - 0.35) ** 2 + (y - 0.6) ** 2) / 0.03)
    observed = simulate(TRUTH, start, steps) + np.random.default_rng(0).normal(0, 0.01, x.shape)

    units = np.array([1, 1, 0.05])  # so that all three unknowns are of a size

    @pg.value_and_grad
    def misfit(guess):
        return np.sum(np.square(simulate(guess * units, start, steps) - observed))

    def objective(guess):
        value, gradient = misfit(guess)
        return value.item(), gradient.numpy()

    bounds = [(-0.4, 0.4), (-0.4, 0.4), (0.05, 0.2)]  # where the time steps are stable
    found = scipy.optimize.minimize(objective, [0, 0, 0.2], jac=True, bounds=bounds).x * units

    pictures = {"start": start, "observed": observed, "fitted": simulate(found, start, steps)}
    figure, panels = plt.subplots(1, 3, figsize=(9, 3.2), layout="constrained")
    for axes, (title, picture) in zip(panels, pictures.items(), strict=True):
        axes.imshow(picture.T, origin="lower", extent=(0, 1, 0, 1), vmin=0, vmax=1)
        axes.set_title(title)
    figure.savefig(plot)
    plt.close(figure)
    return found


if __name__ == "__main__":
    print(f"wind and diffusivity: {main().round(4)}, truly {TRUTH}; see numpy_simulation.png")
