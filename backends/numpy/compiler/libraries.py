"""The machine code of a program: the runtime, the matrix products and the generated kernels."""

from __future__ import annotations

import _ctypes
import ctypes
import functools
import os
import re
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from plugrad.backends.fusion.expressions import HELPERS
from plugrad.backends.numpy.compiler import toolchain
from plugrad.backends.numpy.compiler.kernel import SIGNATURE, Kernel

_CHARACTERS_PER_UNIT = 3000  # less source than this is not worth another compiler process


@functools.cache
def read_c(name: str) -> str:
    """A file of `c/`, with the text of each one that it includes."""
    text = Path(__file__).with_name("c").joinpath(name).read_text(encoding="utf-8")
    return re.sub(r'#include "(.+)"\n', lambda include: read_c(include[1]), text)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def runtime() -> ctypes.CDLL:
    library = toolchain.load(read_c("runtime.c"))
    library.pg_run.argtypes = [ctypes.c_void_p, ctypes.py_object]
    return library


@functools.cache
def _products(element: str) -> ctypes.CDLL:
    size = {"float": 4, "double": 8}[element]
    return toolchain.load(
        read_c("gemm.c"), f"-DT={element}", f"-DT_BYTES={size}", "-ffp-contract=fast"
    )


def source_of(bodies: Sequence[str]) -> str:
    return "".join(f"\nvoid kernel{n}{SIGNATURE} {{\n{body}\n}}\n" for n, body in enumerate(bodies))


@functools.lru_cache(maxsize=128)
def _generated(bodies: tuple[str, ...]) -> ctypes.CDLL:
    library = toolchain.load(read_c("math.h") + HELPERS + source_of(bodies))
    weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False
    return library


def build(kernels: Sequence[Kernel]) -> tuple[dict[Kernel, int], list[ctypes.CDLL]]:
    """The address of each kernel, and the libraries that must stay loaded. All build at once."""
    bodies = sorted(dict.fromkeys(k.body for k in kernels if k.builtin is None), key=len)
    count = min(core_count(), 1 + sum(map(len, bodies)) // _CHARACTERS_PER_UNIT, len(bodies))
    units = [tuple(bodies[start::count]) for start in range(count)]
    elements = {kernel.builtin[0] for kernel in kernels if kernel.builtin}
    toolchain.cache_folder()  # settle it before several threads ask
    with ThreadPoolExecutor(len(units) + 3) as pool:
        shared = [pool.submit(runtime), *(pool.submit(_products, name) for name in elements)]
        libraries = list(pool.map(_generated, units))
        for future in shared:
            future.result()
    functions = {
        body: library[f"kernel{number}"]
        for unit, library in zip(units, libraries, strict=True)
        for number, body in enumerate(unit)
    }
    addresses = {}
    for kernel in kernels:
        function = (
            _products(kernel.builtin[0])[kernel.builtin[1]]
            if kernel.builtin
            else functions[kernel.body]
        )
        addresses[kernel] = ctypes.cast(function, ctypes.c_void_p).value or 0
    return addresses, libraries
