"""Rounds, annotators, links and agreement, in words for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from orchestrator.console.display import counted, duration, table

EXPORTED = (
    "Wrote {pairs:,} open pairs to {out}/pairs.csv, and {votes:,} votes to {out}/private/votes.csv."
)

_MOST_ANNOTATORS = 30


def _number(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None else format(value, form)


def overview(labelling: Mapping[str, Any]) -> RenderableType:
    rounds = [
        [
            each["run"],
            str(each["round"]),
            f"{each['votes']:,}",
            f"{each['missing']:,}" if each["missing"] or each["complete"] else "a usable label",
            "{}-{} of {votes_per_pair}".format(min(n := each["votes_by_pair"]), max(n), **each),
            _number(each["fleiss_kappa"]),
            _number(each["krippendorff_alpha"]),
            _number(each["mean_agreement"]),
        ]
        for each in labelling["rounds"]
    ]
    columns = ["round", "votes", "missing", "per pair", "kappa", "alpha", "agreement"]
    parts: list[RenderableType] = [Text(), table(["open round of"], columns, rounds)]
    if labelling["seconds_left"]:
        parts.append(
            Text(f"At this pace the votes are in after {duration(labelling['seconds_left'])}.")
        )
    if people := sorted(labelling["annotators"], key=lambda each: each["agreement"] or 0):
        rows: list[list[str | Text]] = [
            [
                Text(each["annotator"] + " (excluded)" * each["excluded"]),
                f"{each['votes']:,}",
                _number(each["median_seconds"], ".1f"),
                _number(each["left_share"], ".0%"),
                _number(each["mean_rating"], ".1f"),
                f"{each['checks_passed']} of {each['checks']}" if each["checks"] else "-",
                _number(each["agreement"], ".0%"),
            ]
            for each in people[:_MOST_ANNOTATORS]
        ]
        columns = ["votes", "seconds", "chose left", "mean rating", "checks", "agrees"]
        parts += [Text(), table(["annotator"], columns, rows)]
        if (more := len(people) - _MOST_ANNOTATORS) > 0:
            parts.append(Text(f"and {more:,} who agree more; --json lists all"))
    return Group(*parts, Text())


def links(shown: Sequence[Mapping[str, Any]]) -> str:
    lines = []
    for link in shown:
        lines.append(f"{link['name']}{' (overview)' * (link['kind'] == 'overview')}: {link['url']}")
        if link["code"]:
            when = f"{link['pairs']:,} pairs, or " if link["pairs"] else ""
            lines.append(
                f"  completion code {link['code']}, shown after {when}their last open pair"
            )
    if any(link["url"].startswith("http://127.") for link in shown):
        lines.append("These work on this machine only. For others, see `pbrl label serve --url`.")
    return "\n".join(lines) or "No links yet. Name some people, or add --crowd."


def imported(counts: Mapping[str, int], then: str) -> str:
    said = f"Added {counted(counts['added'], 'vote')}"
    if counts["changed"]:
        said += f", of which {counts['changed']:,} replace the same person's earlier answer"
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
    items = "segments" if "segments" in figures else "pairs"
    rows = {name: f"{figures[name]:,}" for name in (items, "votes", "annotators")}
    if items == "segments":
        rows["mean rating"] = _number(figures["mean_rating"], ".3f")
        rows["Krippendorff's alpha"] = _number(figures["krippendorff_alpha"], ".3f") + " (interval)"
        return _lines(rows)
    rows |= {
        "Fleiss' kappa": _number(figures["fleiss_kappa"], ".3f"),
        "Krippendorff's alpha": _number(figures["krippendorff_alpha"], ".3f"),
        "mean agreement": _number(figures["mean_agreement"], ".3f"),
        "mean strength": _number(figures["mean_strength"], ".3f"),
        "plurality": ", ".join(
            f"{n:,} {k.replace('_', ' ')}" for k, n in figures["plurality"].items()
        ),
    }
    if found := figures.get("matching"):
        rows["matching"] = (
            f"{found['matches']:,} of {found['compared']:,} ({_number(found['rate'], '.1%')})"
        )
        rows["where both chose a side"] = (
            f"{found['both_decisive_matches']:,} of {found['both_decisive']:,}"
        )
    return _lines(rows)


def _lines(rows: Mapping[str, str]) -> str:
    return "\n".join(f"{name:25}{value}" for name, value in rows.items())
