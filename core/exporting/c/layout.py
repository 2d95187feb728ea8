"""Where each array lies: with the caller, in the state, in the source, or in a file.

Files are checkpoints, as `pg.save` writes them. The header of one is the same for every state of a
model, so the C code need not parse it: it compares the header, and copies what follows.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

import plugrad as pg
from plugrad.backends.numpy.compiler.memory import spaced
from plugrad.exporting.c import spelling
from plugrad.exporting.c.planning import Planned
from plugrad.exporting.formats import ExportedProgram

_MAX_IN_SOURCE = 2**20  # bytes: compilers are slow to read more
Groups = Mapping[str, Mapping[str, np.ndarray]]


class Place(NamedTuple):
    """A `Place` of `c/state.c`. Runs take turns to read at one offset and write at the other."""

    home: str
    even: int
    odd: int
    size: int

    def other_side(self) -> Place:
        return self._replace(even=self.odd, odd=self.even)


class File(NamedTuple):
    header: Place
    tensors: list[Place]


class Layout:
    """The arrays of a program, given places.

    What it only reads stays in the `image`, which is part of the source, or else is loaded into
    the state from the data file.
    """

    def __init__(self, program: ExportedProgram, planned: Planned, data_file: bool | None) -> None:
        constants = {str(number): x for number, x in enumerate(planned.blueprint.constants)}
        self._groups = {"state": program.state, "weights": program.weights, "constants": constants}
        nonzero = {name: x for name, x in program.state.items() if not _is_zero(x)}
        if data_file is None:
            to_embed = [*nonzero.values(), *program.weights.values(), *constants.values()]
            data_file = sum(x.nbytes for x in to_embed) > _MAX_IN_SOURCE
        self.has_data_file = data_file
        self.fingerprint = _fingerprint(program, planned)
        self.image = spelling.Image()
        self._end = 0

        self._places = {
            f"state.{name}": self._in_state(x.nbytes, is_double=name not in planned.in_place)
            for name, x in program.state.items()
        }
        for group in ("weights", "constants"):
            for name, x in self._groups[group].items():
                place = self._in_state(x.nbytes) if data_file else self._in_image(x.tobytes())
                self._places[f"{group}.{name}"] = place
        self.kept_size = self._end
        arena = self._in_state(planned.blueprint.arena_size)
        self.size = self._end

        self.first_values = [
            (self._places[f"state.{name}"], self._in_image(x.tobytes()))
            for name, x in nonzero.items()
            if not data_file
        ]
        ports = enumerate([*program.inputs, *program.outputs])
        by_name = {name: Place("CALLER", number, number, 0) for number, name in ports}
        for group in ("state", "weights"):
            by_name |= {name: self._places[f"{group}.{name}"] for name in self._groups[group]}
        self.slots = [
            *(by_name[name] for name in planned.inputs),
            *(by_name[name].other_side() for name in planned.outputs),
            *(self._places[f"constants.{name}"] for name in constants),
            arena,
        ]

    def _in_state(self, size: int, is_double: bool = False) -> Place:
        room = spaced(size)
        start, self._end = self._end, self._end + room * (1 + is_double)
        return Place("STATE", start, start + room * is_double, size)

    def _in_image(self, data: bytes) -> Place:
        offset = self.image.add(data)
        return Place("IMAGE", offset, offset, len(data))

    def write_state(self, path: Path) -> File:
        """The file that `save` would write before the first run."""
        return self._write({"state": self._groups["state"]}, path)

    def write_data(self, path: Path) -> File:
        return self._write(self._groups, path)

    def _write(self, groups: Groups, path: Path) -> File:
        pg.save({"model": self.fingerprint, **groups}, path)
        with path.open("rb") as file:
            length = file.read(8)
            text = file.read(int.from_bytes(length, "little"))
        entries = json.loads(text)
        del entries["__metadata__"]
        in_order = sorted(entries, key=lambda key: entries[key]["data_offsets"])
        return File(self._in_image(length + text), [self._places[key] for key in in_order])


def _is_zero(array: np.ndarray) -> bool:
    return not _bytes_of(array).any()  # -0.0 is not


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _fingerprint(program: ExportedProgram, planned: Planned) -> str:
    """Of all that a run does to a state, whatever that holds and however many threads there are."""
    operands = [*(v for e in planned.graph.walk() for v in e.inputs), *planned.graph.outputs]
    digest = hashlib.blake2b(str(planned.graph).encode(), digest_size=8)
    for array in (
        *program.weights.values(),
        *(var.to_numpy() for var in operands if var.constant is not None),
    ):
        digest.update(_bytes_of(array).data)
    for table in sorted({x.tobytes() for x in planned.blueprint.constants if x.size > 1}):
        digest.update(table)  # such as the pattern of a sparse matrix, which is no operand
    return digest.hexdigest()
