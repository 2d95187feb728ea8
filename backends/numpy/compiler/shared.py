"""The numbers that Python and C must agree on. C reads them by `#include "shared.h"`."""

from plugrad import _internal

# The runtime
MAX_THREADS = 256
CACHE_LINE = 64  # bytes. Every buffer of the arena starts on one
BAD_LAYOUT = -2  # the status of a call whose arrays C cannot read
CALL_FIELDS = "program", "flags", "is_brief", "nanoseconds"  # of 64 bits each
NODE_PHASE, NODE_REPEAT, NODE_BRANCH = range(3)
SIZE_QUOTIENT, SIZE_LARGEST = range(2)  # the steps of a formula

# Vectors
MOST_LANES = 16  # of float32, in AVX-512
NARROW_VECTOR_BYTES = 32  # at most, in the kernels whose lines are too short for wider ones

# Matrix products
ALONG_STACK, ALONG_ROWS, ALONG_DEPTH = range(3)  # along the stack, a piece may end within a matrix
DEPTH_BLOCK = 256  # groups: so many of a panel fill the L1 cache
ROW_BLOCK = 48  # of the left operand that are packed at once: whole tiles, and whole vectors
STRIP_COLUMNS = 256  # at most: a packed block of the right operand stays in the L2 cache
DOT_ROWS = 4  # with no more, the right operand streams past unpacked

# Layers. A pitch is an odd number of cache lines, so that rows spread over the cache's sets.
QUERY_BLOCK = 64  # one panel of the widest product
SCORE_PITCH = QUERY_BLOCK + MOST_LANES
TRANSPOSED_BLOCK = 64  # rows and columns, which then stay in the L1 cache
TAP_AXES = 3  # of a depthwise filter, at most

# Quantized weights
WEIGHTS_PER_SCALE = _internal.GROUP
QUANTIZED_PIECE = 32  # columns of the result that are one unit of work
UNPACKED_BLOCK = 256  # rows and columns of floats, which stay in the L2 cache
UNPACKED_PITCH = UNPACKED_BLOCK + MOST_LANES

# Routines
MAX_SMALL_MATRIX = 16  # rows. From there on, LAPACK repays its call and its transposes
MAX_UNROLLED = 6  # rows. A larger matrix would not stay in registers


def header() -> str:
    """The text of `shared.h`."""
    constants = {name: value for name, value in globals().items() if name.isupper()}
    return "".join(
        f"#define {name} {', '.join(value) if isinstance(value, tuple) else f'({value})'}\n"
        for name, value in constants.items()
    )
