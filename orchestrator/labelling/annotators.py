"""Who may vote: the links that let people in, and the annotators whose votes do not count."""

import secrets
import time
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from typing import TypedDict

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.experiments.experiment import Experiment
from orchestrator.store import backups, layout, records
from orchestrator.store.schemas import Exclusion, LinkKind, LinkRecord

LONGEST_NAME = 200
TRUSTED_SECONDS = 1  # A service reads a link again after this long.
OWNER = "owner"
PARTICIPANT = "prolific:"  # Before a participant's id, so that none can pose as an invited person.


class ShownLink(TypedDict):
    """What the owner is told of a link, as `pbrl label invite --json` prints it."""

    name: str
    kind: LinkKind
    url: str
    code: str | None
    pairs: int | None
    return_code: str | None


class Link(LinkRecord):
    """A stored link that knows its address."""

    def url(self, base: str) -> str:
        """Return its address on the service at `base`."""
        url = f"{base}/l/{self.token}"
        if self.kind == "crowd":  # Prolific puts the ids in place of the braces.
            url += "?PROLIFIC_PID={{%PROLIFIC_PID%}}&STUDY_ID={{%STUDY_ID%}}"
        return url

    def shown(self, base: str) -> ShownLink:
        """Return what the owner is told of it, which leaves out the signing key."""
        return ShownLink(
            name=self.name,
            kind=self.kind,
            url=self.url(base),
            code=self.code,
            pairs=self.pairs,
            return_code=self.return_code,
        )


def annotator_name(text: str, where: str) -> str:
    """Return the name without spaces around it, or raise BadInput about `where`.

    Any one line of text will do, since no name becomes a path, and pages and sheets keep it text.
    """
    name = text.strip()
    if not name or len(name) > LONGEST_NAME or not name.isprintable():
        raise BadInput(
            f"{where}: {quoted(text)} is not a usable name; "
            f"use one line of up to {LONGEST_NAME} characters"
        )
    return name


def find_link(experiment: Experiment, token: str) -> Link | None:
    """Return the link with this secret, unless there is none or it has been revoked."""
    link = records.load(experiment.store, layout.link(experiment.folder, token), Link)
    return link if link and not link.revoked else None


def links(experiment: Experiment) -> list[Link]:
    """Return the links that work, the oldest first."""
    stored = records.load_all(experiment.store, layout.links(experiment.folder), Link)
    return sorted((link for link in stored if not link.revoked), key=lambda link: link.created)


def invite(
    experiment: Experiment,
    kind: LinkKind,
    names: list[str],
    code: str | None = None,
    pairs: int | None = None,
    return_code: str | None = None,
) -> list[Link]:
    """Return a link for each name, making those that do not exist yet.

    A `code`, `pairs` or `return_code` that is given replaces the one that a crowd link had.
    """
    names = [annotator_name(name, "name") for name in names]
    for name in names:
        if name_key(name).startswith(PARTICIPANT):
            raise BadInput(f"name: {quoted(name)} begins as a crowd participant's does")
    if code:
        code = annotator_name(code, "--code")
    if return_code:
        return_code = annotator_name(return_code, "--return-code")
    known = {name_key(link.name): link for link in links(experiment) if link.kind == kind}
    for name in names:
        key = name_key(name)
        link = known.get(key) or _new_link(kind, name)
        if kind == "crowd":
            completion_code = code or link.code or secrets.token_hex(4).upper()
            link = replace(
                link,
                code=completion_code,
                pairs=pairs or link.pairs,
                return_code=return_code or link.return_code,
            )
        if link != known.get(key):
            _save(experiment, link)
        known[key] = link
    return [known[name_key(name)] for name in names]


def revoke(experiment: Experiment, name: str) -> None:
    """End the links of this name, and wait until no service accepts them. Their votes stay."""
    working = links(experiment)
    named = [link for link in working if name_key(link.name) == name_key(name)]
    if not named:
        hint = did_you_mean(name, (link.name for link in working))
        raise BadInput(f"no working link is named {quoted(name)}{hint}")
    for link in named:
        _save(experiment, replace(link, revoked=True))
    time.sleep(TRUSTED_SECONDS)


def excluded(experiment: Experiment) -> frozenset[str]:
    """Return the names of the annotators whose votes do not count."""
    stored = backups.load_all(experiment.store, layout.exclusions(experiment.folder), Exclusion)
    return frozenset(exclusion.annotator for exclusion in stored if exclusion.excluded)


def set_excluded(experiment: Experiment, annotator: str, exclude: bool) -> None:
    """Exclude an annotator, or undo that, for every round that is not yet sealed."""
    stored = [name for name in excluded(experiment) if name_key(name) == name_key(annotator)]
    for name in stored or [annotator]:
        exclusion = Exclusion(annotator=name, excluded=exclude, time=time.time())
        key = layout.exclusion(experiment.folder, name)
        backups.write(experiment.store, key, records.encode(exclusion.to_json()))


def _new_link(kind: LinkKind, name: str) -> Link:
    return Link(
        kind=kind,
        name=name,
        token=secrets.token_urlsafe(18),
        signing_key=secrets.token_hex(16),
        created=time.time(),
    )


def _save(experiment: Experiment, link: Link) -> None:
    records.save(experiment.store, layout.link(experiment.folder, link.token), link)


# Which names are one person's.
#
# Names are stored and shown as they were written, and always compared by their `name_key`.


def name_key(name: str) -> str:
    """Return what is left of a name without its letter case, Unicode form and repeated spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def spellings(names: Iterable[str]) -> dict[str, str]:
    """Return one of each person's names, by its key. The order of `names` does not matter."""
    return {name_key(name): name for name in sorted(set(names), reverse=True)}
