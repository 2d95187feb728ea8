"""Run by every rank, or alone: train, resuming from a checkpoint and saving one every 3 steps."""

import os
import signal
import socket
import sys
from pathlib import Path

import numpy as np

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn, optim
from plugrad.nn.data import DataLoader, TensorDataset
from plugrad.optim import distributed as dist

checkpoint, fatal_step = Path(sys.argv[1]), int(sys.argv[2])
rank, ranks = dist.rank(), dist.world_size()
pg.random.seed(rank)
layers = [nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 256)]
model = nn.Sequential(*layers).to(pg.float64)
opt = dist.DataParallel(optim.Adam(model.parameters()))
x = np.random.default_rng(0).normal(size=(80, 256))
data = TensorDataset(x, x.argmax(1))
loader = DataLoader(data, 8, shuffle=True, seed=0, rank=rank, world_size=ranks)
parts = {"model": model, "opt": opt, "data": loader}

done = 0
if checkpoint.exists():
    saved = pg.load(checkpoint)
    done = saved.pop("done")
    for name, state in saved.items():
        parts[name].load_state_dict(state)


@pg.jit
def step(x, y):
    opt.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    opt.step()
    return loss


def report(line):
    os.write(sys.stdout.fileno(), f"{line}\n".encode())  # whole, beside the other rank's


report(f"rank {rank} of {ranks} on {socket.gethostname()}")
traced = step.graph(pg.zeros((2, 256), pg.float64), pg.zeros(2, pg.int64))
report(f"{sum(equation.op.starts_early for equation in traced.equations)} early starts")
for number, batch in enumerate(loader, done + 1):
    if number == fatal_step and rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    loss = dist.all_reduce(step(*batch).detach(), "mean").item()
    if rank == 0:
        report(f"step {number}: {loss!r}")
    if number % 3 == 0:
        state = {name: part.state_dict() for name, part in parts.items()}
        dist.save({**state, "done": number}, checkpoint)
