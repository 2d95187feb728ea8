"""The names that the header makes public, and the arrays that `run` takes."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from plugrad.backends.fusion.expressions import C_TYPES
from plugrad.engine.spec import Spec
from plugrad.exporting.c import spelling
from plugrad.exporting.formats import ExportedProgram


class Port(NamedTuple):
    """An input or an output: the user's `name` for it, and the `identifier` of its pointer."""

    name: str
    identifier: str
    spec: Spec
    is_output: bool

    @property
    def element(self) -> str:
        """A complex number is two real ones, and one of half precision is its bits."""
        dtype = np.finfo(self.spec.dtype).dtype if self.spec.kind == "c" else self.spec.dtype
        return C_TYPES[dtype]

    @property
    def length(self) -> int:
        return self.spec.size * (2 if self.spec.kind == "c" else 1)

    def parameter(self) -> str:
        return f"{'' if self.is_output else 'const '}{self.element} *{self.identifier}"

    def length_macro(self, prefix: str) -> str:
        remark = f"{spelling.string(self.name)}: {self.spec.dtype.name}{list(self.spec.shape)}"
        name = f"{prefix}_{self.identifier}_length".upper()
        return f"#define {name} {self.length}  // {remark}"


def prefix_of(path: Path) -> str:
    """What every public name starts with."""
    if re.search(r"""["'\\]|\?\?""", path.name) or not path.name.isprintable():
        raise ValueError(f"export: C cannot #include a header named after {path.name!r}")
    word = spelling.word(path.stem)
    return word if word[:1].isalpha() else f"model_{word}".rstrip("_")


def require_free_names(path: Path, used: set[str]) -> None:
    """The public names must not be among those that the source has `used` already."""
    for ending in ("state", "init", "run", "save", "load", "error"):
        if (name := f"{prefix_of(path)}_{ending}") in used:
            raise ValueError(f"export: the C code has a {name} of its own, so rename {path.name}")


def ports_of(program: ExportedProgram) -> list[Port]:
    ports: list[Port] = []
    taken: set[str] = set()
    for side, names, variables in [
        ("in", program.inputs, program.graph.inputs),
        ("out", program.outputs, program.graph.outputs),
    ]:
        for position, (name, var) in enumerate(zip(names, variables, strict=False)):
            identifier = f"{side}_{spelling.word(name) or position}"
            while identifier.upper() in taken:
                identifier += f"_{position}"
            taken.add(identifier.upper())
            ports.append(Port(name, identifier, var.spec, side == "out"))
    return ports
