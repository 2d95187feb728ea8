"""Running PyTorch's graphs: `nn.from_torch`, and `torch.compile(model, backend="plugrad")`.

| File | Job |
|---|---|
| `aten/` | the table from ATen ops to ours, which imports no PyTorch |
| `decompositions` | has PyTorch rewrite the ops that the table lacks |
| `program` | turns a graph of ATen ops into a function of our tensors |
| `module`, `export` | `from_torch`: the module, and a graph for each kind of call |
| `outputs`, `records` | the containers and objects that a call returns |
| `gradients`, `custom_functions` | keep what `torch.export` forgets about derivatives |
| `substitutes` | stands in for calls that `torch.export` refuses |
| `compiler`, `lending` | the backend of `torch.compile`, and arrays that cross uncopied |
| `arrays` | tensors and dtypes from one library to the other |

Nothing here imports PyTorch before it is called.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

    from plugrad.nn.torch_import.module import Imported


def from_torch(
    module: torch.nn.Module, example_args: Any = (), example_kwargs: Mapping[str, Any] | None = None
) -> Imported:
    """A PyTorch module as one of ours, with copies of its parameters and buffers, named alike.

    `torch.export` traces it now, and again when a call needs another graph: for the other of
    `train()` and `eval()`, or for other arguments. The original is left as it is.
    `torch_state_dict()` gives the weights in a form that the original loads.

    Args:
        example_args: The arguments of one call, as a tuple; or a single one.
        example_kwargs: Its keyword arguments.

    Raises:
        NotImplementedError: Lists every op that plugrad lacks, with the lines that use it.

    >>> import torch
    >>> original = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU())
    >>> model = nn.from_torch(original, (torch.ones(4, 3),))
    >>> model(pg.ones((4, 3))).shape, list(model.state_dict())
    ((4, 2), ['0.weight', '0.bias'])
    >>> original.load_state_dict(model.torch_state_dict())
    <All keys matched successfully>
    """
    from plugrad.nn.torch_import.module import imported

    return imported(module, (example_args, dict(example_kwargs or {})))
