"""Ten steps equal five, a checkpoint, and five more in a new process: this file, as a script."""

import subprocess
import sys

import numpy as np
import pytest

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn, optim
from plugrad.nn.data import DataLoader, TensorDataset


def train(steps, jit, start=None, seed=0):
    """The whole state after `steps` more steps."""
    pg.random.seed(seed)
    layers = nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.3)
    model = nn.Sequential(*layers, nn.Linear(8, 3))
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    schedule = optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
    rng = np.random.default_rng(0)
    data = TensorDataset(rng.standard_normal((24, 4), np.float32), rng.integers(3, size=24))
    loader = DataLoader(data, 6, shuffle=True, seed=seed)
    parts = [model, optimizer, schedule, loader, pg.random.default_generator()]
    if start is not None:
        for part, state in zip(parts, pg.load(start), strict=True):
            part.load_state_dict(state)

    def step(x, y):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()

    def batches():
        while True:
            yield from loader

    step, stream = pg.jit(step) if jit else step, batches()
    for _ in range(steps):
        step(*next(stream))
        schedule.step()
    return [part.state_dict() for part in parts]


def resumed(tmp_path, jit, backend):
    path = tmp_path / "run.safetensors"
    pg.save(train(5, jit), path)
    subprocess.run([sys.executable, __file__, path, backend, str(jit)], check=True, timeout=300)
    return pg.load(path)


def plain(state):
    return pg.tree_map(lambda x: (x.dtype, x.tolist()) if isinstance(x, pg.Tensor) else x, state)


@pytest.mark.parametrize("jit", [False, True], ids=["eager", "jit"])
@pytest.mark.on_jax("extended")
def test_resuming_is_exact(backend, jit, tmp_path):
    assert plain(resumed(tmp_path, jit, backend)) == plain(train(10, jit))


@pytest.mark.extended
def test_a_numpy_run_resumes_on_jax(tmp_path):
    pytest.importorskip("jax")
    with pg.use_backend("numpy"):
        ours, expected = resumed(tmp_path, True, "jax"), train(10, False)
    for name, x in expected[0].items():
        np.testing.assert_allclose(ours[0][name].numpy(), x.numpy(), rtol=1e-4, atol=1e-6)
    assert plain(ours[3:]) == plain(expected[3:])


if __name__ == "__main__":
    _, path, backend, jit = sys.argv
    pg.set_backend(backend)
    pg.save(train(5, jit == "True", start=path, seed=1), path)
