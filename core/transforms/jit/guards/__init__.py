"""Guards on the Python state that a trace depended on.

| File | Job |
|---|---|
| `observer` | sees each piece of Python code that runs during the trace, just before it does |
| `sites` | lists what a piece of code can read: chains like `self.config["scale"]` |
| `reach` | follows those chains through the real objects, and decides what was read |
| `snapshot` | remembers what each place held |
| `check` | tells, on each later call, whether they all still do |
"""

from plugrad.transforms.jit.guards.check import Guards
from plugrad.transforms.jit.guards.observer import Observer, guard
from plugrad.transforms.jit.guards.reach import tensors_near
from plugrad.transforms.jit.guards.snapshot import Guarded

__all__ = ["Guarded", "Guards", "Observer", "guard", "tensors_near"]
