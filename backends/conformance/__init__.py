"""The suite that says whether a backend gives the same answers as every other."""

from plugrad.backends.conformance.report import Report, Result
from plugrad.backends.conformance.suite import check, families, pytest_suite
from plugrad.backends.conformance.table import Case, Draw, Row

__all__ = ["Case", "Draw", "Report", "Result", "Row", "check", "families", "pytest_suite"]
