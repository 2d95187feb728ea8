"""Connectionist temporal classification (Graves et al., 2006)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

import plugrad as pg
from plugrad import Tensor, extend
from plugrad._sizes import message
from plugrad.nn.functional.arguments import (
    beside,
    checked_indices,
    floating,
    in_full_precision,
    integers,
)
from plugrad.nn.functional.loss_arguments import reduced
from plugrad.nn.functional.resizing import pad

Lengths: TypeAlias = Tensor | Sequence[int] | int


def _lengths(name: str, given: Lengths, x: Tensor, most: int) -> Tensor:
    lengths = beside(given, x).flatten()
    if lengths.size != x.shape[1]:
        raise ValueError(f"ctc_loss: {x.shape[1]} examples need as many {name}, not {lengths.size}")
    lengths = integers("ctc_loss", name, lengths)
    text = message("ctc_loss: " + name + " must be from 0 to {}", most)
    extend.raise_if((lengths < 0) | (lengths > most), ValueError, text)
    return lengths


def _as_rows(targets: Tensor, lengths: Tensor, longest: int) -> Tensor:
    """Targets that were given end to end, as one row for each example."""
    message = f"ctc_loss: target_lengths must add up to the {targets.size} targets given"
    extend.raise_if(pg.sum(lengths) != targets.size, ValueError, message)
    places = (pg.cumsum(lengths) - lengths)[:, None] + pg.arange(longest, device=targets.device)
    return pg.take(targets, pg.minimum(places, targets.size - 1))


def _log_likelihoods(
    x: Tensor, labels: Tensor, frames: Tensor, counts: Tensor, blank: int
) -> Tensor:
    """The forward algorithm, over states that alternate between a blank and the next label."""
    woven = pg.stack([pg.full_like(labels, blank), labels], axis=-1).flatten(1)
    states = pad(woven, (0, 1), value=blank)
    may_skip = states != pad(states, (2, -2), value=blank)  # the blank between unequal labels
    places = pg.arange(states.shape[1], device=x.device)

    def advance(paths: Tensor, frame: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        time, emissions = frame
        stepping, skipping = (pad(paths, (n, -n), value=-math.inf) for n in (1, 2))
        ways = pg.stack([paths, stepping, pg.where(may_skip, skipping, -math.inf)])
        return pg.where((time < frames)[:, None], pg.logsumexp(ways, 0) + emissions, paths), None

    start = pg.where(places == 0, pg.zeros_like(states, x.dtype), -math.inf)
    emissions = pg.take_along_axis(x, states[None], axis=2)
    paths, _ = pg.scan(advance, start, (pg.arange(x.shape[0], device=x.device), emissions))
    last = 2 * counts[:, None]
    return pg.logsumexp(pg.where((places == last) | (places == last - 1), paths, -math.inf), 1)


@in_full_precision
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negative log-probability of all the alignments of each target with its frames.

    Args:
        log_probs: Of shape (frames, N, C), or (frames, C).
        targets: Of shape (N, longest); or end to end, for which `jit` needs `target_lengths` as
            a list.
        reduction: "mean" first divides each loss by its target's length.
        zero_infinity: Whether a target too long for its frames costs 0, not infinity.
    """
    given = floating(beside(log_probs, targets))
    x, labels = given[:, None] if given.ndim == 2 else given, beside(targets, given)
    if x.ndim != 3 or not labels.ndim or labels.shape[:-1] not in ((), x.shape[1:2]):
        raise ValueError(
            "ctc_loss: expected log-probabilities of shape (frames, N, C) and targets of shape "
            f"(N, longest) or (total,); got {given.shape} and {labels.shape}"
        )
    if not 0 <= blank < x.shape[2]:
        raise ValueError(f"ctc_loss: blank {blank} is not one of the {x.shape[2]} classes")
    frames = _lengths("input_lengths", input_lengths, x, x.shape[0])
    counts = _lengths("target_lengths", target_lengths, x, labels.shape[-1])
    if given.ndim == 2:
        labels = labels.reshape((1, labels.size))
    elif labels.ndim == 1:
        labels = _as_rows(labels, counts, int(np.max(target_lengths)))
    used = pg.arange(labels.shape[1], device=x.device) < counts[:, None]
    labels = checked_indices("ctc_loss", pg.where(used, labels, blank), x.shape[2])
    losses = -_log_likelihoods(x, labels, frames, counts, blank)
    if zero_infinity:
        losses = pg.where(losses == math.inf, 0, losses)
    if reduction == "mean":
        losses = losses / pg.maximum(counts, 1)
    return reduced(losses.reshape(given.shape[1:-1]), reduction)
