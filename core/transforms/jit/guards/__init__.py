"""Guards on the Python state that a trace depended on. What they cannot follow is not replayed.

| File | Job |
|---|---|
| `observer` | sees each piece of Python code that runs during the trace, just before it does |
| `purity` | lists the native functions and objects that hide no state |
| `sites` | lists what a piece of code can read: chains like `self.config["scale"]` |
| `type_tests` | finds code that could tell a free size from an int |
| `reach` | follows those chains through the real objects, and decides what was read |
| `slots` | the places that hold objects, and how to read, write and compare them |
| `snapshot` | remembers what each place held |
| `effects` | sorts out what the function did, besides its ops |
| `check` | tells, on each later call, whether the places still hold the same |
"""

from plugrad.transforms.jit.guards.check import Guards
from plugrad.transforms.jit.guards.effects import Effects
from plugrad.transforms.jit.guards.observer import Observer, can_observe, guard, while_tracing
from plugrad.transforms.jit.guards.reach import tensors_near
from plugrad.transforms.jit.guards.slots import Location
from plugrad.transforms.jit.guards.snapshot import Guarded

__all__ = [
    "Effects",
    "Guarded",
    "Guards",
    "Location",
    "Observer",
    "can_observe",
    "guard",
    "tensors_near",
    "while_tracing",
]
