"""What all generated kernels share: their parameters, their first lines and their module."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from plugrad.backends.fusion import expressions
from plugrad.backends.fusion.expressions import C_TYPES
from plugrad.backends.fusion.views import Buffer, Shape, View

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
{expressions.HELPERS}"""


class Launch(NamedTuple):
    """One run of a kernel, in which each thread `t` runs `lines`. They call the buffers `p0`..."""

    threads: int
    lines: Sequence[str]
    buffers: Sequence[Buffer]
    written: Collection[Buffer]
    largest_index: int = 0
    """If one can be larger than the buffers are."""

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
        largest = max(self.largest_index, self.threads, *(b.size for b in self.buffers))
        lines = [
            f"typedef {'int32_t' if largest < 2**30 else 'int64_t'} I;",
            "const I t = (I)blockIdx.x * (I)blockDim.x + (I)threadIdx.x;",
            f"if (t >= {self.threads}) return;",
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
        index = f"{flat} / {inner}" if inner > 1 else flat
        yield f"const I i{axis} = {index}{f' % {shape[axis]}' if position else ''};"


def offset_of(view: View) -> str:
    """Where in its buffer the element `i0`, `i1`... lies."""
    terms = [
        f"i{axis}" if stride == 1 else f"i{axis} * {stride}"
        for axis, stride in enumerate(view.strides)
        if stride
    ]
    return " + ".join([str(view.offset), *terms] if view.offset or not terms else terms)
