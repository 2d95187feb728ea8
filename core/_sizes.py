"""What our own backends and layers need to know of free sizes. None of it is public."""

from plugrad.engine.graph.resizing import Cases, Resizable, by_case, resized, with_sizes, wrapped
from plugrad.engine.graph.substitution import Substitution
from plugrad.engine.patterns import SHORTEST_FREE, by_pattern
from plugrad.engine.sizes.asking import (
    as_size,
    at_least,
    bounds,
    common_divisor,
    constant_term,
    divides,
    example_of,
    is_free,
    is_one,
    largest,
    message,
    rounded_up,
    same,
    smallest,
    typical,
)
from plugrad.engine.sizes.formulas import Values, evaluator
from plugrad.engine.sizes.size import Free, FreeNumber, FreeSize
from plugrad.engine.sizes.symbols import SMALLEST, Symbols

__all__ = [
    "SHORTEST_FREE",
    "SMALLEST",
    "Cases",
    "Free",
    "FreeNumber",
    "FreeSize",
    "Resizable",
    "Substitution",
    "Symbols",
    "Values",
    "as_size",
    "at_least",
    "bounds",
    "by_case",
    "by_pattern",
    "common_divisor",
    "constant_term",
    "divides",
    "evaluator",
    "example_of",
    "is_free",
    "is_one",
    "largest",
    "message",
    "resized",
    "rounded_up",
    "same",
    "smallest",
    "typical",
    "with_sizes",
    "wrapped",
]
