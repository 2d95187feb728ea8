"""The entry point. plugrad imports it at start-up, so it must not import MLX."""

from plugrad.extend import Backend, BackendOffer, hookimpl

PLUGRAD_CONTRACT = 1


def load() -> Backend:
    from plugrad_mlx.backend import MLXBackend

    return MLXBackend()


@hookimpl
def plugrad_backends() -> list[BackendOffer]:
    return [BackendOffer("mlx", load, "Install mlx, or mlx[cpu] on Linux")]
