"""Small PyTorch modules. Pickles name them by this file."""

import torch
from torch.utils._pytree import tree_leaves


def tensors_in(tree):
    """Those of objects too, such as a cache."""
    for x in tree_leaves(tree):
        if torch.is_tensor(x):
            yield x
        elif hasattr(x, "__dict__") and not callable(x):
            yield from tensors_in(vars(x))


class Of(torch.nn.Module):
    """`function(self, *args)` as a module with these members."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def convnet():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(1, 2, 3), torch.nn.BatchNorm2d(2), torch.nn.ReLU()
    pooling = torch.nn.MaxPool2d(2), torch.nn.Flatten()
    return torch.nn.Sequential(*layers, *pooling, torch.nn.Linear(8, 3)).double()


class Memory:
    def __init__(self):
        self.rows, self.calls = [], 0


class Remembering(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm = torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)
        self.second = torch.nn.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight

    def forward(self, x, memory=None):
        memory = memory or Memory()
        y = self.second(self.norm(self.first(x)))
        memory.rows, memory.calls = [y + sum(memory.rows)], memory.calls + 1
        return memory.rows[0] / memory.calls, memory


NOTED = []


def note(moment, *arguments):
    NOTED.append(moment)
