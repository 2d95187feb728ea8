"""Recover a plate's conductivity from noisy temperatures, through a sparse finite-element solve.

The temperature u solves -div(k grad u) = heat on the unit square, and is 0 on the edge. Linear
triangles turn that into K(k) u = load. A gradient by every triangle's k costs one more solve.
"""

import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize

import plugrad as pg

NOISE = 0.01  # relative, of each measurement


class Plate:
    """A grid of squares, each cut into two triangles. The unknowns are the inner nodes."""

    def __init__(self, size):
        ticks = np.linspace(0, 1, size + 1)
        self.nodes = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
        corners = np.arange(len(self.nodes)).reshape(size + 1, -1)[:-1, :-1].ravel()
        halves = np.array([[0, 1, size + 2], [0, size + 2, size + 1]])
        self.triangles = (corners[:, None, None] + halves).reshape(-1, 3)
        self.size, self.area = size, 0.5 / size**2
        self.inner = ((self.nodes > 0) & (self.nodes < 1)).all(axis=1)

        # A triangle adds k (edge i . edge j) / (4 area) at its corners i and j, which face those.
        points = self.nodes[self.triangles]
        edges = np.roll(points, 1, axis=1) - np.roll(points, -1, axis=1)
        local = edges @ edges.mT / (4 * self.area)
        inside = self.inner[self.triangles]
        self.owners, i, j = np.nonzero(inside[:, :, None] & inside[:, None, :] & (local != 0))
        unknowns = (np.cumsum(self.inner) - 1)[self.triangles]
        self.places = unknowns[self.owners, i], unknowns[self.owners, j]
        self.unit_entries = local[self.owners, i, j]

    def temperatures(self, log_k, heat):
        """A column for each column of `heat`. `log_k` is given at every node."""
        k = pg.exp(log_k[self.triangles].mean(axis=1))
        stiffness = pg.sparse.csr_array((k[self.owners] * self.unit_entries, self.places))
        return pg.sparse.spsolve(stiffness, 2 * self.area * heat[self.inner])

    def bump(self, x, y, width):
        return np.exp(-((self.nodes - [x, y]) ** 2).sum(axis=1) / (2 * width**2))

    def roughness(self, field):
        """The integral of the squared gradient."""
        grid = field.reshape(self.size + 1, -1)
        return (pg.diff(grid, axis=0) ** 2).sum() + (pg.diff(grid, axis=1) ** 2).sum()


def main(size=32, plot="finite_elements.png"):
    plate = Plate(size)
    truth = plate.bump(0.35, 0.6, 0.12) - plate.bump(0.7, 0.35, 0.1)
    heaters = np.column_stack([plate.bump(x, y, 0.1) for x in (0.2, 0.8) for y in (0.2, 0.8)])
    exact = plate.temperatures(pg.tensor(truth), heaters).numpy()
    measured = exact * (1 + NOISE * np.random.default_rng(0).normal(size=exact.shape))

    def loss(log_k):
        errors = (plate.temperatures(log_k, heaters) / measured - 1) / NOISE
        return (errors**2).sum() + size**2 / 10 * plate.roughness(log_k)

    objective = pg.optim.for_scipy(pg.jit(pg.value_and_grad(loss)))
    found = scipy.optimize.minimize(objective, np.zeros_like(truth), jac=True, method="L-BFGS-B").x

    figure, panels = plt.subplots(1, 2, figsize=(8, 3.6), layout="constrained")
    for axes, field, title in zip(panels, [truth, found], ["true", "recovered"], strict=True):
        colors = {"shading": "gouraud", "cmap": "RdBu_r", "vmin": -1, "vmax": 1}
        image = axes.tripcolor(*plate.nodes.T, plate.triangles, field, **colors)
        axes.set(title=title, aspect="equal")
    figure.colorbar(image, label="log conductivity")
    figure.savefig(plot)
    plt.close(figure)
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


if __name__ == "__main__":
    print(f"relative error of the field: {main():.1%}; see finite_elements.png")
