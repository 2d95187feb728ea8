"""A blueprint as one translation unit that ends in `exported`, the tables for `pg_run`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from plugrad.backends.numpy.compiler import libraries
from plugrad.backends.numpy.compiler.blueprint import Blueprint
from plugrad.backends.numpy.compiler.kernels.kernel import Kernel
from plugrad.backends.numpy.compiler.toolchain import read_c
from plugrad.exporting.c import spelling, units

_LAPACK_TYPES = {"s": "float", "d": "double"}
_OWN_LAPACK = "#undef FORTRAN\n#define FORTRAN PG_CALL_WITH_ARRAY\n"
_SIMD = re.compile(r'#pragma omp simd$|_Pragma\("omp simd[^"]*"\)', re.MULTILINE)


class _Unit(NamedTuple):
    source: str
    macros: tuple[str, ...] = ()


def engine_source(blueprint: Blueprint) -> str:
    runtime, control, prelude = read_c("runtime.c"), read_c("control.h"), libraries.prelude()
    kernels = libraries.generated(blueprint.kernels)
    numbers = {kernel.body: number for number, kernel in enumerate(kernels)}
    prefixes: dict[_Unit, str] = {}

    def symbol(field: Kernel | str) -> str:
        if isinstance(field, Kernel) and not field.builtin:
            return f"kernel{numbers[field.body]}"
        unit, function = _home_of(field)
        return prefixes.setdefault(unit, f"pg{len(prefixes)}_") + function

    tables = _tables(blueprint, symbol)
    ahead = [read_c("math.h"), control, prelude, read_c("shared.h")]
    generated = prelude.replace(control, "") + _OWN_LAPACK + libraries.source_of(kernels)
    sections = [
        units.made_static(runtime),
        f"\nPG_BEGIN_EXACT\n{units.made_static(generated)}PG_END\n",
        *(
            f"PG_BEGIN_FUSED\n{units.isolated(*unit, names, ahead)}\nPG_END\n"
            for unit, names in prefixes.items()
        ),
        tables,
    ]
    return _SIMD.sub("PG_SIMD", "\n".join(sections))


def _home_of(function: Kernel | str) -> tuple[_Unit, str]:
    """The C that defines a hand-written kernel or stands in for SciPy, and the name in there."""
    if isinstance(function, Kernel):
        assert function.builtin
        file, macros, name = function.builtin
        return _Unit(read_c(file), macros), name
    library, _, name = function.partition(".")
    if library == "special":
        return _Unit(spelling.read_own("special.c")), re.sub(r"__pyx_fuse_\d", "", name)
    return _Unit(spelling.read_own("lapack.c"), (f"T={_LAPACK_TYPES[name[0]]}",)), name[1:]


def _tables(blueprint: Blueprint, symbol: Callable[[Kernel | str], str]) -> str:
    def spell(field: int | Kernel | str) -> str:
        if isinstance(field, Kernel):
            return symbol(field)
        if isinstance(field, str):
            return f".function = (void (*)(void)){symbol(field)}"
        return "INT64_MIN" if field == -(2**63) else str(int(field))

    definitions = []
    for name, rows in blueprint.tables.rows.items():
        kind = "Parameter" if name == "params" else f"__typeof__(*((Program *)0)->{name})"
        spelled = [list(map(spell, row)) for row in rows]
        if name == "homes":  # of plain numbers
            values = spelling.initializer(offset for (offset,) in spelled)
        else:
            values = spelling.table(spelled)
        definitions.append(f"static const {kind} all_{name}[] = {values};")
    pointers = [f"(const void *)all_{name}" for name in blueprint.tables.rows]
    fields = spelling.initializer([*pointers, *blueprint.tables.counts])
    return "\n".join([*definitions, f"static const Program exported = {fields};"])
