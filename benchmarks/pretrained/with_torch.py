"""PyTorch with its fused optimizers, eager or compiled. For inference its weights are frozen.

Under autocast, images and filters have their channels last, which is its quickest form.
"""

import functools
import importlib.util
import re
import sys
import types
from pathlib import Path

import safetensors
import torch

from benchmarks.pretrained import hub
from benchmarks.pretrained.step import Step
from benchmarks.pretrained.workloads import Builder


@functools.cache
def ported(name):
    """The module `name`, with `torch` for `plugrad` in its imports."""
    path = Path(importlib.util.find_spec(name).origin)
    source = re.sub(r"(?m)^(import|from) plugrad\b", r"\1 torch", path.read_text())
    module = sys.modules[f"{name}_in_torch"] = types.ModuleType(f"{name}_in_torch")
    exec(compile(source, path, "exec"), vars(module))
    return module


def _read(result):
    return result.detach().numpy()


class Library(Builder):
    F = torch.nn.functional
    source = staticmethod(ported)

    def __init__(self, compiled):
        self.compiled = compiled

    def tensors(self, *arrays):
        tensors = tuple(map(torch.tensor, arrays))
        if not self.autocasts:
            return tensors
        return tuple(x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in tensors)

    def pretrained(self, architecture, name, dtype="float32"):
        """The leanest way: fresh, untouched tensors are filled from the file one at a time."""
        torch.set_default_dtype(getattr(torch, dtype))
        model = architecture(hub.config(name)).to_empty(device="cpu")
        torch.set_default_dtype(torch.float32)
        with safetensors.safe_open(hub.weights(name), "pt", backend="pread") as file:
            for key, tensor in model.state_dict().items():
                tensor.copy_(file.get_tensor(key))
        return model.to(memory_format=torch.channels_last) if self.autocasts else model

    def imported(self, module):
        return module

    def product(self, x, w):
        return Step(lambda x, w: x @ w.T, [(x.bfloat16(), w.bfloat16())], lambda result: (result,))

    def optimizer(self, name, parameters, **settings):
        return getattr(torch.optim, name)(parameters, fused=True, **settings)

    def inference(self, model, batches):
        if self.compiled:
            importlib.import_module("torch._inductor.config").freezing = True
            model = torch.compile(model, dynamic=False)

        @torch.inference_mode()
        @torch.autocast("cpu", enabled=self.autocasts)
        def predict(*batch):
            return model(*batch).float()

        return Step(predict, batches, _read)

    def training(self, loss_of, optimizer, batches):
        if self.compiled:
            loss_of = torch.compile(loss_of, dynamic=False)
        loss_of = torch.autocast("cpu", enabled=self.autocasts)(loss_of)

        def step(*batch):
            optimizer.zero_grad()
            loss = loss_of(*batch)
            loss.backward()
            optimizer.step()
            return loss

        return Step(step, batches, _read)

    def derivatives(self, layer, inputs, weights):
        if self.compiled:
            layer = torch.compile(layer, dynamic=False)

        def forward_and_backward(weights, *inputs):
            result = layer(*inputs)
            leaves = [*inputs, *layer.parameters()]
            return result, *torch.autograd.grad(result, leaves, weights)

        return Step(forward_and_backward, [(weights, *inputs)], tuple)
