"""The entry point of the jax backend."""

from plugrad.extend import Backend, BackendOffer, hookimpl

PLUGRAD_CONTRACT = 1


def _load() -> Backend:
    from plugrad.backends.jax.backend import JaxBackend

    return JaxBackend()


@hookimpl
def plugrad_backends() -> list[BackendOffer]:
    hint = "It needs JAX (pip install jax), and a device that JAX can use"
    return [BackendOffer("jax", _load, hint)]
