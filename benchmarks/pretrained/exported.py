"""A workload as PyTorch exports it to ONNX at fixed shapes. Another process does that, once."""

import hashlib
import importlib.metadata
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.pretrained import hub

_SOURCES = ("bert.py", "resnet.py", "workloads.py", "to_onnx.py")


def exported(*request):
    """The model's path, and its inputs by name."""
    sources = [Path(__file__).with_name(name).read_text() for name in _SOURCES]
    key = json.dumps([request, sources, importlib.metadata.version("torch")])
    folder = hub.cache_folder("onnx") / hashlib.sha256(key.encode()).hexdigest()[:16]
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            command = ["-m", "benchmarks.pretrained.to_onnx", draft, json.dumps(request)]
            subprocess.run([sys.executable, *command], check=True)
            draft.rename(folder)
    with np.load(folder / "inputs.npz") as inputs:
        return folder / "model.onnx", dict(inputs)
