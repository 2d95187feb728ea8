"""plugrad, written as a PyTorch user would write it."""

import os

import plugrad as pg
import plugrad.nn.functional as F
from benchmarks.libraries import LEARNING_RATE
from benchmarks.libraries.torch_style import TorchStyle
from plugrad import nn, optim


class Library(TorchStyle):
    def __init__(self, backend, compiled, cuda_graphs=False):
        super().__init__(pg, nn, F)
        if backend == "cupy":
            os.environ["PLUGRAD_CUDA_GRAPHS"] = str(int(cuda_graphs))
        pg.set_backend(backend)
        pg.random.seed(0)
        self.compiled = compiled

    def thirds(self, x):
        width = x.shape[-1] // 3
        return [x[..., i * width : (i + 1) * width] for i in range(3)]

    def second_derivative(self, f, x):
        slope = pg.grad(lambda x: f(x).sum())
        return pg.grad(lambda x: slope(x).sum())(x)

    def training_step(self, problem, wrap_optimizer=lambda optimizer: optimizer):
        """The step as a function of the batch, and the batch."""
        p, state, batch = self.place(problem)
        optimizer = wrap_optimizer(optim.Adam(list(p.values()), lr=LEARNING_RATE))

        def step(*batch):
            optimizer.zero_grad()
            loss = problem.loss(self, p, state, *batch)
            loss.backward()
            optimizer.step()
            return loss

        return pg.jit(step) if self.compiled else step, batch

    def make_step(self, problem):
        step, batch = self.training_step(problem)
        return lambda: step(*batch).item()
