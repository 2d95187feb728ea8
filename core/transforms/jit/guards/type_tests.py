"""Finding code that may ask `type` about a free size. Nothing else tells one from an int."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

from plugrad.engine.caller import Line
from plugrad.engine.sizes.size import Free

_LOCAL = ("LOAD_FAST", "LOAD_DEREF")


class _Use(NamedTuple):
    """One of `type`. Its operand may be an unchanged `parameter`; its result may meet a `rival`."""

    line: int
    parameter: str | None = None
    rival: str | None = None


def type_test_in(frame: FrameType) -> Line | None:
    """The first line of a frame, just entered, that cannot be shown to be blind to free sizes."""
    for line, parameter, name in _uses(frame.f_code):
        if parameter and not isinstance(frame.f_locals[parameter], Free):
            continue
        rival = frame.f_globals.get(name, frame.f_builtins.get(name)) if name else None
        if not isinstance(rival, type) or rival in (int, float):
            return Line(frame.f_code.co_filename, line)
    return None


@functools.lru_cache(maxsize=4096)
def _uses(code: CodeType) -> Sequence[_Use]:
    return tuple(_find_uses(code)) if "type" in code.co_names else ()


def _find_uses(code: CodeType) -> Iterator[_Use]:
    steps = [x for x in dis.get_instructions(code) if x.opname not in ("PRECALL", "PUSH_NULL")]
    stored = {name for x in steps if "STORE_" in x.opname for name in _names(x)}
    unchanged = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - stored
    for index, step in enumerate(steps):
        if not (_is_global(step) and step.argval == "type"):
            continue
        around = [x for x in steps[index + 1 :] if _encloses(x, step)]  # the innermost first
        if any(x.opname == "RAISE_VARARGS" for x in around):
            continue  # a trace that raises is made again with fixed sizes
        use = _Use((step.positions and step.positions.lineno) or code.co_firstlineno)
        if around and around[0].opname == "CALL":
            callee, *arguments = (x for x in steps if _encloses(around[0], x) and x != around[0])
            if callee.argval in ("isinstance", "issubclass"):
                continue
            if callee == step and _is_called(around[0], around):
                continue  # `type(x)(...)` raises for a free size
            if callee == step and len(arguments) == 1 and arguments[0].opname.startswith(_LOCAL):
                name = arguments[0].argval
                use = use._replace(parameter=name if name in unchanged else None)
            if callee == step and around[1:] and around[1].opname in ("IS_OP", "COMPARE_OP"):
                use = use._replace(rival=_global_beside(around[0], around[1], steps))
        yield use


def _is_called(operand: dis.Instruction, around: Sequence[dis.Instruction]) -> bool:
    start, end = _ends(operand)
    outer = min((_ends(x) for x in around if _ends(x)[1] > end), key=lambda x: x[1], default=None)
    is_first = outer is not None and outer[0] == start
    return is_first and any(x.opname.startswith("CALL") and _ends(x) == outer for x in around)


def _global_beside(
    operand: dis.Instruction, comparison: dis.Instruction, steps: Sequence[dis.Instruction]
) -> str | None:
    """The other operand, if that is just a global name."""
    inside = (x for x in steps if _encloses(comparison, x) and x.offset < comparison.offset)
    other = [x for x in inside if not _encloses(operand, x)]
    return other[0].argval if len(other) == 1 and _is_global(other[0]) else None


def _names(step: dis.Instruction) -> tuple[Any, ...]:
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _is_global(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_GLOBAL", "LOAD_NAME")


def _ends(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    """The lines and columns where its expression begins and ends."""
    first, last, left, right = (place or 0 for place in step.positions or [0] * 4)
    return (first, left), (last, right)


def _encloses(outer: dis.Instruction, inner: dis.Instruction) -> bool:
    (start, end), (inner_start, inner_end) = _ends(outer), _ends(inner)
    return start <= inner_start and inner_end <= end
