"""`report.json`, which lies beside the latest report."""

from dataclasses import dataclass

from orchestrator.formats.record import Record


@dataclass(frozen=True)
class ReportChecksum(Record):
    """Tells whether the report has changed, without reading all of it."""

    sha256: str
    stages: int | None = None  # How many had committed. Release 0.1.0 does not say.
