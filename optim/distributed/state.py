"""Checkpoints and random streams of a job with several ranks."""

from __future__ import annotations

import os
from typing import Any

import plugrad as pg
from plugrad.optim.distributed.collectives import barrier, broadcast
from plugrad.optim.distributed.world import rank

_KEY_STRIDE = 0x9E3779B97F4A7C15  # far apart, so that rank 1 of seed 0 is not rank 0 of seed 1


def save(state: Any, path: str | os.PathLike[str]) -> None:
    """`plugrad.save` on rank 0. Every rank calls this, and returns once the file is whole.

    Args:
        state: As for `plugrad.save`. That of the other ranks is ignored.
        path: The file to create or replace.

    >>> import tempfile
    >>> import plugrad as pg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pg.optim.distributed.save({"epoch": 3}, f"{folder}/run.safetensors")
    ...     pg.load(f"{folder}/run.safetensors")
    {'epoch': 3}
    """
    if rank() == 0:
        pg.save(state, path)
    barrier()


def split_generator(generator: pg.random.Generator | None = None) -> None:
    """Give each rank a random stream of its own, derived from rank 0's, which goes on as it was.

    `DataParallel` does this to the default generator. Do it again after seeding that, or
    restoring it from a checkpoint.

    Args:
        generator: The one to change, if not the default one.

    >>> import plugrad as pg
    >>> generator = pg.random.Generator(7)
    >>> pg.optim.distributed.split_generator(generator)
    >>> bool(generator.random() == pg.random.Generator(7).random())  # on rank 0 alone
    True
    """
    generator = generator or pg.random.default_generator()
    state = {name: broadcast(x) for name, x in generator.state_dict().items()}
    state["key"] = state["key"] ^ (rank() * _KEY_STRIDE % 2**63)
    generator.load_state_dict(state)
