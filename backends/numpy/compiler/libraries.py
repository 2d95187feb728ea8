"""The machine code of a program: the runtime, the matrix products and the generated kernels."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from plugrad._internal import cpu_quota, usable_cores
from plugrad.backends.fusion.expressions import HELPERS
from plugrad.backends.numpy.compiler import toolchain
from plugrad.backends.numpy.compiler.kernels.kernel import SIGNATURE, Builtin, Kernel
from plugrad.backends.numpy.compiler.shared import CALL_FIELDS
from plugrad.backends.numpy.compiler.toolchain import Unit, read_c

_CHARACTERS_PER_UNIT = 3000  # less source than this is not worth another compiler process
_CHARACTERS_PER_CALL = 1000  # of a routine, once it is inlined
_MAX_RECENT = 20_000  # kernels; a library is unloaded once nothing refers to it

_permanent: dict[Unit, ctypes.CDLL] = {}
_recent: dict[str, tuple[int, ctypes.CDLL]] = {}  # by the kernel's body


class Call(ctypes.Structure):
    """The first argument of `pg_call`."""

    _fields_ = tuple((name, ctypes.c_int64) for name in CALL_FIELDS)


def core_count() -> int:
    """How many threads can compute at once. Two on one core would share its vector units."""
    return max(int(min(len(usable_cores()), cpu_quota())), 1)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def runtime() -> ctypes.PyDLL:
    """`c/python.c`. Call `build` first."""
    built = _permanent[Unit(read_c("python.c"))]
    library = ctypes.PyDLL(built._name, handle=built._handle)
    library.pg_call.argtypes = [ctypes.c_void_p, ctypes.py_object]
    library.pg_fill.argtypes, library.pg_fill.restype = [ctypes.c_void_p] * 2, None
    names = "PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals", "PyErr_NoMemory"
    fields: list[Any] = [_address(ctypes.pythonapi[name]) for name in names]
    fields += [id(np.ndarray), object.__basicsize__, tuple.__basicsize__]
    (ctypes.c_int64 * len(fields)).in_dll(library, "pg_python")[:] = fields
    return library


def _unit_of(builtin: Builtin) -> Unit:
    return Unit(read_c(builtin.file), (*(f"-D{m}" for m in builtin.macros), "-ffp-contract=fast"))


def prelude() -> str:
    """What generated kernels need ahead of them."""
    return read_c("math.h") + HELPERS + read_c("control.h") + read_c("routines.h")


def generated(kernels: Iterable[Kernel]) -> list[Kernel]:
    """One kernel for each distinct piece of generated C."""
    return list({kernel.body: kernel for kernel in kernels if not kernel.builtin}.values())


def source_of(kernels: Sequence[Kernel]) -> str:
    """These as `kernel0`, `kernel1`, ..., after the routines that they call."""
    definitions = dict.fromkeys(text for kernel in kernels for text in kernel.definitions)
    functions = (f"\nvoid kernel{n}{SIGNATURE} {{\n{k.body}\n}}\n" for n, k in enumerate(kernels))
    return "".join([*definitions, *functions])


def _shares(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """The kernels, dealt out to compiler processes so that each gets about as much."""
    total = sum(map(_length, kernels))
    count = min(core_count(), 1 + total // _CHARACTERS_PER_UNIT, len(kernels))
    shares: list[list[Kernel]] = [[] for _ in range(count)]
    sizes = [0] * count
    for kernel in sorted(kernels, key=_length, reverse=True):
        lightest = sizes.index(min(sizes))
        shares[lightest].append(kernel)
        sizes[lightest] += _length(kernel)
    return shares


def _length(kernel: Kernel) -> int:
    return len(kernel.body) + _CHARACTERS_PER_CALL * len(kernel.definitions)


def build(kernels: Sequence[Kernel]) -> tuple[dict[Kernel, int], list[ctypes.CDLL]]:
    """The address of each kernel, and the libraries that must stay loaded.

    Most kernels take their sizes as parameters, so a new shape usually finds them all compiled.
    """
    known = {k.body: _recent.get(k.body) for k in kernels if k.builtin is None}
    functions = {body: found for body, found in known.items() if found is not None}
    shares = _shares([kernel for kernel in generated(kernels) if kernel.body not in functions])
    builtins = {kernel.builtin for kernel in kernels if kernel.builtin}
    needed = [Unit(read_c("python.c")), *map(_unit_of, builtins)]
    fixed = [unit for unit in dict.fromkeys(needed) if unit not in _permanent]
    built = toolchain.load_all([*fixed, *(Unit(prelude() + source_of(share)) for share in shares)])
    for unit, library in zip(fixed, built, strict=False):
        _permanent.setdefault(unit, library)
    for share, library in zip(shares, built[len(fixed) :], strict=True):
        weakref.finalize(library, toolchain.unload, library._handle).atexit = False
        for number, kernel in enumerate(share):
            functions[kernel.body] = _address(library[f"kernel{number}"]), library
    if len(_recent) > _MAX_RECENT:
        _recent.clear()
    _recent.update(functions)

    by_hand = {b: _address(_permanent[_unit_of(b)][b.function]) for b in builtins}
    addresses = {k: by_hand[k.builtin] if k.builtin else functions[k.body][0] for k in kernels}
    return addresses, [*{library: None for _, library in functions.values()}]
