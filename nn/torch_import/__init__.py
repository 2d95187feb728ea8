"""Running PyTorch's code: `nn.from_torch`, and `torch.compile(model, backend="plugrad")`.

| Files | Job |
|---|---|
| `aten/`, `calls`, `inference` | the table from ATen ops to ours, and PyTorch's rules around it |
| `kernels` | PyTorch's own kernel for an op that the table lacks |
| `wrapped`, `sizes`, `arrays` | our tensors, free sizes and arrays in the form of PyTorch's |
| `interception`, `questions`, `scope` | the two hooks that catch what its code does to them |
| `custom_functions`, `diversions`, `versions` | what passes neither hook, and a check of it all |
| `module`, `copying`, `detours`, `saving` | the module that `from_torch` returns |
| `crossing`, `containers`, `layouts`, `records` | the arguments and results of its calls |
| `compiler`, `lending` | the backend of `torch.compile`, and programs on PyTorch's memory |
| `whole` | a graph with derivatives of our own |
| `decompositions`, `sides`, `stretches` | any other graph, shared between the two libraries |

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
    """A copy of a PyTorch module as one of ours, which runs its code on our tensors.

    It has the original's attributes, methods and hooks, and its names for parameters and buffers.
    `torch_state_dict()` gives the weights in a form that the original loads.

    Args:
        example_args: The arguments of one call, or a single one. If they and the parameters have
            one floating dtype, all floating input is cast to it. By default only float64 is.
        example_kwargs: Its keyword arguments.

    >>> import torch
    >>> original = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU())
    >>> model = nn.from_torch(original)
    >>> model(pg.ones((4, 3))).shape, list(model.state_dict())
    ((4, 2), ['0.weight', '0.bias'])
    >>> original.load_state_dict(model.torch_state_dict())
    <All keys matched successfully>
    """
    from plugrad.nn.torch_import.module import imported

    return imported(module, (example_args, dict(example_kwargs or {})))
