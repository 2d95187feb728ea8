"""What the figures were measured on."""

import contextlib
import importlib.metadata
import os
import platform
import re
from pathlib import Path

PACKAGES = ("plugrad", "numpy", "torch", "jax", "autograd", "onnxruntime", "openvino", "diffrax")
VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2"}  # the widest first


def processor(cpuinfo):
    """A virtual machine may give only the brand, so the family and model follow it."""
    fields = dict(re.findall(r"(?m)^(.+?)[ \t]*: (.*)$", cpuinfo))
    name = fields.get("model name") or platform.processor() or platform.machine()
    details = [f"{x.split()[-1]} {fields[x]}" for x in ("cpu family", "model") if x in fields]
    details += [title for x, title in VECTORS.items() if x in fields.get("flags", "").split()][:1]
    return f"{name} ({', '.join(details)})" if details else name


def hardware():
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cpuinfo = Path("/proc/cpuinfo")
    return f"{cores} cores of {processor(cpuinfo.read_text() if cpuinfo.exists() else '')}"


def software():
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    return ", ".join(versions)
