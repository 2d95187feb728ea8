"""PyTorch models on plugrad: `python -m benchmarks.torch_backend`.

It times a training step under `torch.compile`, with PyTorch's default backend and with ours, and
GPT-2 from transformers, imported, beside the one written by hand in `examples/`.
"""

import argparse
import copy
import time

import numpy as np
import torch
from torch import nn

import plugrad as pg
from examples.gpt_model import GPT

# A model, and the shape of its input.
STEPS = {
    "small MLP": lambda: (nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1)), (32, 16)),
    "CNN": lambda: (
        nn.Sequential(
            *(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 13 * 13, 10)),
        ),
        (32, 3, 32, 32),
    ),
    "transformer layer": lambda: (
        nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True),
        (16, 64, 128),
    ),
}
CONTENDERS = {
    "eager": lambda model: model,
    "inductor": torch.compile,
    "plugrad": lambda model: torch.compile(model, backend="plugrad"),
}
DISTILGPT2 = {"vocabulary": 50257, "context": 1024, "width": 768, "heads": 12, "layers": 6}


def race(functions, seconds):
    """The first call's time and the median later one, by name. Their results must agree."""
    first, results, times = {}, [], {name: [] for name in functions}
    for name, function in functions.items():
        start = time.perf_counter()
        results.append(function())
        first[name] = time.perf_counter() - start
    expected, *others = (np.asarray(result) for result in results)
    for result in others:
        np.testing.assert_allclose(result, expected, atol=1e-2 * np.abs(expected).max())
    for _ in range(3):  # in turns, each long enough for the last one's threads to fall asleep
        for name, function in functions.items():
            end, stop = 0, time.perf_counter() + seconds / 3
            while end < stop:
                start = time.perf_counter()
                function()
                end = time.perf_counter()
                times[name].append(end - start)
    return {name: (first[name], float(np.median(times[name]))) for name in functions}


def training_steps(name, contenders):
    """Forward and backward, without an optimizer. Each returns the first parameter's gradient."""
    torch.manual_seed(0)
    torch.compiler.reset()
    original, shape = STEPS[name]()
    x = torch.randn(shape)
    target = torch.randn_like(copy.deepcopy(original)(x))

    def step_of(contender):
        model = copy.deepcopy(original)
        run, parameters = CONTENDERS[contender](model), list(model.parameters())
        return lambda: torch.autograd.grad(nn.functional.mse_loss(run(x), target), parameters)[0]

    return {contender: step_of(contender) for contender in contenders}


def gpt2_passes(sizes, length):
    """The forward pass under `jit`, on the same random weights."""
    from transformers import GPT2Config, GPT2LMHeadModel

    keys = ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer")
    config = GPT2Config(**dict(zip(keys, sizes.values(), strict=True)), use_cache=False)
    tokens = np.random.default_rng(0).integers(sizes["vocabulary"], size=(1, length))
    imported = pg.nn.from_torch(GPT2LMHeadModel(config).eval(), tokens)
    by_hand = GPT(**sizes).eval()
    weights = imported.transformer.state_dict().items()
    by_hand.load_state_dict({k: x.T if ".c_" in k and x.ndim == 2 else x for k, x in weights})
    passes = {"by hand": pg.jit(by_hand), "imported": pg.jit(lambda x: imported(x).logits)}
    return {name: pg.no_grad(lambda run=run: run(tokens)) for name, run in passes.items()}


def report(title, timings):
    for name, (first, later) in timings.items():
        print(f"| {title} | {name} | {later * 1e3:.3f} | {first:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--models", nargs="+", choices=[*STEPS, "GPT-2"])
    parser.add_argument("-c", "--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each row")
    options = parser.parse_args()
    print("| Model | Run by | A call, ms | The first call, s |\n|---|---|---|---|")
    for name in options.models or [*STEPS, "GPT-2"]:
        if name == "GPT-2":
            report("distilgpt2, 64 tokens", race(gpt2_passes(DISTILGPT2, 64), options.seconds))
        else:
            report(name, race(training_steps(name, options.contenders), options.seconds))


if __name__ == "__main__":
    main()
