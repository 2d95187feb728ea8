"""The entry point of the numpy backend."""

from plugrad.extend import Backend, BackendOffer, hookimpl

PLUGRAD_CONTRACT = 1


def _load() -> Backend:
    from plugrad.backends.numpy.backend import NumpyBackend

    return NumpyBackend()


@hookimpl
def plugrad_backends() -> list[BackendOffer]:
    return [BackendOffer("numpy", _load)]
