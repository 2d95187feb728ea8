"""What all generated kernels share: their parameters, their first lines and their module."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from plugrad._sizes import bounds, is_free, same
from plugrad.backends.fusion import expressions
from plugrad.backends.fusion.expressions import C_TYPES
from plugrad.backends.fusion.strided import Buffer, Shape, View

# With fused multiply-adds, two kernels could round one expression differently, and the gradient of
# `max` compares such values for equality.
OPTIONS = ("--std=c++17", "--fmad=false")

# NVRTC has no standard headers. A namespace keeps these names apart from those in CuPy's.
PRELUDE = f"""
typedef signed char int8_t; typedef unsigned char uint8_t;
typedef short int16_t; typedef unsigned short uint16_t;
typedef int int32_t; typedef unsigned int uint32_t;
typedef long long int64_t; typedef unsigned long long uint64_t;
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#endif
#define PG_INLINE static __device__ inline
PG_INLINE float sigmoidf(float x) {{ return 1 / (1 + expf(-x)); }}
PG_INLINE double sigmoid(double x) {{ return 1 / (1 + exp(-x)); }}
{expressions.HELPERS}"""


_ATOM = re.compile(r"\batom(\d+)\b")


def exact(size: Any) -> str:
    """A size as an `int64_t`. A free one is spelled in its atoms, which kernels are given."""
    if not is_free(size):
        return str(size)
    names = [f"atom{number}" for number in range(len(size.symbols.atoms))]
    return f"({size.symbols.spelled(size.terms, names)})"


def index(size: int) -> str:
    """The same as an `I`."""
    return f"(I){exact(size)}" if is_free(size) else str(size)


class Launch(NamedTuple):
    """One run of a kernel, in which each thread `t` runs `lines`. They call the buffers `p0`..."""

    threads: int
    lines: Sequence[str]
    buffers: Sequence[Buffer]
    written: Collection[Buffer]
    largest_index: int = 0
    """If one can be larger than the buffers are."""

    @property
    def atoms(self) -> list[int]:
        """The numbers of those that it is given after its buffers."""
        text = " ".join([exact(self.threads), *self.lines])
        return [*dict.fromkeys(map(int, _ATOM.findall(text)))]

    def definition(self, indirect: Collection[Buffer]) -> str:
        """The kernel without a name, so that equal kernels have equal text.

        For a buffer that is `indirect`, it takes a pointer to where the address is stored.
        """
        parameters, loads = [], []
        for number, buffer in enumerate(self.buffers):
            pointer = f"{'' if buffer in self.written else 'const '}{C_TYPES[buffer.dtype]}*"
            if buffer in indirect:
                parameters.append(f"{pointer} const* slot{number}")
                loads.append(f"{pointer} __restrict__ p{number} = *slot{number};")
            else:
                parameters.append(f"{pointer} __restrict__ p{number}")
        for number in self.atoms:
            parameters.append(f"uint64_t bits{number}")
        sizes = self.largest_index, self.threads, *(buffer.size for buffer in self.buffers)
        largest = max(bounds(size)[1] for size in sizes)
        lines = [
            f"typedef {'int32_t' if largest < 2**30 else 'int64_t'} I;",
            *(f"const int64_t atom{number} = bits{number};" for number in self.atoms),
            "const I t = (I)blockIdx.x * (I)blockDim.x + (I)threadIdx.x;",
            f"if (t >= {index(self.threads)}) return;",
            *loads,
            *self.lines,
        ]
        body = "".join(f"  {line}\n" for line in lines)
        return f"({', '.join(parameters)}) {{\n{body}}}"


def in_namespace(code: str) -> str:
    """`code` after the prelude, in the namespace `plugrad`."""
    return f"namespace plugrad {{{PRELUDE}\n{code}\n}}\n"


def module_source(names: Mapping[str, str]) -> str:
    """A translation unit, from the name for each definition."""
    kernels = (f'extern "C" __global__ void {name}{text}' for text, name in names.items())
    return in_namespace("\n".join(kernels))


def unravel(flat: str, shape: Shape, axes: Sequence[int]) -> Iterator[str]:
    """Lines that define `i0`, `i1`... for these `axes`, from one index over them all."""
    for position, axis in enumerate(axes):
        inner = math.prod(shape[later] for later in axes[position + 1 :])
        place = f"{flat} / {index(inner)}" if inner > 1 else flat
        yield f"const I i{axis} = {place}{f' % {index(shape[axis])}' if position else ''};"


def offset_of(view: View) -> str:
    """Where in its buffer the element `i0`, `i1`... lies."""
    terms = [
        f"i{axis}" if stride == 1 else f"i{axis} * {index(stride)}"
        for axis, stride in enumerate(view.strides)
        if stride
    ]
    if not terms:
        return exact(view.offset)
    return " + ".join(terms if same(view.offset, 0) else [index(view.offset), *terms])
