"""Time plugrad beside its peers. Writes a Markdown report, a chart and the numbers as JSON."""

import argparse
import contextlib
import importlib.metadata
import json
import os
import platform
import sys
import time
from pathlib import Path

from benchmarks import pretrained, report
from benchmarks.contest import DISAGREES
from benchmarks.elementwise import FUNCTIONS
from benchmarks.imported.section import JOBS
from benchmarks.libraries import CONTENDERS, GPU_CONTENDERS
from benchmarks.pretrained.section import PARTS
from benchmarks.scientific import PROGRAMS
from benchmarks.sections import SECTIONS
from benchmarks.workloads import WORKLOADS


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    workloads, on_cpu = (
        [*WORKLOADS, *PARTS],
        list(CONTENDERS | pretrained.CONTENDERS | dict.fromkeys(JOBS["epoch"])),
    )
    add("-w", "--workloads", nargs="+", choices=workloads, default=workloads)
    add("-p", "--programs", nargs="+", choices=list(PROGRAMS), default=list(PROGRAMS))
    add("-f", "--functions", nargs="+", choices=list(FUNCTIONS), default=list(FUNCTIONS))
    add("-c", "--contenders", nargs="+", choices=[*on_cpu, *GPU_CONTENDERS], default=on_cpu)
    add("-s", "--sections", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    add("--without", nargs="+", choices=on_cpu, default=[], help="leave these out")
    add("--odd", action="store_true", help="use awkward sizes instead of round ones")
    add("--rounds", type=int, default=12, help="turns that each contender gets")
    add("--seconds", type=float, default=0.1, help="length of a turn")
    add("--time-limit", type=float, default=120, help="seconds allowed to one compilation")
    add("--budget", type=float, default=float("inf"), help="start no row after so many seconds")
    add("--out", type=Path, default=Path("build/benchmarks"), help="folder for the results")
    add("--fresh", action="store_true", help="drop the folder's earlier results, not merge them")
    options = parser.parse_args()
    options.contenders = [name for name in options.contenders if name not in options.without]
    options.parts = [name for name in options.workloads if name in PARTS]
    options.workloads = [name for name in options.workloads if name in WORKLOADS]
    return options


def describe_machine():
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    facts = [f"{cores} cores of {platform.machine()}", f"Python {platform.python_version()}"]
    for package in ("plugrad", "numpy", "torch", "jax", "autograd", "onnxruntime", "openvino"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            facts.append(f"{package} {importlib.metadata.version(package)}")
    return ", ".join(facts) + "."


def measure(options):
    deadline = time.monotonic() + options.budget
    for section in options.sections:
        with contextlib.closing(SECTIONS[section](options)) as rows:
            for key, row in rows:
                table, name = key if isinstance(key, tuple) else (section, key)
                yield table, name, row
                if time.monotonic() > deadline:
                    return


def main():
    options = parse_arguments()
    # An installed library has its bytecode cached, so let a checkout cache its own.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    options.out.mkdir(parents=True, exist_ok=True)
    stem = options.out / ("odd" if options.odd else "round")
    store = stem.with_suffix(".json")
    results = json.loads(store.read_text()) if store.exists() and not options.fresh else {}
    results["machine"] = describe_machine()
    agreed = True
    try:
        for table, name, row in measure(options):
            print(table, name, row, file=sys.stderr)
            agreed &= DISAGREES not in row.values()
            results.setdefault(table, {}).setdefault(name, {}).update(row)
            store.write_text(json.dumps(results, indent=1))
            stem.with_suffix(".md").write_text(report.markdown(results))
    finally:
        print(report.markdown(results))
        if "steps" in results:
            report.chart(results["steps"], stem.with_suffix(".png"))
    sys.exit(0 if agreed else "the results disagree")


if __name__ == "__main__":
    main()
