"""Everything that needs a GPU: the suite on cupy and on jax, then benchmarks beside PyTorch.

It installs nothing and needs no network. Each stage runs even if an earlier one failed.
"""

import argparse
import importlib.util
import os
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


def stages(out, quick):
    """Each stage's name, and either its arguments for Python or the reason it cannot run."""
    check = ["-m", "plugrad.cli", "check", *["--quick"] * quick]
    yield "backends", ["-m", "plugrad.cli", "backends"]
    for backend in ("cupy", "jax"):
        gpus = gpus_of(backend)
        if not gpus:
            yield backend, pg.backend_info(backend).unavailable or f"{backend} sees no GPU"
        for gpu in gpus[:2]:  # a second one shows that nothing assumes the first
            name = f"{backend}-{gpu.replace(':', '')}"
            yield name, [*check, backend, "--device", gpu, "--json", out / f"{name}.json"]
    yield "tests", ["-m", "pytest", "tests/backends/cupy/test_on_gpu.py"]
    contenders = ["cupy-jit", "cupy-eager"]
    if gpus_of("jax"):
        contenders += ["jax-jit", "jax.jit"]
    if torch_has_gpu():
        contenders += ["torch-cuda", "torch.compile-cuda"]
    else:
        yield "torch", "PyTorch is missing or sees no GPU"
    benchmarks = ["-m", "benchmarks", "--fresh", "--out", out, "-s", "steps", "-c", *contenders]
    yield "benchmarks", [*benchmarks, *["--rounds", "1"] * quick]


def run(name, arguments, out):
    """Run one stage, keep its output, and say how it went."""
    if isinstance(arguments, str):
        return f"not run: {arguments}"
    log = out / f"{name}.log"
    with log.open("w") as file:
        command = [sys.executable, *arguments]
        failed = subprocess.run(command, cwd=ROOT, stdout=file, stderr=file).returncode
    return f"FAILED: see {log}" if failed else "passed"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/gpu"), help="folder for results")
    parser.add_argument("--quick", action="store_true", help="fewer checks and shorter timings")
    options = parser.parse_args()
    # JAX would take 75% of the GPU's memory in every process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if reason := pg.backend_info("cupy").unavailable:
        sys.exit(reason)
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    summary = []
    for name, arguments in stages(out, options.quick):
        summary.append(f"{name}: {run(name, arguments, out)}")
        print(summary[-1], flush=True)
        (out / "summary.txt").write_text("\n".join(summary) + "\n")
    sys.exit(any(": FAILED" in line for line in summary))


if __name__ == "__main__":
    main()
