"""plugrad on numpy, eager or with the whole step under `jit`."""

import importlib

import plugrad as pg
from benchmarks.pretrained import hub
from benchmarks.pretrained.step import Step
from benchmarks.pretrained.workloads import Builder
from plugrad import nn, optim


class Library(Builder):
    F = nn.functional
    source = staticmethod(importlib.import_module)

    def __init__(self, compiled):
        self.compile = pg.jit if compiled else lambda function: function

    def tensors(self, *arrays):
        return tuple(map(pg.tensor, arrays))

    def pretrained(self, architecture, name, dtype="float32"):
        dtype = getattr(pg, dtype)
        model = architecture(hub.config(name)).to(dtype)
        missing, _ = model.load_state_dict(pg.load(hub.weights(name), dtype=dtype), strict=False)
        assert not missing
        return model

    def optimizer(self, name, parameters, **settings):
        return getattr(optim, name)(parameters, **settings)

    def imported(self, module):
        return nn.from_torch(module)

    def quantized(self, model, bits):
        return nn.quantize(model, bits)

    def product(self, x, w):
        return Step(
            self.compile(lambda x, w: x @ w.T),
            [(x.to(pg.bfloat16), w.to(pg.bfloat16))],
            lambda result: (result,),
        )

    def inference(self, model, batches):
        @pg.no_grad()
        @pg.autocast("cpu", enabled=self.autocasts)
        def predict(*batch):
            return model(*batch).float()

        return Step(self.compile(predict), batches, pg.Tensor.numpy)

    def training(self, loss_of, optimizer, batches):
        loss_of = pg.autocast("cpu", enabled=self.autocasts)(loss_of)

        def step(*batch):
            optimizer.zero_grad()
            loss = loss_of(*batch)
            loss.backward()
            optimizer.step()
            return loss

        return Step(self.compile(step), batches, pg.Tensor.numpy)

    def derivatives(self, layer, inputs, weights):
        def forward_and_backward(weights, *inputs):
            result = layer(*inputs)
            leaves = [*inputs, *layer.parameters()]
            return result, *pg.autograd.grad(result, leaves, weights)

        return Step(self.compile(forward_and_backward), [(weights, *inputs)], tuple)
