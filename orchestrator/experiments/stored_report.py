"""The latest report, kept in the store so that MLflow can be given it, and given it again."""

from orchestrator.experiments.experiment import Experiment
from orchestrator.formats import envelope, layout
from orchestrator.formats.report import ReportChecksum
from orchestrator.storage import records


def write(experiment: Experiment, page: str) -> None:
    """Store the report's HTML, and then its checksum."""
    data = page.encode()
    experiment.store.write(layout.report_page(experiment.folder), data)
    record = ReportChecksum(envelope.checksum(data))
    records.save(experiment.store, layout.report_checksum(experiment.folder), record)


def checksum(experiment: Experiment) -> str | None:
    """Return the report's checksum, if there is a report. It is cheap to ask every few seconds."""
    key = layout.report_checksum(experiment.folder)
    record = records.load_if_sound(experiment.store, key, ReportChecksum)
    return record.sha256 if record else None


def read(experiment: Experiment) -> str:
    """Return the report's HTML, which is empty if there is no report."""
    data = experiment.store.read(layout.report_page(experiment.folder))
    return data.decode() if data else ""
