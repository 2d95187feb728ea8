"""An ONNX graph as plain objects, whose values have no names yet."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from plugrad.engine.dtypes import DType, real_of
from plugrad.engine.graph.ir import Equation
from plugrad.engine.spec import Spec


@dataclasses.dataclass(eq=False)
class Wire:
    """A value. A constant has its `array`, and a weight its `name` too.

    It has a `shape` if it stands for a variable of the program. A free size is a name or None.
    """

    dtype: DType
    array: np.ndarray | None = None
    name: str | None = None
    shape: tuple[int | str | None, ...] | None = None


def constant(value: Any, dtype: DType | None = None, name: str | None = None) -> Wire:
    array = np.asarray(value, dtype)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    return Wire(array.dtype, array, name)


def stored(spec: Spec) -> Spec:
    """How ONNX holds an array: a complex one is real, with a last axis of 2."""
    return spec.like((*spec.shape, 2), real_of(spec.dtype)) if spec.kind == "c" else spec


@dataclasses.dataclass(eq=False)
class Node:
    """One ONNX operator.

    Args:
        source: What it was made for, with the user's line.
        carries: For a loop, how many of its first results its steps need too.
        failure: For a node that is there to fail on bad data, the message.
        refusal: For a placeholder, why `source` has no ONNX form.
        is_kept: Whether it stays even if its results are unused.
    """

    op: str
    inputs: list[Wire]
    outputs: list[Wire]
    attributes: dict[str, Any]
    source: Equation | None
    carries: int = 0
    failure: str | None = None
    refusal: str | None = None
    is_kept: bool = False

    @property
    def bodies(self) -> list[Body]:
        return [value for value in self.attributes.values() if isinstance(value, Body)]

    @property
    def has_effect(self) -> bool:
        return self.is_kept or any(node.has_effect for body in self.bodies for node in body.nodes)

    def keep_results(self, live: set[Wire]) -> None:
        """Spare a loop or a branch its unused results, such as those saved for a derivative."""
        kept = [i for i, wire in enumerate(self.outputs) if i < self.carries or wire in live] or [0]
        for body in self.bodies:
            flags = len(body.outputs) - len(self.outputs)  # a Loop's body begins with one
            body.outputs[flags:] = [body.outputs[flags + i] for i in kept]
        self.outputs = [self.outputs[i] for i in kept]


@dataclasses.dataclass(eq=False)
class Body:
    """The model's graph, or that of a loop or a branch, which may read the wires around it."""

    inputs: list[Wire]
    nodes: list[Node]
    outputs: list[Wire]

    def walk(self) -> Iterator[Node]:
        """Every node, those of inner graphs included."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.walk()

    def prune(self) -> set[Wire]:
        """Drop the nodes that nothing needs, and return the wires that are read."""
        live = set(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.outputs) or node.has_effect:
                if node.bodies:
                    node.keep_results(live)
                live.update(node.inputs, *(body.prune() for body in node.bodies))
                kept.append(node)
        self.nodes = kept[::-1]
        return live
