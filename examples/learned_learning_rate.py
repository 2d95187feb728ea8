"""Learn a learning rate, by differentiating the validation loss through a whole training run."""

import math

import plugrad as pg
from plugrad import optim
from plugrad.optim import modules as m


def loss(weights, x, y):
    return ((x @ weights - y) ** 2).mean()


def train(lr, x, y, steps=20):
    """A chain is a pure `init` and `update`, so this is a differentiable function of `lr`."""
    chain = m.Chain(m.HeavyBall(0.5), m.LR(lr))

    def step(carry, _):
        weights, state = carry
        update, state = chain.update(pg.grad(loss)(weights, x, y), state, weights)
        return (weights - update, state), None

    weights = pg.zeros(x.shape[1])
    (weights, _), _ = pg.scan(step, (weights, chain.init(weights)), length=steps)
    return weights


def main(rounds=60):
    pg.random.seed(0)
    x = pg.random.normal(size=(200, 10)) * pg.linspace(0.3, 2.0, 10)
    y = x @ pg.random.normal(size=10) + pg.random.normal(scale=0.1, size=200)

    log_lr = pg.tensor(math.log(1e-3), requires_grad=True)
    opt = optim.Adam([log_lr], lr=0.1, betas=(0.5, 0.9))

    def log_validation_loss():  # the logarithm keeps the slope from fading as the loss falls
        weights = train(pg.exp(log_lr), x[:100], y[:100])
        return pg.log(loss(weights, x[100:], y[100:]))

    tune = pg.jit(lambda: opt.minimize(log_validation_loss))

    losses = []
    for done in range(rounds):
        lr = math.exp(log_lr.item())
        losses.append(math.exp(tune().item()))
        if done % 10 == 0 or done == rounds - 1:
            print(f"learning rate {lr:.4f}: validation loss {losses[-1]:.4f}")
    return losses


if __name__ == "__main__":
    main()
