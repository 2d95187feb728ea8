"""array-api-strict on pretend devices whose arrays, like a GPU's, do not mix with the host's."""

from typing import Any

import array_api_strict as xp
import numpy as np

from plugrad.backends.array_api import ArrayAPIBackend


class StrictBackend(ArrayAPIBackend):
    def __init__(self) -> None:
        super().__init__("strict", xp, {name: xp.Device(name) for name in ("device1", "device2")})

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.from_dlpack(array.to_device(xp.Device("CPU_DEVICE")))
