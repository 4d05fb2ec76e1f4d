"""The latest report, kept in the store so that MLflow can be given it, and given it again."""

from orchestrator.experiments.experiment import Experiment
from orchestrator.storage import records


def write(experiment: Experiment, page: str) -> None:
    experiment.store.write(f"{experiment.folder}/report.html", data := page.encode())
    record = records.encode({"sha256": records.checksum(data)})
    experiment.store.write(f"{experiment.folder}/report.json", record)


def checksum(experiment: Experiment) -> str | None:
    """Cheap enough to ask every few seconds."""
    return (records.read(experiment.store, f"{experiment.folder}/report.json") or {}).get("sha256")


def read(experiment: Experiment) -> str:
    return (experiment.store.read(f"{experiment.folder}/report.html") or b"").decode()
