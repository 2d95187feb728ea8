"""What a piece of code can read: each chain of attributes and constant keys from a name.

A chain is followed on a model of the interpreter's stack until some instruction uses its value.
Any instruction that is not known here counts as such a use, so a new Python version can make
the guards stricter than they need be, but not blind.
"""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, Literal, NamedTuple, TypeAlias

Span: TypeAlias = tuple[int | None, ...]
"""Where an expression stands in the source."""


class Key(NamedTuple):
    """`.name` or `[name]`."""

    name: Any
    is_attribute: bool = True


class Chain(NamedTuple):
    origin: Literal["local", "global", "module"]
    name: str
    keys: tuple[Key, ...] = ()

    def then(self, *keys: Key) -> Chain:
        return self._replace(keys=self.keys + keys)


class Site(NamedTuple):
    """A chain, and what becomes of its end. `span` is where it is used as a value.

    To *fill* it is to store into it under a key that is no constant. A *callback* is given to
    native code, whose calls no hook is told of.
    """

    chain: Chain
    use: Literal["value", "identity", "store", "count", "fill", "callback"]
    line: int
    span: Span | None = None


class _Constant(NamedTuple):
    value: Any


class _Sum(NamedTuple):
    """`chain` plus or minus something. Stored back in `chain`, that is a count."""

    chain: Chain
    span: Span


_Entry: TypeAlias = Chain | _Constant | _Sum | None


_IGNORED = frozenset(
    "COPY_FREE_VARS EXTENDED_ARG KW_NAMES MAKE_CELL NOP NOT_TAKEN PRECALL RESUME".split()  # noqa: SIM905
)
_JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])
_CALLING_BACK = [
    Chain("global", name) for name in ("filter", "iter", "map", "max", "min", "sorted")
]


class Sites:
    """The sites of one code object.

    `loose` names the attributes that it loads from objects which no chain leads to, and
    `repeated` has the spans that lie in a loop. `catches` says whether it has an `except` clause,
    and `tells_apart` whether it asks if two objects are the same.
    """

    def __init__(self, code: CodeType) -> None:
        self.spans: list[Span] = list(code.co_positions())  # by instruction
        self.loose: set[str] = set()
        self.repeated: set[Span] = set()
        self._found: list[Site] = []
        self._stack: list[_Entry] = []
        self._aliases: dict[str, list[Chain]] = {}  # for each local that is assigned to
        self._cells = {*code.co_cellvars, *code.co_freevars}
        self._arguments = 0  # Python 3.11 counts a call's arguments one instruction early
        self._line = code.co_firstlineno
        instructions = list(dis.get_instructions(code))
        steps = set(itertools.pairwise(instruction.opname for instruction in instructions))
        is_bare = ("PUSH_EXC_INFO", "POP_TOP") in steps
        self.catches = is_bare or any(name == "CHECK_EXC_MATCH" for name, _ in steps)
        self.tells_apart = "id" in code.co_names
        for instruction in instructions:
            self._line = (instruction.positions and instruction.positions.lineno) or self._line
            if instruction.opcode in _JUMPS:
                self.repeated.update(self.spans[instruction.argval // 2 : instruction.offset // 2])
            if instruction.is_jump_target:
                self._use(len(self._stack), None)
            self._narrow_operands(instruction)
            if instruction.opcode in _JUMPS:
                self._use(len(self._stack), None)
            self._step(instruction)
        self._use(len(self._stack), None)
        if not {"locals", "vars", "eval"}.isdisjoint(code.co_names):
            for name in code.co_varnames:
                self._note(Chain("local", name), "value")
        self.sites = list(dict.fromkeys(s for site in self._found for s in self._unaliased(site)))

    def _step(self, instruction: dis.Instruction) -> None:
        name, argument = instruction.opname, instruction.argval
        span = tuple(instruction.positions or ())
        effect = dis.stack_effect(instruction.opcode, instruction.arg)
        if name in _IGNORED:
            self._arguments += effect
        elif name.startswith(("LOAD_FAST", "STORE_FAST")) or name == "LOAD_DEREF":
            variables = argument if isinstance(argument, tuple) else (argument,)
            for variable, verb in zip(variables, name.split("_FAST"), strict=False):
                if "STORE" in verb:
                    self._assign(variable)
                elif variable in self._cells and name != "LOAD_DEREF":
                    self._stack.append(None)  # how Python 3.13 hands a cell to a closure
                else:
                    self._stack.append(Chain("local", variable))
        elif name in ("LOAD_GLOBAL", "LOAD_NAME"):
            self._stack += [*[None] * (effect - 1), Chain("global", argument)]
            if name == "LOAD_NAME":  # as in `eval`, which looks among the locals first
                self._note(Chain("local", argument), "value")
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            self._stack.append(_Constant(argument))
        elif name in ("LOAD_CLOSURE", "PUSH_NULL"):
            self._stack.append(None)
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            self._stack += [self._extended(self._pop(), Key(argument)), *[None] * effect]
        elif name == "IMPORT_NAME":
            self._import(argument)
        elif name == "IMPORT_FROM":
            self._stack.append(self._extended(self._peek(1), Key(argument)))
        elif name == "COPY":
            self._stack.append(self._peek(argument))
        elif name == "SWAP":
            self._stack[-argument], self._stack[-1] = self._peek(1), self._peek(argument)
        elif name == "POP_TOP":
            self._pop()
        elif name.startswith(("STORE_", "DELETE_")):
            self._store(name.partition("_")[2], argument, -effect)
        elif not self._binary(instruction, span):
            effect, self._arguments = effect + self._arguments, 0
            popped = max(1, 1 - effect)
            operands = [entry for entry in self._stack[-popped:] if isinstance(entry, Chain)]
            if operands and operands[0] in _CALLING_BACK:
                for chain in operands[1:]:
                    self._note(chain, "callback")
            self._use(popped, span)
            self._stack += [None] * (popped + effect)

    def _narrow_operands(self, instruction: dis.Instruction) -> None:
        """`is`, `isinstance`, and `getattr` with a constant name, read little of an object."""
        name, count = instruction.opname, instruction.arg or 0
        callee = self._peek(count + 1) if name == "CALL" and count in (2, 3) else None
        if name == "IS_OP":
            self.tells_apart |= not isinstance(self._peek(1), _Constant)
            self._identify(1, 2)
        elif name.startswith("POP_JUMP") and name.endswith("_NONE"):
            self._identify(1)
        elif callee == Chain("global", "isinstance"):
            self._identify(2)
        elif callee in (Chain("global", "getattr"), Chain("global", "hasattr")):
            holder, key = self._peek(count), self._peek(count - 1)
            if isinstance(holder, Chain) and isinstance(key, _Constant):
                self._stack[-count] = holder.then(Key(key.value))

    def _identify(self, *depths: int) -> None:
        for depth in depths:
            if isinstance(entry := self._peek(depth), Chain):
                self._note(entry, "identity")
                self._stack[-depth] = None

    def _note(self, chain: Chain, use: Any, span: Span | None = None) -> None:
        self._found.append(Site(chain, use, self._line, span))

    def _peek(self, depth: int) -> _Entry:
        self._stack[:0] = [None] * (depth - len(self._stack))
        return self._stack[-depth]

    def _pop(self) -> _Entry:
        entry = self._stack.pop() if self._stack else None
        if isinstance(entry, _Sum):
            self._note(entry.chain, "value", entry.span)
        return entry

    def _use(self, count: int, span: Span | None) -> None:
        for _ in range(count):
            if isinstance(entry := self._pop(), Chain):
                self._note(entry, "value", span)

    def _extended(self, entry: _Entry, key: Key) -> Chain | None:
        if isinstance(entry, Chain):
            return entry.then(key)
        self.loose.add(key.name)
        return None

    def _binary(self, instruction: dis.Instruction, span: Span) -> bool:
        """Take `chain[constant]` or `chain + x`, if the instruction is one of those."""
        symbol = "[]" if instruction.opname == "BINARY_SUBSCR" else instruction.argrepr
        chain, other = self._peek(2), self._peek(1)
        if not instruction.opname.startswith("BINARY_") or not isinstance(chain, Chain):
            return False
        if symbol in ("+", "+=", "-", "-="):
            self._use(1, span)
            self._stack[-1] = _Sum(chain, span)
        elif symbol == "[]" and isinstance(other, _Constant) and _is_key(other):
            self._stack[-2:] = [chain.then(Key(other.value, False))]
        else:
            return False
        return True

    def _assign(self, variable: str) -> None:
        chains = self._aliases.setdefault(variable, [])
        if isinstance(entry := self._pop(), Chain):
            chains.append(entry)

    def _store(self, kind: str, name: Any, operands: int) -> None:
        target = None
        if kind in ("GLOBAL", "DEREF"):
            target = Chain("global" if kind == "GLOBAL" else "local", name)
        elif kind == "ATTR":
            target, operands = self._extended(self._pop(), Key(name)), operands - 1
        elif kind == "SUBSCR" and _is_key(key := self._peek(1)):
            assert isinstance(key, _Constant)
            self._pop()
            target, operands = self._extended(self._pop(), Key(key.value, False)), operands - 2
        elif kind == "SUBSCR" and operands == 3 and isinstance(holder := self._peek(2), Chain):
            self._note(holder, "fill")
            self._stack[-2] = None
        stored = self._peek(1) if operands else None
        if isinstance(stored, _Sum) and stored.chain == target:
            self._stack.pop()
            self._note(stored.chain, "count", stored.span)
            return
        if target is not None:
            self._note(target, "store")
        self._use(operands, None)

    def _import(self, module: str) -> None:
        names, level = self._pop(), self._pop()
        dots = "." * level.value if isinstance(level, _Constant) else ""
        is_from = isinstance(names, _Constant) and names.value is not None
        self._stack.append(
            Chain("module", dots + (module if is_from else module.partition(".")[0]))
        )

    def _unaliased(self, site: Site, passed: tuple[str, ...] = ()) -> Iterator[Site]:
        """The site, and what it means for each chain that was assigned to its variable."""
        yield site
        origin, variable, keys = site.chain
        if origin != "local" or variable not in self._aliases:
            return
        self.loose.update(key.name for key in keys[: -1 if site.use == "store" else None])
        for chain in self._aliases[variable]:
            if variable in passed or len(passed) > 3:  # as in `node = node.next`
                yield Site(chain, "value", site.line)
            else:
                use = site.use if keys or site.use in ("fill", "callback") else "value"
                aliased = site._replace(chain=chain.then(*keys), use=use)
                yield from self._unaliased(aliased, (*passed, variable))


def _is_key(entry: _Entry) -> bool:
    return isinstance(entry, _Constant) and isinstance(entry.value, str | int)


@functools.lru_cache(maxsize=4096)
def sites_of(code: CodeType) -> Sites:
    return Sites(code)
