"""Train a classifier on scikit-learn's handwritten digits, and draw how it went."""

from __future__ import annotations

import argparse
import importlib.util
from pathlib import Path
from typing import NamedTuple

import numpy as np

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn, optim
from plugrad.nn.data import DataLoader, TensorDataset


class Digits(NamedTuple):
    """Flattened 8x8 images in [0, 1], and the digit that each shows."""

    images: np.ndarray
    labels: np.ndarray


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("--backend", metavar="NAME", help="numpy, jax, cupy or a plugin's")
    add("--no-jit", dest="jit", action="store_false", help="run op by op")
    add("--epochs", type=int, default=40, help="passes over the training images (40)")
    add("--seed", type=int, default=0, help="for the weights, dropout and batch order (0)")
    add("--output", type=Path, default=Path("plugrad-demo.png"), help="where the picture goes")


def run(args: argparse.Namespace) -> int:
    """Train, print the accuracy on held-out images and save the picture."""
    if not all(map(importlib.util.find_spec, ["matplotlib", "sklearn", "tqdm"])):
        raise SystemExit("the demo needs more libraries: pip install matplotlib scikit-learn tqdm")
    if args.epochs < 1 or args.seed < 0:
        raise SystemExit("--epochs must be at least 1, and --seed at least 0")
    if not args.output.parent.is_dir():
        raise SystemExit(f"--output: the folder {args.output.parent} does not exist")
    if args.backend:
        pg.set_backend(args.backend)

    training, held_out = split_digits()
    model, losses = train(training, args.epochs, args.seed, args.jit)
    with pg.no_grad():
        guesses = model.eval()(pg.tensor(held_out.images)).argmax(axis=1).numpy()
    draw(losses, held_out, guesses, args.output)
    print(f"picture: {args.output}")
    print(f"test accuracy: {np.mean(guesses == held_out.labels):.1%}")
    return 0


def split_digits() -> tuple[Digits, Digits]:
    """Four fifths of the 1,797 images to train on, and the rest to test on."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32)
    parts = train_test_split(np.arange(len(labels)), test_size=0.2, stratify=labels, random_state=0)
    training, held_out = (Digits(images[part], labels[part]) for part in parts)
    return training, held_out


def train(digits: Digits, epochs: int, seed: int, jit: bool) -> tuple[nn.Module, list[float]]:
    """The trained model, and the mean loss of each epoch."""
    from tqdm import trange

    pg.random.seed(seed)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Dropout(0.2), nn.Linear(256, 10))
    optimizer = optim.Adam(model.parameters(), lr=3e-3)
    loader = DataLoader(TensorDataset(*digits), 64, shuffle=True, drop_last=True, seed=seed)

    def eager_step(images: pg.Tensor, labels: pg.Tensor) -> pg.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels, label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        return loss

    step = pg.jit(eager_step) if jit else eager_step
    losses = []
    with trange(epochs, desc="training", unit="epoch") as progress:
        for _ in progress:
            losses.append(float(np.mean([step(*batch).item() for batch in loader])))
            progress.set_postfix(loss=f"{losses[-1]:.4f}", refresh=False)
    return model, losses


def draw(losses: list[float], digits: Digits, guesses: np.ndarray, path: Path) -> None:
    """The loss curve beside some held-out images, the mistaken ones last."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    grid = figure.add_gridspec(1, 2)
    left, right = (figure.add_subfigure(grid[column]) for column in range(2))
    left.suptitle("Training loss")
    left.add_subplot(xlabel="epoch").plot(range(1, len(losses) + 1), losses)

    right.suptitle("Predictions on held-out images (mistakes in red)")
    correct = guesses == digits.labels
    shown = [*np.flatnonzero(correct)[:18], *np.flatnonzero(~correct)[:6]]
    for place, i in enumerate(shown, 1):
        axes = right.add_subplot(4, 6, place, xticks=[], yticks=[])
        axes.imshow(digits.images[i].reshape(8, 8), cmap="gray_r")
        if correct[i]:
            axes.set_title(str(guesses[i]))
        else:
            axes.set_title(f"{guesses[i]}, not {digits.labels[i]}", color="tab:red")
    figure.savefig(path, dpi=110)
