"""Which report an experiment gets."""

from typing import Any

from orchestrator.plan.spec import Spec
from orchestrator.report.interface import Report


def report_for(spec: Spec) -> Report[Any]:
    """The report on this kind of experiment. Only that one is imported, with its libraries."""
    if spec.is_bandit:
        from orchestrator.report import bandit

        return bandit.REPORT
    from orchestrator.report import control

    return control.REPORT
