"""Running the section of a program that prepares one weight."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from plugrad.backends.numpy.compiler import libraries
from plugrad.backends.numpy.compiler.blueprint import Section, is_verifying
from plugrad.backends.numpy.compiler.formulas import Template
from plugrad.backends.numpy.compiler.kernels.kernel import Kernel
from plugrad.backends.numpy.compiler.shared import CACHE_LINE


class Ahead:
    """A function from the weight to the section's results. Equal `recipe`s give equal results."""

    def __init__(self, section: Section, addresses: Mapping[Kernel, int]) -> None:
        self._words, address = Template(section.tables.image(addresses), None).at(())
        self._call, self._arena_size = libraries.Call(program=address), section.arena_size
        self._sizes = [buffer.nbytes for buffer in section.arrays[1:]]
        self._constants, self._poisons = section.constants, is_verifying()
        rows = {**section.tables.rows, "steps": [row[1:] for row in section.tables.rows["steps"]]}
        self.recipe: Hashable = (
            *((kernel.body, kernel.builtin) for kernel in section.tables.kernels),
            *map(tuple, rows.values()),
            *(constant.tobytes() for constant in self._constants),
            *self._sizes,
        )

    def __call__(self, weight: Any) -> list[np.ndarray]:
        results, arena = list(map(_aligned, self._sizes)), np.empty(self._arena_size, np.uint8)
        for array in (*results, arena) if self._poisons else ():
            array[:] = 0xFF
        arrays = np.require(weight, requirements=["C", "A", "E"]), *results, *self._constants, arena
        libraries.runtime().pg_call(ctypes.addressof(self._call), arrays)
        return results


def _aligned(size: int) -> np.ndarray:
    room = np.empty(size + CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % CACHE_LINE :][:size]
