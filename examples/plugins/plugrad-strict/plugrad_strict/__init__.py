"""The entry point. plugrad imports it at start-up, so it must not import the library."""

from plugrad.extend import Backend, BackendOffer, hookimpl

PLUGRAD_CONTRACT = 1


def load() -> Backend:
    from plugrad_strict.backend import StrictBackend

    return StrictBackend()


@hookimpl
def plugrad_backends() -> list[BackendOffer]:
    return [BackendOffer("strict", load, "Install array-api-strict")]
