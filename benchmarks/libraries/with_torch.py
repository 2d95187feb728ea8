"""PyTorch with its fused Adam, eager or with the forward and backward passes compiled."""

import functools

import torch

from benchmarks.libraries import LEARNING_RATE
from benchmarks.libraries.torch_style import TorchStyle


class Library(TorchStyle):
    def __init__(self, compiled, device="cpu"):
        super().__init__(torch, torch.nn, torch.nn.functional)
        torch.manual_seed(0)
        # The first optimizer imports much of the compiler. That belongs to the imports.
        torch.optim.Adam([torch.zeros(1)])
        torch.backends.cudnn.allow_tf32 = False  # everyone computes in float32
        self.compiled, self.device = compiled, device

    def thirds(self, x):
        return x.chunk(3, -1)

    def second_derivative(self, f, x):
        if self.compiled:  # torch.compile cannot differentiate a backward pass of the tape
            slope = torch.func.grad(lambda x: f(x).sum())
            return torch.func.grad(lambda x: slope(x).sum())(x)
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x, create_graph=True)[0]

    def make_step(self, problem):
        with torch.device(self.device):
            p, state, batch = self.place(problem)
        optimizer = torch.optim.Adam(p.values(), lr=LEARNING_RATE, fused=True)
        forward = functools.partial(problem.loss, self, p, state)
        if self.compiled:
            torch.compiler.reset()  # all workloads count as one function, which has 8 compilations
            forward = torch.compile(forward, dynamic=False)

        def step():
            optimizer.zero_grad()
            loss = forward(*batch)
            loss.backward()
            optimizer.step()
            return loss.item()

        return step
