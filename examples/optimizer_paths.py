"""Plot the paths that several optimizers take down Rosenbrock's valley."""

import sys

import numpy as np
from matplotlib.figure import Figure

import plugrad as pg
from plugrad.optim import Modular, modules as m

CHAINS = {
    "heavy ball": [m.HeavyBall(0.95), m.LR(3e-4)],
    "Adam": [m.Adam(), m.LR(0.3)],
    "cautious Adam": [m.Adam(), m.Cautious(), m.LR(0.1)],
    "Rprop": [m.Rprop()],
    "L-BFGS": [m.LBFGS(), m.StrongWolfe()],
    "Newton-CG": [m.NewtonCG(rtol=1e-6), m.Backtracking()],
}


def rosenbrock(x, y):
    return 100 * (y - x**2) ** 2 + (1 - x) ** 2


def path(chain, steps):
    point = pg.tensor([-1.2, 1.8], requires_grad=True)
    opt, points = Modular([point], *chain), [point.tolist()]
    for _ in range(steps):
        opt.minimize(lambda: rosenbrock(*point))
        points.append(point.tolist())
    return np.array(points)


def main(output="optimizer_paths.png", steps=300):
    figure = Figure(figsize=(8, 6), layout="tight")
    axes = figure.subplots()
    x, y = np.meshgrid(np.linspace(-2, 1.5, 300), np.linspace(-0.5, 2.5, 300))
    axes.contour(x, y, np.log1p(rosenbrock(x, y)), levels=15, colors="0.85", linewidths=0.8)

    losses = {}
    for name, chain in CHAINS.items():
        points = path(chain, steps)
        losses[name] = rosenbrock(*points[-1])
        axes.plot(*points.T, ".-", markersize=3, linewidth=1, label=f"{name}: {losses[name]:.1e}")
    axes.plot(1, 1, "k*", markersize=12)
    axes.legend(title=f"loss after {steps} steps")
    figure.savefig(output)
    print(f"wrote {output}")
    return losses


if __name__ == "__main__":
    main(*sys.argv[1:2])
