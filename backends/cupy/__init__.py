"""The entry point of the cupy backend."""

from plugrad.extend import Backend, BackendOffer, hookimpl

PLUGRAD_CONTRACT = 1


def _load() -> Backend:
    from plugrad.backends.cupy.backend import CupyBackend

    return CupyBackend()


@hookimpl
def plugrad_backends() -> list[BackendOffer]:
    hint = 'It needs an NVIDIA GPU and, in a clone, pip install ".[cuda12]" or ".[cuda13]"'
    return [BackendOffer("cupy", _load, hint)]
