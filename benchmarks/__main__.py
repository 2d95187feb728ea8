"""Time plugrad beside its peers. Writes a Markdown report, a chart and the numbers as JSON."""

import argparse
import contextlib
import copy
import itertools
import json
import math
import os
import sys
import time
import traceback
from pathlib import Path

from benchmarks import chart, machine, pretrained, report
from benchmarks.contest import DISAGREES
from benchmarks.libraries import CONTENDERS, GPU_CONTENDERS
from benchmarks.sections import DEFAULT, SECTIONS
from benchmarks.whole_jobs import JOBS

ON_CPU = list(CONTENDERS | pretrained.CONTENDERS | JOBS["epoch"])
ON_REQUEST = ("jax-eager", "jax", "autograd")  # slow to run, and never the fastest


def _listing():
    lines = ["sections and their workloads; those with * run by default:"]
    for name, section in SECTIONS.items():
        lines.append(f"  {name}{'*' * (name in DEFAULT)}  {' '.join(section.workloads)}")
    return "\n".join([*lines, "", "contenders:", f"  {' '.join([*ON_CPU, *GPU_CONTENDERS])}"])


def parse_arguments(arguments=None):
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=_listing(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, names = parser.add_argument, {"nargs": "+", "metavar": "NAME"}
    add("-s", "--sections", choices=list(SECTIONS), help="run these, in this order", **names)
    add("-w", "--workloads", help="only these workloads of the sections", **names)
    add("-c", "--contenders", choices=[*ON_CPU, *GPU_CONTENDERS], help="only these", **names)
    add("--without", choices=ON_CPU, default=[], help="leave these contenders out", **names)
    add("--all", action="store_true", help=f"every section, and also {', '.join(ON_REQUEST)}")
    add("--odd", action="store_true", help="use awkward sizes instead of round ones")
    add("--rounds", type=int, default=12, help="turns that each contender gets")
    add("--seconds", type=float, default=0.1, help="length of a turn")
    add("--time-limit", type=float, default=120, help="seconds allowed to one compilation")
    add("--budget", type=float, default=math.inf, help="start no workload after so many seconds")
    add("--out", type=Path, default=Path("build/benchmarks"), help="folder for the results")
    add("--fresh", action="store_true", help="drop the folder's earlier results, not merge them")
    add("--redraw", action="store_true", help="measure nothing: report on the folder's results")
    add("--chart", type=Path, metavar="FILE", help="write the chart here too")
    options = parser.parse_args(arguments)

    everything = list(dict.fromkeys([*DEFAULT, *SECTIONS]))
    options.sections = options.sections or (everything if options.all else DEFAULT)
    usual = [name for name in ON_CPU if options.all or name not in ON_REQUEST]
    options.contenders = [x for x in options.contenders or usual if x not in options.without]
    for name in options.workloads or ():
        homes = [title for title, section in SECTIONS.items() if name in section.workloads]
        if not set(homes) & set(options.sections):
            hint = f"add -s {homes[0]}" if homes else "-h lists the workloads"
            parser.error(f"none of the chosen sections has the workload {name}: {hint}")
    return options


def measure(options, problems):
    """Yields each row with its table and name. A section that fails does not end the run."""
    deadline = time.monotonic() + options.budget

    def in_time(_):
        return time.monotonic() < deadline

    for title in itertools.takewhile(in_time, options.sections):
        section, own = SECTIONS[title], copy.copy(options)
        chosen = [x for x in section.workloads if x in (options.workloads or section.workloads)]
        if options.workloads and not chosen:
            continue
        own.workloads = itertools.takewhile(in_time, chosen)
        try:
            with contextlib.closing(section.run(own)) as rows:
                for key, row in rows:
                    yield *(key if isinstance(key, tuple) else (title, key)), row
        except Exception:
            traceback.print_exc()
            problems.append(f"the section {title} failed")


def write(results, stem):
    """The report and the chart, beside the numbers."""
    stem.with_suffix(".md").write_text(report.markdown(results), "utf-8")
    if picture := chart.svg(results):
        stem.with_suffix(".svg").write_text(picture, "utf-8")
    else:
        stem.with_suffix(".svg").unlink(missing_ok=True)


def run(options, results, stem, problems):
    """Add to `results`, and store them after each row."""
    # An installed library has its bytecode cached, so let a checkout cache its own.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    options.out.mkdir(parents=True, exist_ok=True)
    start, earlier = time.monotonic(), results.get("minutes", [])
    results |= {"machine": machine.hardware(), "software": machine.software()}
    results["minutes"] = [*earlier, 0]
    for table, name, row in measure(options, problems):
        elapsed = time.monotonic() - start
        cells = ", ".join(f"{column}: {report.cell(x)}" for column, x in row.items())
        print(
            f"[{elapsed // 60:2.0f}:{int(elapsed % 60):02}] {table} {name}: {cells}",
            file=sys.stderr,
        )
        if DISAGREES in row.values():
            problems.append(f"the results of {name} in {table} disagree")
        results.setdefault(table, {}).setdefault(name, {}).update(row)
        results["minutes"][-1] = elapsed / 60
        stem.with_suffix(".json").write_text(json.dumps(results, indent=1))
        write(results, stem)


def main(arguments=None):
    options, problems = parse_arguments(arguments), []
    stem = options.out / ("odd" if options.odd else "round")
    store = stem.with_suffix(".json")
    if options.redraw:
        if not store.exists():
            sys.exit(f"there is nothing to redraw: {store} is missing")
        results = json.loads(store.read_text())
        write(results, stem)
    else:
        results = json.loads(store.read_text()) if store.exists() and not options.fresh else {}
        run(options, results, stem, problems)
    print(report.markdown(results))
    if options.chart:
        if picture := chart.svg(results):
            options.chart.write_text(picture, "utf-8")
        else:
            problems.append("there is no chart, since nothing of the headline was measured")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
