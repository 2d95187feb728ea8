"""The abstract ops, a file per family. Operands arrive here with axes already normalized."""

from plugrad.ops import (
    arithmetic,
    checks,
    conversion,
    indexing,
    logic,
    matmul,
    random_bits,
    reduction,
    shape,
    slicing,
    softmax,
    transcendental,
    windows,
)

__all__ = [
    "arithmetic",
    "checks",
    "conversion",
    "indexing",
    "logic",
    "matmul",
    "random_bits",
    "reduction",
    "shape",
    "slicing",
    "softmax",
    "transcendental",
    "windows",
]
