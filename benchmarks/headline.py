"""The few ratios that sum a run up: plugrad's time over a peer's, so that above 1 it loses."""

import statistics
from typing import NamedTuple

JOBS = {
    "epoch": "Fine-tuning MiniLM for an epoch",
    "epoch, eager": "Fine-tuning, without jit",
    "epoch, torch.compile": "Fine-tuning, as torch.compile's backend",
    "serve": "Serving MiniLM from 3 threads",
    "decode": "Decoding with SmolLM2 in a loop",
    "generate": "Decoding by model.generate",
    "text": "Training on text of changing sizes",
    "text, eager": "Text, without jit",
    "graphs": "Training on graphs of changing sizes",
    "graphs, eager": "Graphs, without jit",
}
FAMILIES = {
    "steps": "Small training steps",
    "scientific": "Scientific programs",
    "pretrained": "ResNet-18, MiniLM and SmolLM2",
    "mobile": "Mobile networks, one image",
}
PEERS = {
    "torch": "PyTorch",
    "torch.compile": "torch.compile",
    "jax.jit": "jax.jit",
    "jax": "JAX",
    "autograd": "autograd",
    "onnxruntime": "ONNX Runtime",
}


class Job(NamedTuple):
    title: str
    time: float
    empty_cache: float
    memory: float


class Family(NamedTuple):
    title: str
    peers: str
    ratios: list[float]

    @property
    def mean(self):
        return statistics.geometric_mean(self.ratios)


def numbers(row):
    """The cells that hold a result, and not the reason why there is none."""
    return {column: x for column, x in row.items() if not isinstance(x, str)}


def jobs(results):
    """Each whole job that has all its results, over PyTorch eager."""
    found = []
    for name, title in JOBS.items():
        row = numbers(results.get("jobs", {}).get(name, {}))
        if row.keys() >= {"torch", "plugrad", "empty cache"}:
            times = (row[column] / row["torch"] for column in ("plugrad", "empty cache"))
            found.append(Job(title, *times, row["plugrad MB"] / row["torch MB"]))
    return found


def families(results):
    """Each family's steps under jit, over the fastest peer. A peer is named if it had a result."""
    found = []
    for table, title in FAMILIES.items():
        rows = [numbers(row) for row in results.get(table, {}).values()]
        rows = [row for row in rows if "numpy-jit" in row and row.keys() & PEERS.keys()]
        ratios = [row["numpy-jit"] / min(row[x] for x in PEERS if x in row) for row in rows]
        peers = [name for peer, name in PEERS.items() if any(peer in row for row in rows)]
        if ratios:
            found.append(Family(f"{title} ({len(ratios)})", ", ".join(peers), ratios))
    return found


def gaps(results):
    """The results that the headline had to do without, each with its reason."""
    needed = {"plugrad", "empty cache", "numpy-jit", *PEERS}
    return [
        f"{column} on {name} ({reason})"
        for table in ("jobs", *FAMILIES)
        for name, row in results.get(table, {}).items()
        for column, reason in row.items()
        if column in needed and isinstance(reason, str)
    ]
