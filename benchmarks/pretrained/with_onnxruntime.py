"""ONNX Runtime, on PyTorch's export at fixed shapes. Another process exports, and only once."""

import hashlib
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.pretrained import hub
from benchmarks.pretrained.step import Step

_SOURCES = ("bert.py", "resnet.py", "workloads.py", "to_onnx.py")


def _exported(*request):
    """The folder with the model and its inputs."""
    sources = [Path(__file__).with_name(name).read_text() for name in _SOURCES]
    key = json.dumps([request, sources, importlib.metadata.version("torch")])
    folder = hub.cache_folder("onnx") / hashlib.sha256(key.encode()).hexdigest()[:16]
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            command = ["-m", "benchmarks.pretrained.to_onnx", draft, json.dumps(request)]
            subprocess.run([sys.executable, *command], check=True)
            draft.rename(folder)
    return folder


class Library:
    def build(self, workload, odd, **sizes):
        folder, settings = _exported(workload, odd, sizes), onnxruntime.SessionOptions()
        if hasattr(os, "sched_getaffinity"):  # by itself it counts the whole machine's cores
            settings.intra_op_num_threads = len(os.sched_getaffinity(0))
        session = onnxruntime.InferenceSession(folder / "model.onnx", settings)
        with np.load(folder / "inputs.npz") as inputs:
            feed = dict(inputs)
        return Step(session.run, [(None, feed)], lambda outputs: outputs[0])
