"""The table from ATen ops to ours. Importing a family adds its rows."""

from plugrad.nn.torch_import.aten import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    layers,
    linalg,
    reductions,
    shapes,
    spatial,
)
from plugrad.nn.torch_import.aten.table import TABLE, Lowering

__all__ = ["TABLE", "Lowering"]
