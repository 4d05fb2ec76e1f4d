"""Labellers: synthetic teachers, a simulated crowd, people, and users' own teachers.

It imports the folders before it. To add one, implement `base.Labeller` in a new file and put it in
`LABELLERS`.
"""

from pbrl.labellers import teachers
from pbrl.labellers.base import Labeller
from pbrl.labellers.crowd import CrowdLabeller
from pbrl.labellers.people import People
from pbrl.labellers.plugin import PluginTeacher
from pbrl.settings import Settings


class Nobody(Labeller):
    """No labels at all: the agent trains on the task's own reward."""

    gives_labels = False


LABELLERS: dict[str, Labeller] = {
    "none": Nobody(),
    "oracle": teachers.ORACLE,
    "noisy": teachers.NOISY,
    "mistake": teachers.MISTAKE,
    "myopic": teachers.MYOPIC,
    "skip": teachers.SKIP,
    "equal": teachers.EQUAL,
    "biased": teachers.BIASED,
    "human": People(),
    "simulated-crowd": CrowdLabeller(),
}


def labeller_of(settings: Settings) -> Labeller:
    """A condition's labeller: one of ours by name, or else the user's by import path."""
    return LABELLERS.get(settings.labeller) or PluginTeacher()


def condition_name(labeller: str) -> str:
    """What a condition is called that is named for its labeller."""
    return "true-reward" if labeller == "none" else labeller.replace(":", ".")
