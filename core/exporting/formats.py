"""What `export` and a file format hand to each other."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from plugrad.engine.graph.ir import Equation, Graph


@dataclasses.dataclass(frozen=True)
class ExportedProgram:
    """A traced function with all that it needs to run elsewhere: what a format is given.

    Names are distinct and not empty. Otherwise they are any text that the user chose.

    Args:
        name: Of the function, or of the module's class.
        graph: Its inputs are `inputs`, `weights` and `state`, in that order. Its outputs are
            `outputs`, and then the new value of each of `state`.
        inputs: The name of each tensor, array and Python float among the arguments.
        outputs: The name of each result, and of the new value of each argument that is written to.
        weights: What the function only reads, such as the parameters of a trained model.
        state: What it writes, such as the parameters, optimizer and generator of a training step,
            as they are before the first call.
        batch_axes: For each input, the axis whose size is to be left free, or None.
        retrace: Gives the same function at another batch size.
    """

    name: str
    graph: Graph
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: dict[str, np.ndarray] = dataclasses.field(repr=False)
    state: dict[str, np.ndarray] = dataclasses.field(repr=False)
    batch_axes: tuple[int | None, ...]
    retrace: Callable[[int], ExportedProgram] = dataclasses.field(repr=False)


class ExportError(RuntimeError):
    """A function cannot be written in the chosen format."""

    @classmethod
    def for_ops(cls, suffix: str, refused: Iterable[tuple[Equation, str]]) -> ExportError:
        """The error that lists each of these ops, with the reason and the user's line."""
        entries = dict.fromkeys(_entry(equation, reason) for equation, reason in refused)
        return cls("\n".join([f"export: these ops cannot be written to {suffix}:", *entries]))


def _entry(equation: Equation, reason: str) -> str:
    lines = (var.line for var in (*equation.outputs, *equation.inputs) if var.line)
    line = next(lines, None)
    place = f"\n      {line}  {line.text}".rstrip() if line else ""
    return f"  {equation.op.name}: {reason}{place}"
