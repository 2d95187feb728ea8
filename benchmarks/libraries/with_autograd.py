"""HIPS autograd, with Adam in place in NumPy."""

import itertools

import autograd
import autograd.numpy as anp
import numpy as np

from benchmarks.libraries import LEARNING_RATE


class Library:
    xp = anp

    def linear(self, x, weight, bias):
        return anp.dot(x, weight) + bias

    def relu(self, x):
        return x * (x > 0)  # the gradient of `maximum` is slower, and widens to float64

    def mse_loss(self, x, y):
        return ((x - y) ** 2).mean()

    def cross_entropy(self, logits, labels):
        shifted = logits - autograd.tracer.getval(logits).max(1, keepdims=True)
        picked = shifted[np.arange(len(labels)), labels]
        return (anp.log(anp.exp(shifted).sum(1)) - picked).mean()

    def second_derivative(self, f, x):
        return autograd.elementwise_grad(autograd.elementwise_grad(f))(x)

    def make_step(self, problem):
        p = {name: x.T.copy() for name, x in problem.parameters.items()}
        moments = {name: (np.zeros_like(x), np.zeros_like(x)) for name, x in p.items()}
        differentiate = autograd.value_and_grad(lambda p: problem.loss(self, p, {}, *problem.batch))
        counter = itertools.count(1)

        def step():
            loss, gradients = differentiate(p)
            t = next(counter)
            for name, (mean, square) in moments.items():
                gradient = gradients[name].astype(np.float32, copy=False)
                mean += 0.1 * (gradient - mean)
                square += 0.001 * (gradient * gradient - square)
                scale = np.sqrt(square / (1 - 0.999**t)) + 1e-8
                p[name] -= LEARNING_RATE / (1 - 0.9**t) * mean / scale
            return float(loss)

        return step
