"""Threads that train at the same time do not disturb each other."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import plugrad as pg
from plugrad import nn, optim

pytestmark = pytest.mark.extended


def train(backend, seed, compiled, wait):
    with pg.use_backend(backend):
        pg.random.seed(seed)
        model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Dropout(0.2), nn.Linear(3, 1))
        opt = optim.Adam(model.parameters(), lr=0.05)

        def step():
            x = pg.random.normal(size=(4, 2), dtype=pg.float32)
            opt.zero_grad()
            loss = ((model(x) - x[:, :1]) ** 2).mean()
            loss.backward()
            opt.step()
            return loss.detach()

        step, losses = pg.jit(step) if compiled else step, []
        for _ in range(10):
            with pg.no_grad():  # some threads are in here while others are already recording
                wait()
            losses.append(step().item())
        return losses, [(param.backend, param.tolist()) for param in model.parameters()]


def test_eight_threads_match_serial_runs():
    pytest.importorskip("jax")
    jobs = [(("numpy", "jax")[i % 2], i, i in (0, 1, 2, 3)) for i in range(8)]
    barrier, interval = threading.Barrier(len(jobs), timeout=300), sys.getswitchinterval()

    def in_step_with_the_others(job):
        try:
            return train(*job, barrier.wait)
        except threading.BrokenBarrierError:
            return None  # the thread that failed reports why
        except Exception:
            barrier.abort()
            raise

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(jobs)) as pool:
            together = list(pool.map(in_step_with_the_others, jobs))
    finally:
        sys.setswitchinterval(interval)
    assert together == [train(*job, lambda: None) for job in jobs]
