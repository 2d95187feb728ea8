"""PyTorch as an array library. Its own autograd is never used."""

from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch

import plugrad as pg
from plugrad.backends.array_api import ArrayAPIBackend


def scatter_add(indices: torch.Tensor, updates: torch.Tensor, size: int) -> torch.Tensor:
    if updates.dtype == torch.float32 and len(indices) > 2048:  # or a long sum would drift
        return scatter_add(indices, updates.double(), size).float()
    return updates.new_zeros((size, *updates.shape[1:])).index_add_(0, indices, updates)


def log_softmax(x: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
    return torch.log_softmax(x, axes[0])


class TorchBackend(ArrayAPIBackend):
    """The Array API adapter, with half precision, GPUs and a few of PyTorch's own kernels."""

    def __init__(self) -> None:
        gpus = {f"gpu:{i}": torch.device("cuda", i) for i in range(torch.cuda.device_count())}
        super().__init__("torch", xp, {"cpu": torch.device("cpu"), **gpus})
        self.version = torch.__version__
        self.dtypes |= {pg.float16: torch.float16, pg.bfloat16: torch.bfloat16}
        for dtype in (pg.uint16, pg.uint32, pg.uint64):  # PyTorch stores these, but cannot add them
            self.dtypes.pop(dtype, None)
        self.kernels |= {
            "complex": torch.complex,
            "sigmoid": torch.sigmoid,
            "scatter_add": scatter_add,
            "log_softmax": log_softmax,
        }

    def kernel_for(self, plan: pg.extend.Plan) -> Any:
        if plan.op.name == "log_softmax" and len(plan.params["axes"]) != 1:
            return None  # the core decomposes it
        return super().kernel_for(plan)

    # NumPy and PyTorch do not know each other's bfloat16, so it crosses as raw bits.

    def from_numpy(self, array: np.ndarray, device: str) -> torch.Tensor:
        bits = array.view(np.int16) if array.dtype == pg.bfloat16 else array
        return torch.from_numpy(bits).view(self.dtypes[array.dtype]).to(self.placements[device])

    def to_numpy(self, array: torch.Tensor) -> np.ndarray:
        if array.dtype == torch.bfloat16:
            return array.view(torch.int16).numpy(force=True).view(pg.bfloat16)
        return array.numpy(force=True)
