"""Rounds, annotators, links and agreement, in words for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from orchestrator.labelling.annotators import ShownLink
from orchestrator.labelling.imports import ImportCounts
from orchestrator.labelling.overview import AnnotatorOverview, Overview, RoundOverview
from orchestrator.labelling.participants import PersonTotals
from orchestrator.system.terminal import counted, duration, table

EXPORTED = (
    "Wrote {pairs:,} open pairs to {out}/pairs.csv, and {votes:,} votes to {out}/private/votes.csv."
)
EXPORTED_TO_PUBLISH = (
    "Wrote {pairs:,} open pairs to {out}/pairs.csv, and nothing about who has voted. "
    "For the votes, export to another folder without --base-url."
)

_MOST_ANNOTATORS = 30


def _number(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None else format(value, form)


def overview(labelling: Overview) -> RenderableType:
    """Return a table of the open rounds, and one of the annotators who agree least."""
    columns = ["round", "votes", "missing", "per pair", "kappa", "alpha", "agreement"]
    rounds = table(["open round of"], columns, map(_round_row, labelling["rounds"]))
    parts: list[RenderableType] = [Text(), rounds]
    parts += [
        Text(f"{each['name']}: {each['note']}") for each in labelling["rounds"] if each["note"]
    ]
    if seconds := labelling["seconds_left"]:
        parts.append(Text(f"At this pace the votes are in after {duration(seconds)}."))
    people = sorted(labelling["annotators"], key=lambda person: person["agreement"] or 0)
    if people:
        columns = ["votes", "seconds", "chose left", "mean rating", "checks", "agrees"]
        rows = map(_annotator_row, people[:_MOST_ANNOTATORS])
        parts += [Text(), table(["annotator"], columns, rows)]
    if len(people) > _MOST_ANNOTATORS:
        more = len(people) - _MOST_ANNOTATORS
        parts.append(Text(f"and {more:,} who agree more; --json lists all"))
    return Group(*parts, Text())


def _round_row(round_: RoundOverview) -> list[str]:
    lacks_only_a_label = not round_["missing"] and not round_["complete"]
    counts = round_["votes_by_pair"]
    return [
        *((round_["name"], "") if round_["round"] < 0 else (round_["run"], str(round_["round"]))),
        f"{round_['votes']:,}",
        "a usable label" if lacks_only_a_label else f"{round_['missing']:,}",
        f"{min(counts)}-{max(counts)} of {round_['votes_per_pair']}",
        _number(round_["fleiss_kappa"]),
        _number(round_["krippendorff_alpha"]),
        _number(round_["mean_agreement"]),
    ]


def _annotator_row(person: AnnotatorOverview) -> list[str | Text]:
    name = person["annotator"]
    return [
        Text(f"{name} (excluded)" if person["excluded"] else name),
        f"{person['votes']:,}",
        _number(person["median_seconds"], ".1f"),
        _number(person["left_share"], ".0%"),
        mean_ratings(person) or "-",
        f"{person['checks_passed']} of {person['checks']}" if person["checks"] else "-",
        _number(person["agreement"], ".0%"),
    ]


def mean_ratings(person: AnnotatorOverview) -> str:
    """Return a person's mean on each scale, as in `3.5 of 5; 6.0 of 10`."""
    means = person["mean_rating_by_scale"]
    return "; ".join(f"{mean:.1f} of {levels}" for levels, mean in means.items())


def people(totals: Sequence[PersonTotals]) -> RenderableType:
    """Return a table of everyone's work in all rounds."""
    rows: list[list[str | Text]] = [
        [
            Text(each["annotator"] + (" (excluded)" if each["excluded"] else "")),
            Text(", ".join(each["codes"]) or "-"),
            f"{each['answers']:,}",
            duration(each["seconds"]),
            f"{each['checks_passed']} of {each['checks']}" if each["checks"] else "-",
        ]
        for each in totals
    ]
    if not rows:
        return Text("Nobody has answered yet.")
    return table(["annotator", "code"], ["answers", "time", "checks"], rows)


def links(shown: Sequence[ShownLink]) -> str:
    """Return a line for each link, with a crowd link's completion code below it."""
    lines = []
    for link in shown:
        name = f"{link['name']} (overview)" if link["kind"] == "overview" else link["name"]
        lines.append(f"{name}: {link['url']}")
        if link["code"]:
            when = f"{link['pairs']:,} pairs, or " if link["pairs"] else ""
            lines.append(
                f"  completion code {link['code']}, shown after {when}their last open pair"
            )
        if link["return_code"]:
            lines.append(f"  code {link['return_code']} for those who find no work")
    if any(link["url"].startswith("http://127.") for link in shown):
        lines.append("These work on this machine only. For others, see `pbrl label serve --url`.")
    return "\n".join(lines) or "No links yet. Name some people, or add --crowd."


def imported(counts: ImportCounts, then: str) -> str:
    """Say what an import did. `then` is what to do next, if no more votes are needed."""
    said = f"Added {counted(counts['added'], 'vote')}"
    if counts["changed"]:
        said += f", {counts['changed']:,} in place of the same person's earlier answer"
    if counts["repeated"]:
        said += f"; {counts['repeated']:,} were there already"
    if counts["outdated"]:
        said += f", and {counts['outdated']:,} of those stay replaced by a later answer"
    if counts["late"]:
        said += f"; {counts['late']:,} are for sealed rounds, so they are kept but not used"
    if counts["missing"]:
        return (
            f"{said}. The open rounds lack {counts['missing']:,}; `pbrl label close` does without."
        )
    return f"{said}. {then}"


def agreement(figures: Mapping[str, Any]) -> str:
    """Return a line for each of the figures of `imports.agreement_in`."""
    items = "segments" if "segments" in figures else "pairs"
    rows = {name: f"{figures[name]:,}" for name in (items, "votes", "annotators")}
    if items == "segments":
        rows["mean rating"] = _number(figures["mean_rating"], ".3f")
        rows["Krippendorff's alpha"] = _number(figures["krippendorff_alpha"], ".3f") + " (interval)"
        return _lines(rows, figures["notes"])
    rows |= {
        "Fleiss' kappa": _number(figures["fleiss_kappa"], ".3f"),
        "Krippendorff's alpha": _number(figures["krippendorff_alpha"], ".3f"),
        "mean agreement": _number(figures["mean_agreement"], ".3f"),
        "mean strength": _number(figures["mean_strength"], ".3f"),
        "plurality": ", ".join(
            f"{count:,} {answer.replace('_', ' ')}"
            for answer, count in figures["plurality"].items()
        ),
    }
    if found := figures.get("matching"):
        rows["matching"] = (
            f"{found['matches']:,} of {found['compared']:,} ({_number(found['rate'], '.1%')})"
        )
        rows["where both chose a side"] = (
            f"{found['both_decisive_matches']:,} of {found['both_decisive']:,}"
        )
    return _lines(rows, figures["notes"])


def _lines(rows: Mapping[str, str], notes: Sequence[str]) -> str:
    return "\n".join([*(f"{name:25}{value}" for name, value in rows.items()), *notes])
