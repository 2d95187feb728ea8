"""The entry point of the cupy backend."""

from plugrad.extend import Backend, BackendOffer, hookimpl

PLUGRAD_CONTRACT = 1


def _load() -> Backend:
    from plugrad.backends.cupy.backend import CupyBackend

    return CupyBackend()


@hookimpl
def plugrad_backends() -> list[BackendOffer]:
    hint = "It needs an NVIDIA GPU and plugrad's `cuda12` or `cuda13` extra"
    return [BackendOffer("cupy", _load, hint)]
