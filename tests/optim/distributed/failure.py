"""Run by every rank: save, then have rank 1 fail while the others wait for it."""

import os
import signal
import sys

import plugrad as pg
from plugrad.optim import distributed as dist

how, path = sys.argv[1:]
if how == "early" and "1" in (os.getenv("PMI_RANK"), os.getenv("PMIX_RANK")):
    raise ZeroDivisionError("on purpose")
dist.save({"x": pg.arange(4)}, path)
if dist.rank() == 1:
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    raise SystemExit if how == "exit" else ZeroDivisionError("on purpose")
dist.all_reduce(1.0)
print("finished")
