"""A convolutional network on scikit-learn's handwritten digits."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn, optim
from plugrad.nn.data import DataLoader, TensorDataset


def stage(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def main(epochs=15):
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    x, x_test, y, y_test = train_test_split(images, digits.target, random_state=0)
    loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True, drop_last=True)

    pg.random.seed(0)
    model = nn.Sequential(stage(1, 16), stage(16, 32), nn.Flatten(), nn.Linear(32 * 2 * 2, 10))
    optimizer = optim.Adam(model.parameters(), lr=3e-3)

    @pg.jit
    def step(images, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    for _ in (progress := trange(epochs, unit="epoch")):
        progress.set_postfix(loss=np.mean([step(*batch).item() for batch in loader]))

    with pg.no_grad():
        guesses = model.eval()(pg.tensor(x_test)).argmax(axis=1)
    return np.mean(guesses.numpy() == y_test)


if __name__ == "__main__":
    print(f"test accuracy: {main():.1%}")
