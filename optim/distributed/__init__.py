"""Data-parallel training over MPI. Started without `mpiexec`, a script runs as the only rank."""

from plugrad.optim.distributed.collectives import all_gather, all_reduce, barrier, broadcast
from plugrad.optim.distributed.data_parallel import DataParallel
from plugrad.optim.distributed.state import save, split_generator
from plugrad.optim.distributed.world import rank, world_size

__all__ = [
    "DataParallel",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "rank",
    "save",
    "split_generator",
    "world_size",
]
