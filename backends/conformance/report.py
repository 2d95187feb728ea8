"""The outcome of a run, as a table for people and as JSON."""

from __future__ import annotations

import collections
import json
import shlex
from collections.abc import Sequence
from typing import NamedTuple

STATUSES = ("native", "decomposed", "on the host", "passed", "skipped", "failed")


class Result(NamedTuple):
    """The outcome for one op or other check. An op's status says how it ran, unless it failed."""

    family: str
    name: str
    status: str
    gaps: Sequence[str] = ()
    """Dtypes that the backend declares missing, and that part of the check needed."""
    detail: str = ""


class Report(NamedTuple):
    """The results of the suite on one device of one backend."""

    backend: str
    device: str
    results: Sequence[Result]
    running: str = ""
    """While the run is unfinished, the check that it has reached, as "family/name"."""

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status == "failed"]

    def explain(self, result: Result) -> str:
        """A failure, with the command that repeats it."""
        command = ["plugrad", "check", self.backend, "--device", self.device, "--only", result.name]
        heading = f"FAILED {result.family}/{result.name}"
        return f"{heading}: {result.detail}\n  repeat:   {shlex.join(command)}"

    def table(self) -> str:
        """Counts by family, and the declared gaps that each met."""
        groups = collections.defaultdict(list)
        for result in self.results:
            groups[result.family].append(result)
        width = max(map(len, ["family", *groups]))
        lines = ["  ".join(["family".ljust(width), *STATUSES, "declared gaps"])]
        for family, results in [*groups.items(), ("total", list(self.results))]:
            counts = collections.Counter(result.status for result in results)
            cells = [str(counts[status] or "-").rjust(len(status)) for status in STATUSES]
            gaps = ", ".join(sorted({gap for result in results for gap in result.gaps}))
            lines.append("  ".join([family.ljust(width), *cells, gaps]).rstrip())
        return "\n".join(lines)

    def to_json(self) -> str:
        results = [result._asdict() for result in self.results]
        passed = not self.failures and not self.running
        summary = {"backend": self.backend, "device": self.device, "passed": passed}
        return json.dumps({**summary, "running": self.running, "results": results}, indent=2) + "\n"

    def summary(self) -> str:
        """The table, what was skipped, and the verdict."""
        skips = [f"skipped {r.name}: {r.detail}" for r in self.results if r.status == "skipped"]
        count = len(self.failures)
        verdict = f"{count} of {len(self.results)} checks failed" if count else "no check failed"
        if self.running:
            verdict = f"stopped at {self.running}; until then, {verdict}"
        parts = [self.table(), "\n".join(skips)]
        return "\n\n".join(filter(None, [*parts, f"{self.backend} on {self.device}: {verdict}"]))

    def __str__(self) -> str:
        return "\n\n".join([*map(self.explain, self.failures), self.summary()])
