"""Predict the progress of diabetes from ten measurements, with transforms and no modules."""

from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

import plugrad as pg


def predict(parameters, x):
    return pg.tanh(x @ parameters["hidden"]) @ parameters["output"] + parameters["bias"]


def loss(parameters, x, y):
    penalty = (parameters["hidden"] ** 2).sum() + (parameters["output"] ** 2).sum()
    return ((predict(parameters, x) - y) ** 2).mean() + 0.02 * penalty


@pg.jit
def descend(parameters, x, y):
    gradients = pg.grad(loss)(parameters, x, y)
    return pg.tree_map(lambda value, slope: value - 0.05 * slope, parameters, gradients)


def main(steps=500):
    x, x_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
    x, x_test = (pg.tensor((rows - x.mean(0)) / x.std(0)) for rows in (x, x_test))
    y, y_test = pg.tensor((y - y.mean()) / y.std()), (y_test - y.mean()) / y.std()

    pg.random.seed(0)
    shapes = {"hidden": (10, 16), "output": (16,), "bias": ()}
    parameters = {name: pg.random.normal(scale=0.1, size=shape) for name, shape in shapes.items()}
    for _ in range(steps):
        parameters = descend(parameters, x, y)
    return r2_score(y_test, predict(parameters, x_test).numpy())


if __name__ == "__main__":
    print(f"test R²: {main():.2f}")
