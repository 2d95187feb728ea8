"""The entry point of the jax backend."""

from plugrad.extend import Backend, BackendOffer, hookimpl

PLUGRAD_CONTRACT = 1


def _load() -> Backend:
    from plugrad.backends.jax.backend import JaxBackend

    return JaxBackend()


@hookimpl
def plugrad_backends() -> list[BackendOffer]:
    return [BackendOffer("jax", _load, "Install plugrad's `jax` extra")]
