"""Everything that needs a GPU: the suite on cupy and on jax, then benchmarks beside PyTorch.

It installs nothing and needs no network. Each stage runs even if an earlier one failed, and the
script succeeds only if every stage ran and passed.
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import plugrad as pg

ROOT = Path(__file__).parent.parent
PASSED = "passed"


def gpus_of(backend):
    return [device for device in pg.backend_info(backend).devices if device.startswith("gpu")]


def is_installed(module):
    return importlib.util.find_spec(module) is not None


def torch_has_gpu():
    if not is_installed("torch"):
        return False
    import torch

    return torch.cuda.is_available()


def python(*arguments):
    return [sys.executable, *arguments]


def stages(out, quick):
    """Each stage's name, and either its command or the reason it cannot run."""

    def check(name, backend, gpu, *variables):
        if not (is_installed("hypothesis") and is_installed("mpmath")):
            return "the suite would skip checks without Hypothesis and mpmath"
        options = ["--device", gpu, "--json", out / f"{name}.json", *["--quick"] * quick]
        return ["env", *variables, *python("-m", "plugrad.cli", "check", backend, *options)]

    yield "card", ["nvidia-smi"] if shutil.which("nvidia-smi") else "nvidia-smi is missing"
    yield "backends", python("-m", "plugrad.cli", "backends")
    for backend in ("cupy", "jax"):
        gpus = gpus_of(backend)
        if not gpus:
            yield backend, pg.backend_info(backend).unavailable or f"{backend} sees no GPU"
        for gpu in gpus[:2]:  # a second one shows that nothing assumes the first
            name = f"{backend}-{gpu.replace(':', '')}"
            yield name, check(name, backend, gpu)
    yield "cupy-graphs", check("cupy-graphs", "cupy", "gpu:0", "PLUGRAD_CUDA_GRAPHS=1")
    # The suite has run above, and importing models needs a newer PyTorch than CUDA 12 has.
    ignored = ["--ignore=tests/backends/conformance", "--ignore=tests/nn/torch_import"]
    yield "tests", python("-m", "pytest", "--cupy=gpu", *ignored, *["-m", "not slow"] * (not quick))
    contenders = ["cupy-jit", "cupy-graphs", "cupy-eager"]
    if gpus_of("jax"):
        contenders += ["jax-jit", "jax.jit"]
    if torch_has_gpu():
        contenders += ["torch-cuda", "torch.compile-cuda"]
    else:
        yield "torch", "PyTorch is missing or sees no GPU"
    options = ["--fresh", "--out", out, "-s", "steps", "-c", *contenders]
    yield "benchmarks", python("-m", "benchmarks", *options, *["--rounds", "1"] * quick)


def untimed(out):
    """A contender that crashes or runs out of time only leaves a note in the benchmarks' table."""
    store = out / "round.json"
    rows = json.loads(store.read_text()).get("steps") if store.exists() else None
    if not rows:
        return ["any workload"]
    cells = ((f"{name} on {load}", x) for load, row in rows.items() for name, x in row.items())
    return [f"{place} ({x})" for place, x in cells if isinstance(x, str)]


def run(name, command, out):
    """Run one stage, keep its output, and say how it went."""
    if isinstance(command, str):
        return f"NOT RUN: {command}"
    log = out / f"{name}.log"
    with log.open("w") as file:
        failed = subprocess.run(command, cwd=ROOT, stdout=file, stderr=file).returncode
    if failed:
        return f"FAILED: see {log}"
    if name == "benchmarks" and (gaps := untimed(out)):
        return f"NOT RUN: there is no time for {', '.join(gaps)}; see {log}"
    return PASSED


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/gpu"), help="folder for results")
    parser.add_argument("--quick", action="store_true", help="fewer checks and shorter timings")
    options = parser.parse_args(arguments)
    # JAX would take 75% of the GPU's memory in every process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ["PLUGRAD_CUDA_GRAPHS"] = "0"  # but for the stages that ask for them
    if reason := pg.backend_info("cupy").unavailable:
        sys.exit(reason)
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    summary = []
    for name, command in stages(out, options.quick):
        summary.append(f"{name}: {run(name, command, out)}")
        print(summary[-1], flush=True)
        (out / "summary.txt").write_text("\n".join(summary) + "\n")
    sys.exit(not all(line.endswith(f": {PASSED}") for line in summary))


if __name__ == "__main__":
    main()
