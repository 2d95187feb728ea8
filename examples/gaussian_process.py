"""Fit a Gaussian process to the diabetes data: plugrad gives the gradient, SciPy minimizes."""

import math

import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

import plugrad as pg


def covariance(theta, a, b):
    """A squared exponential. `theta` is the log of: signal variance, noise variance, lengths."""
    a, b = a / pg.exp(theta[2:]), b / pg.exp(theta[2:])
    squared_distances = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T
    return pg.exp(theta[0] - squared_distances / 2)


def factor(theta, x):
    return pg.linalg.cholesky(covariance(theta, x, x) + pg.exp(theta[1]) * pg.eye(len(x)))


def negative_log_likelihood(theta, x, y):
    lower = factor(theta, x)
    whitened = pg.linalg.solve_triangular(lower, y, lower=True)
    return whitened @ whitened / 2 + pg.log(pg.diag(lower)).sum() + len(y) * math.log(math.tau) / 2


def fit(x, y):
    value_and_grad = pg.jit(pg.value_and_grad(negative_log_likelihood))

    def objective(theta):
        value, gradient = value_and_grad(pg.tensor(theta), x, y)
        return value.item(), gradient.numpy()

    start = np.array([0, 0, *[1.0] * x.shape[1]])
    bounds = [(-5, 5)] * len(start)
    return pg.tensor(scipy.optimize.minimize(objective, start, jac=True, bounds=bounds).x)


def predict(theta, x, y, x_new):
    """The mean and the standard deviation of new observations."""
    lower = factor(theta, x)
    weights = pg.linalg.solve_triangular(lower, covariance(theta, x, x_new), lower=True)
    mean = pg.linalg.solve_triangular(lower, y, lower=True) @ weights
    return mean.numpy(), pg.sqrt(pg.exp(theta[:2]).sum() - (weights**2).sum(0)).numpy()


def main(examples=330, plot="gaussian_process.png"):
    data = load_diabetes(return_X_y=True)
    x, x_test, y, y_test = train_test_split(*data, train_size=examples, random_state=1)
    x, x_test = (pg.tensor((rows - x.mean(0)) / x.std(0)) for rows in (x, x_test))
    y, y_test = pg.tensor((y - y.mean()) / y.std()), (y_test - y.mean()) / y.std()
    mean, deviation = predict(fit(x, y), x, y, x_test)

    figure, axes = plt.subplots(layout="constrained")
    axes.errorbar(y_test, mean, 2 * deviation, fmt="o", markersize=3, ecolor="lightgray")
    axes.axline((0, 0), slope=1, color="black", linewidth=1)
    axes.set(xlabel="observed progression (standardized)", ylabel="predicted, ± 2 deviations")
    figure.savefig(plot)
    plt.close(figure)
    return r2_score(y_test, mean), np.mean(abs(y_test - mean) < 2 * deviation)


if __name__ == "__main__":
    score, covered = main()
    print(f"test R²: {score:.2f}; {covered:.0%} within two deviations; see gaussian_process.png")
