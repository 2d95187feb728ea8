"""Tensors that share their elements.

| File | Job |
|---|---|
| `cuts` | the ops that take a part of an array, and how to put that part back |
| `views` | tensors that hold a base and a cut, and no elements of their own |
| `copies` | scalars and the other copies, some of which pass a write on |
| `writes` | carrying a write to the tensor that has the elements |
| `sharing` | making two tensors share, or part |

Values stay immutable, so the tape, the transforms and the backends know nothing of this.
"""
