"""What `nn` and `optim` need from core, and no plugin does. None of it is public."""

from plugrad.engine.aliasing.copies import as_array, is_scalar, snapshot_of
from plugrad.engine.aliasing.views import root_of, settle
from plugrad.engine.aliasing.writes import add_changes, as_writer
from plugrad.engine.autodiff.tape import clear_grad
from plugrad.engine.profiling import unwatched
from plugrad.engine.turns import at_one_moment, deep_copy

__all__ = [
    "add_changes",
    "as_array",
    "as_writer",
    "at_one_moment",
    "clear_grad",
    "deep_copy",
    "is_scalar",
    "root_of",
    "settle",
    "snapshot_of",
    "unwatched",
]
