"""What the store keeps of an experiment's last submission to a cluster."""

from dataclasses import dataclass

from orchestrator.formats.record import Record

SUBMISSION = "cluster.json"  # Like all keys here, it is relative to the experiment's folder.


@dataclass(frozen=True)
class Submission(Record):
    """Where and how an experiment was last submitted, so that `pbrl resume` can do so again."""

    address: str  # Of the cluster's dashboard.
    flags: dict[str, float]  # Options of the job's command, without dashes: {"workers": 4}.
    modules: str | None  # The key of the archive of the user's modules, if any travelled.


def modules_key(checksum: str) -> str:
    """The key of the archive that has this checksum."""
    return f"modules/{checksum}.zip"
