"""Tell malignant tumours from benign ones in the Wisconsin data, on the tape and without `jit`."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import plugrad as pg
from plugrad import nn, optim


def main(steps=100):
    x, x_test, y, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
    x, x_test = (pg.tensor((rows - x.mean(0)) / x.std(0)) for rows in (x, x_test))
    y = pg.tensor(y[:, None], pg.float32)

    pg.random.seed(0)
    model = nn.Sequential(nn.Linear(30, 16), nn.ReLU(), nn.Linear(16, 1))
    criterion = nn.BCEWithLogitsLoss()
    optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        criterion(model(x), y).backward()
        optimizer.step()

    with pg.no_grad():
        return np.mean((model(x_test)[:, 0] > 0).numpy() == y_test)


if __name__ == "__main__":
    print(f"test accuracy: {main():.1%}")
