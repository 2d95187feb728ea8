"""Solve a damped oscillator, u'' + 2δu' + ω²u = 0, with a network that sees only the equation."""

import math

import matplotlib.pyplot as plt

import plugrad as pg
from plugrad import nn, optim

DAMPING, FREQUENCY = 1.0, 8.0


def exact(t):
    """The solution with u(0) = 1 and u'(0) = 0."""
    rate = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return pg.exp(-DAMPING * t) * (pg.cos(rate * t) + DAMPING / rate * pg.sin(rate * t))


def derivative(f):
    """Each output depends on its own time only, so the gradient of the sum holds every slope."""
    return pg.grad(lambda t: f(t).sum())


def main(steps=5000, width=32, plot="physics_informed.png"):
    pg.random.seed(0)
    network = nn.Sequential(
        nn.Linear(1, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)
    )
    optimizer = optim.Adam(network.parameters(), lr=1e-2)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    def u(t):  # meets both initial conditions, whatever the weights
        return 1 + pg.tanh(4 * t) ** 2 * network(4 * t - 2)

    @pg.jit
    def step(t):
        velocity, acceleration = derivative(u)(t), derivative(derivative(u))(t)
        residual = (acceleration + 2 * DAMPING * velocity) / FREQUENCY**2 + u(t)
        optimizer.zero_grad()
        (residual**2).mean().backward()
        optimizer.step()

    times = pg.linspace(0, 1, 48, dtype=pg.float32)[:, None]
    for _ in range(steps):
        step(times)
        schedule.step()

    t = pg.linspace(0, 1, 200)[:, None]
    learned, truth = u(t).detach().numpy(), exact(t).numpy()
    figure, axes = plt.subplots(layout="constrained")
    axes.plot(t.numpy(), truth, color="lightgray", linewidth=6, label="exact")
    axes.plot(t.numpy(), learned, label="network")
    axes.set(xlabel="t", ylabel="u")
    axes.legend()
    figure.savefig(plot)
    plt.close(figure)
    return abs(learned - truth).max()


if __name__ == "__main__":
    print(f"largest error: {main():.1e}; see physics_informed.png")
