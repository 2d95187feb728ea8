"""Batches from a data set: seeded, resumable, and shared out among ranks."""

from __future__ import annotations

import copy
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import _internal

__all__ = ["DataLoader", "TensorDataset"]

_SEEDS = 2**62
_latest_draw = [object()]  # `jit` guards it, so a call that drew a seed is not replayed

# PyTorch's options for samplers and worker processes, which are accepted only at these defaults.
_TORCH_DEFAULTS = {
    "batch_sampler": None,
    "generator": None,
    "in_order": True,
    "multiprocessing_context": None,
    "num_workers": 0,
    "persistent_workers": False,
    "pin_memory_device": "",
    "prefetch_factor": None,
    "sampler": None,
    "timeout": 0,
    "worker_init_fn": None,
}


class TensorDataset:
    """Arrays or tensors of one length. Example `i` is the tuple of their rows `i`."""

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(x if isinstance(x, pg.Tensor) else np.asarray(x) for x in tensors)
        lengths = [len(x) for x in self.tensors]
        if len(set(lengths)) != 1:
            raise ValueError(f"TensorDataset needs arrays of one length, not of lengths {lengths}")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(x[index] for x in self.tensors)


class DataLoader:
    """Iterates over a data set in batches of tensors. Each loop over it is one epoch.

    Args:
        dataset: An array, a `TensorDataset`, or anything else with `len` and indexing. Examples
            may be tuples or dicts.
        batch_size: Examples in a batch, over all ranks together.
        shuffle: Take each epoch in a new order, which depends only on `seed` and the epoch.
        drop_last: Leave out a last batch that is not full.
        collate_fn: Makes a batch from a list of examples. The default stacks them.
        seed: The same on every rank. By default the first loop draws one from `pg.random`.
        rank: Which part of each batch this process takes.
        world_size: The number of parts. Every rank gets the same number of batches.
        pin_memory: Changes nothing.
        unused: PyTorch's other options, at their defaults, such as `num_workers=0`.

    Attributes:
        epoch: The epoch that the next batch belongs to, from 0.
        weight: The latest batch's size on this rank over the mean size on all ranks. Scale a mean
            loss by it, and the ranks' average gradient is that of the whole batch. A rank for
            which no example is left repeats one, with weight 0.

    >>> loader = nn.data.DataLoader(nn.data.TensorDataset(np.arange(5), np.ones(5)), batch_size=2)
    >>> [x.tolist() for x, y in loader]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = False,
        *,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        seed: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        pin_memory: bool = False,
        **unused: Any,
    ) -> None:
        for name, value in unused.items():
            if name not in _TORCH_DEFAULTS:
                raise TypeError(f"DataLoader() got an unexpected keyword argument {name!r}")
            if not isinstance(value, int | str | None) or value != _TORCH_DEFAULTS[name]:
                raise TypeError(
                    f"DataLoader: only {name}={_TORCH_DEFAULTS[name]!r} is supported. It loads in "
                    "this process, in an order set by shuffle, seed, rank and world_size"
                )
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(f"DataLoader: a {type(dataset).__name__} has no len() or no indexing")
        if isinstance(dataset, tuple) and dataset and all(map(_is_array, dataset)):
            raise TypeError(
                "DataLoader: pass TensorDataset(x, y) for (x, y), or a list of examples"
            )
        if not 0 <= rank < world_size:
            raise ValueError(f"DataLoader: there is no rank {rank} among {world_size}")
        if operator.index(batch_size) < world_size:
            raise ValueError(f"DataLoader: batch_size must be at least {world_size}: {batch_size}")
        if seed is not None and operator.index(seed) < 0:
            raise ValueError(f"DataLoader: seed must not be negative: {seed}")
        self.dataset, self.batch_size, self.shuffle = dataset, batch_size, shuffle
        self.drop_last, self.collate_fn, self.seed = drop_last, collate_fn, seed
        self.rank, self.world_size = rank, world_size
        self.epoch, self.weight = 0, 1.0
        self._position, self._resuming = 0, False
        self._owes_draw = seed is None

    def __len__(self) -> int:
        return len(self._starts(0))

    def _starts(self, position: int) -> range:
        shortest = self.batch_size if self.drop_last else 1
        return range(position, len(self.dataset) - shortest + 1, self.batch_size)

    def _mpi_job(self) -> Any:
        """`optim.distributed`, if the loader's ranks are its ranks. Importing it joins the job."""
        job = sys.modules.get("plugrad.optim.distributed")
        is_ours = job and (job.rank(), job.world_size()) == (self.rank, self.world_size)
        return job if is_ours else None

    def _seed_from(self, generator: pg.random.Generator) -> int:
        """The seed, if there is one, or else a new one. Either way `generator` moves on."""
        with _internal.eagerly():
            drawn = int(generator.integers(_SEEDS))
        if self.seed is not None:
            return self.seed
        if self.world_size == 1 or self._mpi_job():
            return drawn
        # These ranks cannot ask each other, and may be seeded apart. But they count alike.
        default: Any = pg.random.default_generator()
        return int(default._take_turn((self.rank, self.world_size, len(self.dataset))))

    def _take_draw(self) -> None:
        """Settle the seed. This costs one draw, whether or not a state dict has foreseen it."""
        seed = self._seed_from(pg.random.default_generator())
        if job := self._mpi_job():
            with _internal.eagerly():
                seed = int(job.broadcast(pg.tensor(seed, backend="numpy")))
        _internal.guard(_latest_draw)
        self.seed, self._owes_draw, _latest_draw[0] = seed, False, object()

    def _order(self, epoch: int) -> np.ndarray:
        if not self.shuffle:
            return np.arange(len(self.dataset))
        # NumPy keeps the raw bits the same across releases, but not `permutation`.
        bits = np.random.PCG64([self.seed or 0, epoch]).random_raw(len(self.dataset))
        return np.argsort(bits, kind="stable")

    def __iter__(self) -> Iterator[Any]:
        _internal.guard(vars(self))  # under `jit`, so that the same batch is not replayed
        if self.shuffle and (self._owes_draw or self.seed is None):
            self._take_draw()
        if self._position and not (self._resuming and self._starts(self._position)):
            self.epoch, self._position = self.epoch + 1, 0
        self._resuming = False
        epoch, order, starts = self.epoch, self._order(self.epoch), self._starts(self._position)
        for start in starts:
            whole = order[start : start + self.batch_size]
            own = np.array_split(whole, self.world_size)[self.rank]
            batch = self._fetch(own if len(own) else whole[:1])
            self.weight = len(own) * self.world_size / len(whole)
            last = start == starts[-1]
            self.epoch, self._position = (epoch + 1, 0) if last else (epoch, start + len(whole))
            yield batch

    def _fetch(self, indices: np.ndarray) -> Any:
        # A subclass of TensorDataset may transform examples, and expects one at a time.
        if not self.collate_fn and (type(self.dataset) is TensorDataset or _is_array(self.dataset)):
            return pg.tree_map(pg.asarray, self.dataset[indices])
        return (self.collate_fn or _collate)([self.dataset[i] for i in indices.tolist()])

    def state_dict(self) -> dict[str, int]:
        """Where the next batch starts. Any rank's state serves for all."""
        if self.shuffle and self.seed is None:
            # From a copy, so that it does not matter whether the generator's state is taken first.
            self.seed = self._seed_from(copy.deepcopy(pg.random.default_generator()))
        place = {"epoch": self.epoch, "position": self._position}
        return {**place, "seed": int(self.seed or 0), "examples": len(self.dataset)}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Have the next loop go on from `state`, whatever the batch size and number of ranks."""
        if state["examples"] != len(self.dataset):
            raise ValueError(
                f"DataLoader: the state is for {state['examples']} examples, "
                f"but this data set has {len(self.dataset)}"
            )
        self.seed, self.epoch, self._position = state["seed"], state["epoch"], state["position"]
        self._resuming = True
        self._owes_draw &= not (self.epoch or self._position)


def _is_array(x: Any) -> bool:
    return isinstance(x, pg.Tensor | np.ndarray)


def _collate(examples: list[Any]) -> Any:
    def stack(*parts: Any) -> Any:
        if isinstance(parts[0], str | bytes):
            return list(parts)
        if len(shapes := {x.shape if _is_array(x) else np.shape(x) for x in parts}) > 1:
            raise ValueError(
                f"DataLoader: cannot stack examples of shapes {sorted(shapes)}; "
                "pass a collate_fn that pads them"
            )
        return pg.stack(parts) if isinstance(parts[0], pg.Tensor) else pg.asarray(list(parts))

    return pg.tree_map(stack, *examples)
