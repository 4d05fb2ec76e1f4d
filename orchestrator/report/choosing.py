"""Which report an experiment gets."""

from pkgutil import resolve_name
from typing import Any

from orchestrator.kinds import kind_of
from orchestrator.plan.spec import Spec
from orchestrator.report.interface import Report


def report_for(spec: Spec) -> Report[Any]:
    """The report on this kind of experiment. Only that one is imported, with its libraries."""
    report: Report[Any] = resolve_name(kind_of(spec).report)
    return report
