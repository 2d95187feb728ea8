"""A module as text: its repr and its summary table."""

from __future__ import annotations

import contextlib
import inspect
import reprlib
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad import Tensor

if TYPE_CHECKING:
    from plugrad.nn.module import Module


def settings(module: Module) -> str:
    """The constructor's arguments that the module keeps as plain attributes, defaults aside."""
    shown = []
    for name, argument in inspect.signature(type(module).__init__).parameters.items():
        if name not in vars(module):
            continue
        value, default = vars(module)[name], argument.default
        if value is None and default is True:  # a part that was left out, such as a bias
            value = False
        if not isinstance(value, int | float | str | tuple | None):
            continue
        items = value if isinstance(value, tuple) else (value,)
        if any(item != default for item in items):
            shown.append(f"{name}={value!r}")
    return ", ".join(shown)


@reprlib.recursive_repr()
def tree(module: Module) -> str:
    name, extra = type(module).__name__, module.extra_repr()
    children = [f"({key}): {child!r}" for key, child in module._own(pg.nn.Module)]
    if not children:
        return f"{name}({extra})"
    body = "\n".join([extra, *children] if extra else children)
    return f"{name}(\n{textwrap.indent(body, '  ')}\n)"


def _shapes(output: Any) -> str:
    if isinstance(output, tuple | list):
        return ", ".join(filter(None, map(_shapes, output)))
    return str(output.shape) if isinstance(output, Tensor) else ""


def _output_shapes(root: Module, inputs: Sequence[Any]) -> dict[int, str]:
    """Run `root` in evaluation mode, so that it moves no statistics and draws nothing."""
    shapes: dict[int, str] = {}

    def record(module: Module, args: Any, output: Any) -> None:
        shapes[id(module)] = _shapes(output)

    with contextlib.ExitStack() as stack, pg.no_grad():
        for module in root.modules():
            stack.enter_context(module.register_forward_hook(record))
            stack.callback(setattr, module, "training", module.training)
            module.training = False
        root(*inputs)
    return shapes


def table(root: Module, inputs: Sequence[Any]) -> str:
    shapes = _output_shapes(root, inputs) if inputs else {}
    rows = [("Module", "Type", "Output" if inputs else "", "Parameters")]
    for path, module in root.named_modules():
        count = sum(parameter.size for parameter in module.parameters())
        label = "  " * path.count(".") + path.rpartition(".")[2] if path else "(all)"
        rows.append((label, type(module).__name__, shapes.get(id(module), ""), f"{count:,}"))
    *widths, last = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([*filter(None, map(str.ljust, row, widths)), row[-1].rjust(last)]) for row in rows
    ]
    parameters = list(root.parameters())
    trainable = sum(p.size for p in parameters if p.requires_grad)
    frozen = sum(p.size for p in parameters) - trainable
    megabytes = sum(p.size * p.dtype.itemsize for p in parameters) / 1e6
    rule = "-" * len(lines[0])
    total = f"{trainable:,} trainable, {frozen:,} frozen, {megabytes:.2f} MB"
    return "\n".join([lines[0], rule, *lines[1:], rule, total])
