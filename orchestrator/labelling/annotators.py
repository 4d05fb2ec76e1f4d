"""Who may vote: the links that let people in, and the annotators whose votes do not count."""

import secrets
import time
from dataclasses import dataclass, replace
from typing import Any, Literal

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.experiments.experiment import Experiment
from orchestrator.storage import records

LONGEST_NAME = 200
TRUSTED_SECONDS = 1  # A service reads a link again after this long.
OWNER = "owner"
PARTICIPANT = "prolific:"  # Before a participant's id, so that none can pose as an invited person.

Kind = Literal["personal", "crowd", "overview"]


@dataclass(frozen=True)
class Link:
    kind: Kind
    name: str  # Of a personal link, the annotator.
    token: str  # The secret in its address.
    signing_key: str  # Never leaves the service.
    created: float
    code: str | None = None  # Of a crowd link: what a participant is shown when done.
    pairs: int | None = None  # Of a crowd link: the most that one participant answers.
    revoked: bool = False

    def url(self, base: str) -> str:
        """Prolific puts each participant's id in place of the braces."""
        query = "?PROLIFIC_PID={{%PROLIFIC_PID%}}" * (self.kind == "crowd")
        return f"{base}/l/{self.token}{query}"

    def shown(self, base: str) -> dict[str, Any]:
        """What the owner is told of it."""
        told = {"name": self.name, "kind": self.kind, "url": self.url(base)}
        return told | {"code": self.code, "pairs": self.pairs}


def annotator_name(text: str, where: str) -> str:
    """Any one line of text. No name becomes a path, and pages and sheets keep it text."""
    name = text.strip()
    if not name or len(name) > LONGEST_NAME or not name.isprintable():
        raise BadInput(
            f"{where}: {quoted(text)} is not a usable name; "
            f"use one line of up to {LONGEST_NAME} characters"
        )
    return name


def _key(experiment: Experiment, folder: str, text: str) -> str:
    return f"{experiment.folder}/people/{folder}/{records.checksum(text.encode())}.json"


def find_link(experiment: Experiment, token: str) -> Link | None:
    record = records.read(experiment.store, _key(experiment, "links", token))
    return Link(**record) if record and not record["revoked"] else None


def links(experiment: Experiment) -> list[Link]:
    """Those that work, the oldest first."""
    found = records.read_all(experiment.store, f"{experiment.folder}/people/links")
    valid = (Link(**record) for record in found if not record["revoked"])
    return sorted(valid, key=lambda link: link.created)


def invite(
    experiment: Experiment,
    kind: Kind,
    names: list[str],
    code: str | None = None,
    pairs: int | None = None,
) -> list[Link]:
    """A link for each name: the one that it has, with what is given anew, or else a new one."""
    names = [annotator_name(name, "name") for name in names]
    if taken := [name for name in names if name.startswith(PARTICIPANT)]:
        raise BadInput(f"name: {quoted(taken[0])} begins as a crowd participant's does")
    code = code and annotator_name(code, "--code")
    known = {link.name: link for link in links(experiment) if link.kind == kind}
    for name in names:
        fresh = Link(kind, name, secrets.token_urlsafe(18), secrets.token_hex(16), time.time())
        link = known.get(name, fresh)
        if kind == "crowd":
            shown = code or link.code or secrets.token_hex(4).upper()
            link = replace(link, code=shown, pairs=pairs or link.pairs)
        if link != known.get(name):
            _save(experiment, link)
        known[name] = link
    return [known[name] for name in names]


def revoke(experiment: Experiment, name: str) -> None:
    """Returns when the links of that name have ended. The votes that came through them stay."""
    valid = links(experiment)
    if not (named := [link for link in valid if link.name == name.strip()]):
        hint = did_you_mean(name, (link.name for link in valid))
        raise BadInput(f"no working link is named {quoted(name)}{hint}")
    for link in named:
        _save(experiment, replace(link, revoked=True))
    time.sleep(TRUSTED_SECONDS)


def _save(experiment: Experiment, link: Link) -> None:
    experiment.store.write(_key(experiment, "links", link.token), records.encode(vars(link)))


def excluded(experiment: Experiment) -> frozenset[str]:
    found = records.read_all(experiment.store, f"{experiment.folder}/people/excluded")
    return frozenset(record["annotator"] for record in found if record["excluded"])


def set_excluded(experiment: Experiment, annotator: str, exclude: bool) -> None:
    """For every round that is not yet sealed."""
    record = {"annotator": annotator, "excluded": exclude, "time": time.time()}
    experiment.store.write(_key(experiment, "excluded", annotator), records.encode(record))
