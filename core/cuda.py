"""PyTorch's questions about GPUs."""

import plugrad as pg

__all__ = ["device_count", "is_available"]


def device_count() -> int:
    """How many GPUs `x.gpu()` can reach: those of the default backend, or else cupy's."""
    for backend in (pg.get_backend(), "cupy"):
        if gpus := [name for name in pg.backend_info(backend).devices if name.startswith("gpu")]:
            return len(gpus)
    return 0


def is_available() -> bool:
    """Whether there is a GPU to move to."""
    return device_count() > 0
