"""The digits classifier, trained by a C program that needs neither Python nor plugrad.

The whole step is exported, with Adam's moments and the generator behind dropout. digits_in_c.c runs
it, and what that saves is a checkpoint, from which the model here takes its weights.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import plugrad as pg
import plugrad.nn.functional as F
from digits_cnn import stage
from plugrad import nn, optim
from plugrad.nn.data import DataLoader, TensorDataset


def learner():
    pg.random.seed(0)
    features = stage(1, 16), stage(16, 32), nn.Flatten()
    model = nn.Sequential(*features, nn.Dropout(0.1), nn.Linear(32 * 2 * 2, 10))
    optimizer = optim.Adam(model.parameters(), lr=3e-3)

    def step(images, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    return model, step


def data(epochs):
    """The batches to train on, and the images and labels to test on."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    x, x_test, y, y_test = train_test_split(images, digits.target.astype(np.int64), random_state=0)
    loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True, drop_last=True)
    return [tuple(batch) for _ in range(epochs) for batch in loader], x_test, y_test


def build(step, batch, folder):
    pg.export(step, batch, folder / "digits.c", output_names=["loss"])
    sources = [Path(__file__).with_suffix(".c"), folder / "digits.c"]
    command = ["cc", "-O2", "-march=native", f"-I{folder}", *sources, "-lm", "-o", folder / "train"]
    subprocess.run(command, check=True)


def train(batches, folder):
    """The loss on each batch."""
    stream = b"".join(x.numpy().tobytes() for batch in batches for x in batch)
    printed = subprocess.check_output([folder / "train"], input=stream, cwd=folder)
    return [float(line) for line in printed.split()]


def accuracy(model, folder, images, labels):
    learned = pg.load(folder / "digits.state")["state"]
    model.load_state_dict({name: learned[f"model.{name}"] for name in model.state_dict()})
    with pg.no_grad():
        return np.mean(model.eval()(pg.tensor(images)).argmax(axis=1).numpy() == labels)


def main(epochs=15):
    batches, *test = data(epochs)
    model, step = learner()
    with tempfile.TemporaryDirectory() as name:
        build(step, batches[0], folder := Path(name))
        losses = train(batches, folder)
        print(f"loss: {losses[0]:.3f} at first, {losses[-1]:.3f} after {len(losses)} steps")
        print(f"test accuracy: {accuracy(model, folder, *test):.1%}")


if __name__ == "__main__":
    main()
