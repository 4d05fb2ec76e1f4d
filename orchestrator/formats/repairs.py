"""`repairs/NUMBER.json`: what one `pbrl repair` has done."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.formats.record import Record


@dataclass(frozen=True)
class RepairRecord(Record):
    """MLflow goes by it, since the points that it has of these runs no longer stand."""

    time: float
    runs: Sequence[str]  # Those that have lost commits.
