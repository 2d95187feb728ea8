"""The ways to run a PyTorch model, each behind the few names that the jobs use."""

import torch


def _as_it_is(x):
    return x


class Torch:
    optim, no_grad, tensor = torch.optim, torch.no_grad, staticmethod(torch.tensor)
    adopt = jit = compile = staticmethod(_as_it_is)


class OurBackend(Torch):
    def adopt(self, model):
        return torch.compile(model, backend="plugrad")


class Imported:
    jit = compile = staticmethod(_as_it_is)

    def __init__(self):
        import plugrad as pg
        from plugrad import nn, optim

        self.optim, self.no_grad, self.tensor, self.adopt = (
            optim,
            pg.no_grad,
            pg.tensor,
            nn.from_torch,
        )


class Jitted(Imported):
    def jit(self, function):
        import plugrad as pg

        return pg.jit(function)

    def compile(self, model):
        model.compile()


LIBRARIES = {
    "torch": Torch,
    "from_torch": Jitted,
    "from_torch-eager": Imported,
    "our-backend": OurBackend,
}
