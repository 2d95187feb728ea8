"""The entry point. plugrad imports it at start-up, so it must not import PyTorch."""

from plugrad.extend import Backend, BackendOffer, hookimpl

PLUGRAD_CONTRACT = 1


def load() -> Backend:
    from plugrad_torch.backend import TorchBackend

    return TorchBackend()


@hookimpl
def plugrad_backends() -> list[BackendOffer]:
    return [BackendOffer("torch", load, "Install torch and array-api-compat")]
