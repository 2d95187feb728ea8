"""The plugin for `.onnx` files."""

from plugrad.extend import FormatOffer, hookimpl

PLUGRAD_CONTRACT = 1


@hookimpl
def plugrad_formats() -> list[FormatOffer]:
    return []
