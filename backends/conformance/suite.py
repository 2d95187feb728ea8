"""Choosing checks and running them on a backend."""

from __future__ import annotations

import contextlib
import functools
import importlib
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

import plugrad as pg
from plugrad._internal import MissingDtypeError
from plugrad.backends.conformance.blame import origin, traceback_of
from plugrad.backends.conformance.offers import watching_offers
from plugrad.backends.conformance.ops import check_rows
from plugrad.backends.conformance.report import Report, Result
from plugrad.backends.conformance.table import Row, rows_of, sample_families
from plugrad.extend import KernelOffer, widest_float

# Modules whose `CHECKS` are plain functions, by name, that raise if the backend misbehaves.
# Those of the sweeps, which take the longest, accept the `modes` to run in.
SWEEPS = ("tails", "sums")
SCENARIOS = ("behaviour", "aliasing", "sizes", "rounding", "programs", "training", *SWEEPS)
_CHECK_EXTRA = ("hypothesis", "mpmath")
_OFFERS = "offers"
Scenario = Callable[..., None]


class UnknownCheckError(ValueError):
    """A check was asked for by a name that none has."""


def families() -> list[str]:
    """The names of the groups of checks."""
    return [*sample_families(), *SCENARIOS]


def check(
    backend: str,
    device: str | None = None,
    only: Collection[str] = (),
    *,
    quick: bool = False,
    progress: Callable[[str], object] | None = None,
    watch: Callable[[Report], object] | None = None,
) -> Report:
    """Run the conformance suite.

    Args:
        backend: The name of a registered backend.
        device: One of its devices; by default, the first.
        only: Names of families, ops or other checks to run instead of all.
        quick: Run only each op's plain cases eagerly, and everything under `jit`. This suits a
            backend that compiles even single ops.
        progress: Called with the name of each family as it starts.
        watch: Called before each check with the report so far, which a crash would lose.
    """
    only = [only] if isinstance(only, str) else only
    results: list[Result] = []

    def start(family: str, name: str) -> None:
        if watch:
            watch(Report(backend, target.name, list(results), f"{family}/{name}"))

    with _running_on(backend, device) as target, watching_offers(target.backend) as idle:
        for family, checks in _select(only).items():
            if progress:
                progress(family)
            if isinstance(checks, dict):
                for name, scenario in checks.items():
                    start(family, name)
                    results.append(_run_scenario(family, name, scenario, quick))
            else:
                results += check_rows(
                    family, checks, target, quick, functools.partial(start, family)
                )
    checked = {result.name for result in results}
    results += [_never_ran(offer) for offer in idle.values() if not only or offer.op in checked]
    return Report(backend, target.name, results)


def _never_ran(offer: KernelOffer) -> Result:
    detail = (
        f"the offered kernel {origin(offer.kernel)} never ran. "
        "List a Row that it accepts in `plugrad_samples`"
    )
    return Result(_OFFERS, offer.op, "skipped", detail=detail)


def _select(only: Collection[str]) -> dict[str, list[Row] | dict[str, Scenario]]:
    chosen: dict[str, list[Row] | dict[str, Scenario]] = {}
    known = set(families())
    for family in only if only and known.issuperset(only) else families():
        whole = not only or family in only
        if family in SCENARIOS:
            scenarios = _scenarios_of(family)
            known.update(scenarios)
            chosen[family] = {name: f for name, f in scenarios.items() if whole or name in only}
        else:
            rows = rows_of(family)
            known.update(row.op for row in rows)
            chosen[family] = [row for row in rows if whole or row.op in only]
    if unknown := sorted(set(only) - known):
        raise UnknownCheckError(
            f"no check is named {', '.join(unknown)}; "
            f"name an op, a check or one of the families {', '.join(families())}"
        )
    return {family: checks for family, checks in chosen.items() if checks}


def _scenarios_of(family: str) -> dict[str, Scenario]:
    def load(**options: Any) -> Any:
        return importlib.import_module(f"{__package__}.{family}")

    try:
        return dict(load().CHECKS)
    except ModuleNotFoundError as error:
        if error.name not in _CHECK_EXTRA:
            raise
        return {family: load}  # it fails again when it runs, and is reported as skipped


@contextlib.contextmanager
def _running_on(backend: str, device: str | None) -> Iterator[pg.Device]:
    with pg.use_backend(backend, device), pg.enable_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* runs on the host")  # the report says so
        target = pg.tensor(False).device
        default = pg.get_default_dtype()
        pg.set_default_dtype(widest_float(target))
        try:
            yield target
        finally:
            pg.set_default_dtype(default)


def _run_scenario(family: str, name: str, scenario: Scenario, quick: bool) -> Result:
    try:
        scenario(**{"modes": ["under jit"]} if quick and family in SWEEPS else {})
    except MissingDtypeError as error:
        return Result(family, name, "skipped", [error.dtype], f"it needs {error.dtype}")
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in _CHECK_EXTRA:
            return Result(family, name, "skipped", detail="it needs Hypothesis and mpmath")
        cause = "" if isinstance(error, AssertionError) else f"raised {type(error).__name__}: "
        notes = getattr(error, "__notes__", [])
        lines = [f"{cause}{error}", *notes, *([traceback_of(error)] if cause else [])]
        return Result(family, name, "failed", detail="\n".join(lines))
    return Result(family, name, "passed")


def pytest_suite(
    backend: str, device: str | None = None, *, quick: bool = False, only: Collection[str] = ()
) -> Callable[[str], None]:
    """The suite as a pytest test per family: `test_conformance = pytest_suite("name")`.

    `only` names the families to run instead of all.
    """
    import pytest

    @pytest.mark.parametrize("family", list(only) or families())
    def test_conformance(family: str) -> None:
        report = check(backend, device, [family], quick=quick)
        for result in report.results:
            if result.family == _OFFERS:
                warnings.warn(f"{result.name}: {result.detail}", stacklevel=1)
        if report.failures:
            pytest.fail("\n\n".join(map(report.explain, report.failures)), pytrace=False)
        if report.results and all(result.status == "skipped" for result in report.results):
            pytest.skip(report.results[0].detail)

    return test_conformance
