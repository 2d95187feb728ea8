"""The commonest call, written out: plain tensors, for the trace that served the call before.

Sorting the arguments and looking up their key would take a sixth of a tiny training step.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from plugrad.engine import context
from plugrad.engine.dtypes import Defaults
from plugrad.engine.graph.codegen import Source
from plugrad.engine.plugins.selection import default_device
from plugrad.engine.turns import in_turn
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.jit.arguments import Arguments
from plugrad.transforms.jit.cache import Entry

_SETTINGS = ("float_dtype", "check_indices")
_MAX_ARGUMENTS = 8  # each pair is compared

MISSED = object()
Shortcut = Callable[[tuple[Any, ...]], Any]


def no_shortcut(args: tuple[Any, ...]) -> Any:
    return MISSED


def shortcut(entry: Entry, call: Arguments) -> Shortcut:
    """From positional arguments like those of `call` to the result, and from others to MISSED."""
    capture, now, given = entry.capture, context.current(), call.dynamic
    is_usual = (
        call.key[0] == len(given) == len(set(map(id, given))) <= _MAX_ARGUMENTS and now.is_plain
    )
    is_plain = all(
        type(x) is Tensor and x._scope is context.ROOT and x._value.node is None for x in given
    )
    if not (is_usual and is_plain and entry.is_simple and (step := entry.runner.bare_step())):
        return no_shortcut

    source, names = Source(), [f"a{number}" for number in range(len(given))]
    name, listed = source.name, ", ".join(names)
    tests = [f"{name(default_device)}() is {name(default_device())}"]
    tests += [f"{name(Defaults)}.{x} is {name(getattr(Defaults, x))}" for x in _SETTINGS]
    for x, tensor in zip(names, given, strict=True):
        tests += [
            f"type({x}) is {name(Tensor)} and {x}._scope is {name(context.ROOT)}",
            f"{x}._value.spec is {name(tensor._value.spec)} and {x}._value.node is None",
            f"id({x}) not in {name(capture.cell_ids)}",
        ]
    tests += [f"{x} is not {y}" for x, y in itertools.combinations(names, 2)]
    tests += [f"{name(capture.is_unchanged)}()", f"{name(capture.guards.failure)}() is None"]
    result, tensors = entry.runner.outcome.result, f"{name(step)}(None, {listed})"
    built = f"{tensors}[0]" if result.is_a_tensor else f"{name(result.build)}({tensors})"
    source.lines.append(f"return {built} if {' and '.join(tests)} else {name(MISSED)}")
    attempt, (writes, reads) = source.function(names), entry.claims(call)
    count, reads = len(given), reads[: len(reads) - len(given)]

    def run(args: tuple[Any, ...]) -> Any:
        present = context.current()
        is_alike = present.is_plain and present.grad_enabled is now.grad_enabled
        if not is_alike or present.autocast != now.autocast or len(args) != count:
            return MISSED
        return in_turn(writes, (*reads, *args), attempt, *args)

    return run
