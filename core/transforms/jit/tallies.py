"""Telling a counter or a log from Python state that a function's result depends on.

`calls += 1` and `log.append("x")` are how people count traces. They need not stop a trace from
being reused, so long as no code that the function reaches looks at `calls` or `log` otherwise.
"""

from __future__ import annotations

import dis
import re
from collections.abc import Iterable
from types import CodeType

# What may follow the load of a tally, in the letters of `_letter`: `.append`, `+= 1` or `[k] += 1`.
_UPDATE = re.compile(r"a|(k?ccs)?k\+")


def is_only_updated(names: set[str], codes: Iterable[CodeType]) -> bool:
    """Whether `codes` load some of `names`, and each time only to count or to append."""
    updates = []
    for code in codes:
        instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
        letters = "".join(map(_letter, instructions))
        updates += [
            _UPDATE.match(letters, position + 1) is not None
            for position, instruction in enumerate(instructions)
            if instruction.opname.startswith("LOAD")
            and instruction.opname != "LOAD_CLOSURE"
            and type(instruction.argval) is str
            and instruction.argval in names
        ]
    return bool(updates) and all(updates)


def _letter(instruction: dis.Instruction) -> str:
    name, argument = instruction.opname, instruction.argrepr
    if name in ("LOAD_ATTR", "LOAD_METHOD") and instruction.argval == "append":
        return "a"
    if name == "BINARY_OP":
        return {"+=": "+", "[]": "s"}.get(argument, ".")
    return {"LOAD_CONST": "k", "LOAD_SMALL_INT": "k", "COPY": "c", "BINARY_SUBSCR": "s"}.get(
        name, "."
    )
