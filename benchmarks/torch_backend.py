"""PyTorch models on plugrad.

It times a training step under `torch.compile`, with PyTorch's default backend and with ours, and
GPT-2 from transformers, imported, beside the one written by hand in `examples/`.
"""

import functools

import numpy as np

from benchmarks.contest import race

# From `torch.nn` to a model, and the shape of its input.
STEPS = {
    "small_mlp": lambda nn: (
        nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1)),
        (32, 16),
    ),
    "small_cnn": lambda nn: (
        nn.Sequential(
            *(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 13 * 13, 10)),
        ),
        (32, 3, 32, 32),
    ),
    "transformer_layer": lambda nn: (
        nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True),
        (16, 64, 128),
    ),
}
WORKLOADS = [*STEPS, "distilgpt2"]
BACKENDS = {"torch": None, "torch.compile": "inductor", "our-backend": "plugrad"}
DISTILGPT2 = {"vocabulary": 50257, "context": 1024, "width": 768, "heads": 12, "layers": 6}


def training_step(name, contender):
    """Forward and backward, without an optimizer. It returns the first parameter's gradient."""
    import torch

    torch.manual_seed(0)
    model, shape = STEPS[name](torch.nn)
    x, parameters = torch.randn(shape), list(model.parameters())
    target = torch.randn_like(model(x))
    run = torch.compile(model, backend=BACKENDS[contender]) if BACKENDS[contender] else model

    def step():
        return torch.autograd.grad(torch.nn.functional.mse_loss(run(x), target), parameters)[0]

    return step, {}


def gpt2_pass(sizes, length, contender):
    """The forward pass under `jit`, on the same random weights."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    import plugrad as pg
    from examples.gpt_model import GPT

    torch.manual_seed(0)
    keys = ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer")
    config = GPT2Config(**dict(zip(keys, sizes.values(), strict=True)), use_cache=False)
    tokens = np.random.default_rng(0).integers(sizes["vocabulary"], size=(1, length))
    imported = pg.nn.from_torch(GPT2LMHeadModel(config).eval(), tokens)
    if contender == "from_torch":
        run = pg.jit(lambda x: imported(x).logits)
    else:
        by_hand = GPT(**sizes).eval()
        weights = imported.transformer.state_dict().items()
        by_hand.load_state_dict({k: x.T if ".c_" in k and x.ndim == 2 else x for k, x in weights})
        run = pg.jit(by_hand)
    return pg.no_grad(lambda: run(tokens)), {}


def _agree(ours, standard):
    return np.allclose(ours, standard, rtol=1e-7, atol=1e-2 * np.abs(standard).max())


def torch_backend(options):
    """Milliseconds for a forward and a backward pass in PyTorch, and seconds for the first in a new
    process with empty caches. our-backend is torch.compile with plugrad's. distilgpt2 is a jitted
    forward pass over 64 tokens, written by hand for numpy-jit."""
    for name in options.workloads:
        if name in STEPS:
            make, entered = functools.partial(training_step, name), BACKENDS
        else:
            make, entered = (
                functools.partial(gpt2_pass, DISTILGPT2, 64),
                ["numpy-jit", "from_torch"],
            )
        contenders = [x for x in entered if x in options.contenders]
        yield name, race(make, contenders, options, _agree, time_first=True)
