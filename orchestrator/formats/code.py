"""What the store keeps of users' own code: a copy of each version, and where each was used."""

from dataclasses import dataclass
from typing import TypedDict

from orchestrator.formats.record import Record


@dataclass(frozen=True)
class CodeCopy(Record):
    """`code/VERSION.json`. It is written last, so it means that the folder beside it is whole."""

    files: dict[str, str]  # The checksum of each, by its path within the folder.
    created: float


class CodeUse(TypedDict):
    """One version of the user's code, as far as some stages have run it."""

    version: str | None  # None for the stages of release 0.1.0, which kept no copy.
    # For each named module that has run, a checksum that covers what it imports too.
    modules: dict[str, str]
    # For each named module, the checksums that release 0.1.0 may have recorded of its own file.
    named_files: dict[str, list[str]]


class ConditionCode(TypedDict):
    """The user's code that has made the runs of one task and condition."""

    task: str
    condition: str
    mixed: bool  # No one version has made them all.
    uses: list[CodeUse]
