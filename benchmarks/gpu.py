"""Everything that needs a GPU: the suite on cupy and on jax, then benchmarks beside PyTorch.

It installs nothing and needs no network. Each stage runs even if an earlier one failed.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import plugrad as pg

ROOT = Path(__file__).parent.parent


def gpus_of(backend):
    return [device for device in pg.backend_info(backend).devices if device.startswith("gpu")]


def torch_has_gpu():
    if importlib.util.find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()


def python(*arguments):
    return [sys.executable, *arguments]


def stages(out, quick):
    """Each stage's name, and either its command or the reason it cannot run."""

    def check(name, backend, gpu):
        options = ["--device", gpu, "--json", out / f"{name}.json", *["--quick"] * quick]
        return python("-m", "plugrad.cli", "check", backend, *options)

    yield "card", ["nvidia-smi"] if shutil.which("nvidia-smi") else "nvidia-smi is missing"
    yield "backends", python("-m", "plugrad.cli", "backends")
    for backend in ("cupy", "jax"):
        gpus = gpus_of(backend)
        if not gpus:
            yield backend, pg.backend_info(backend).unavailable or f"{backend} sees no GPU"
        for gpu in gpus[:2]:  # a second one shows that nothing assumes the first
            name = f"{backend}-{gpu.replace(':', '')}"
            yield name, check(name, backend, gpu)
    yield "cupy-graphs", ["env", "PLUGRAD_CUDA_GRAPHS=1", *check("cupy-graphs", "cupy", "gpu:0")]
    yield "tests", python("-m", "pytest", "tests/backends/cupy/test_on_gpu.py")
    contenders = ["cupy-jit", "cupy-graphs", "cupy-eager"]
    if gpus_of("jax"):
        contenders += ["jax-jit", "jax.jit"]
    if torch_has_gpu():
        contenders += ["torch-cuda", "torch.compile-cuda"]
    else:
        yield "torch", "PyTorch is missing or sees no GPU"
    options = ["--fresh", "--out", out, "-s", "steps", "-c", *contenders]
    yield "benchmarks", python("-m", "benchmarks", *options, *["--rounds", "1"] * quick)


def run(name, command, out):
    """Run one stage, keep its output, and say how it went."""
    if isinstance(command, str):
        return f"not run: {command}"
    log = out / f"{name}.log"
    with log.open("w") as file:
        failed = subprocess.run(command, cwd=ROOT, stdout=file, stderr=file).returncode
    return f"FAILED: see {log}" if failed else "passed"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/gpu"), help="folder for results")
    parser.add_argument("--quick", action="store_true", help="fewer checks and shorter timings")
    options = parser.parse_args()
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
    sys.exit(any(": FAILED" in line for line in summary))


if __name__ == "__main__":
    main()
