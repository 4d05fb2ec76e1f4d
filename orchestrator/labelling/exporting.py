"""`pbrl label export`: the open rounds as files for a spreadsheet or a crowd platform."""

import html
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2

from orchestrator.errors import BadInput
from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling.annotators import excluded
from orchestrator.labelling.overview import overview
from orchestrator.labelling.rounds import Round, read_rounds, sealed_votes
from orchestrator.storage import records
from orchestrator.user_files.sheets import sheet

_TEMPLATES = files("orchestrator.labelling") / "templates"


class Question(NamedTuple):
    pair_id: str
    task: str
    instructions: str
    left_clip: str
    right_clip: str  # Empty for a segment to be rated.
    votes_needed: int
    levels: int | None  # Of its ratings.


def export(experiment: Experiment, folder: Path, base_url: str) -> dict[str, int]:
    """Only `private/` tells seeds, conditions or annotators, so the rest can be published."""
    rounds, barred = read_rounds(experiment, sealed_too=True), excluded(experiment)
    questions: list[Question] = []
    try:
        _spare_the_user_s_work(folder)
        for name in ("clips", "private"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        for each in (each for each in rounds if not each.sealed):
            tally = each.tally(barred)
            levels = each.settings.rating.levels if each.settings.rates else None
            for pair, votes in enumerate(tally.votes.counts().sum(1)[: tally.asked].tolist()):
                clips = [f"clips/{each.pair_id(pair)}-{side}.mp4" for side in each.sides]
                for path, side in zip(clips, each.sides, strict=True):
                    (folder / path).write_bytes(each.clip(pair, side))
                urls = [f"{base_url.rstrip('/')}/{p}" if base_url else p for p in clips]
                left, right, *_ = [*urls, ""]
                needed = max(0, each.settings.votes_per_pair - votes)
                question = each.pair_id(pair), each.task, each.instructions, left, right, needed
                questions.append(Question(*question, levels))
        for name, data in [*_public(questions), *_private(rounds, barred)]:
            if not (name.startswith("answers-") and (folder / name).exists()):
                (folder / name).write_bytes(data)
    except OSError as error:
        raise BadInput(
            f"--out: cannot write {error.filename or folder}: {error.strerror}"
        ) from None
    return {"pairs": len(questions), "votes": sum(not v.check for r in rounds for v in r.raw)}


def _spare_the_user_s_work(folder: Path) -> None:
    listed = folder / "pairs.csv"
    if listed.exists() and not listed.read_bytes().startswith(sheet(Question._fields, [])):
        raise BadInput(f"--out: {listed} has been edited, and would be lost; name another folder")


def _public(questions: Sequence[Question]) -> Iterator[tuple[str, bytes]]:
    yield "pairs.csv", sheet(Question._fields, questions)
    if questions:  # Named for its pairs, so that a later export spares a sheet that is filled in.
        blank = sheet(["pair_id", "annotator", "choice"], [(q.pair_id, "", "") for q in questions])
        yield f"answers-{records.checksum(blank)[:6]}.csv", blank
    yield "index.html", _filled("index.html", questions=questions)
    for levels in {question.levels for question in questions} or {None}:
        alike = [question for question in questions if question.levels == levels]
        for name, data in _for_platforms(alike, levels):
            yield f"rating-{levels}-{name}" if levels else name, data


def _filled(template: str, **values: object) -> bytes:
    text = (_TEMPLATES / template).read_text()
    page: str = jinja2.Template(text, autoescape=True, trim_blocks=True).render(values)
    return page.encode()


def _for_platforms(
    questions: Sequence[Question], levels: int | None
) -> Iterator[tuple[str, bytes]]:
    """A platform's project has one layout, so each kind of question has files of its own."""
    columns = ["pair_id", "instructions", "left_clip", *["right_clip"] * (not levels)]
    rows = [[getattr(q, column) for column in columns] for q in questions if q.votes_needed]
    # MTurk pastes the values into its page as HTML.
    yield "mturk.csv", sheet(columns, [[html.escape(cell) for cell in row] for row in rows])
    yield "toloka.tsv", sheet([f"INPUT:{column}" for column in columns], rows, "\t")
    tasks = [{"data": dict(zip(columns, row, strict=True))} for row in rows]
    yield "label-studio.json", json.dumps(tasks, indent=1).encode()
    for name in ("mturk.html", "label-studio.xml"):
        yield name, _filled(name, levels=levels)


def _private(rounds: Sequence[Round], barred: frozenset[str]) -> Iterator[tuple[str, bytes]]:
    pairs = []
    votes: dict[bool, list[tuple[object, ...]]] = {False: [], True: []}  # By whether they rate.
    for each in rounds:
        tally, run = each.tally(barred), each.experiment.run_of(each.stage)
        where = (run.task, run.condition, run.seed, each.stage.round)
        pairs += [(each.pair_id(pair), *where) for pair in range(tally.asked)]
        counted = {(vote.pair, vote.annotator, vote.time) for vote in tally.counted}
        if each.sealed:
            counted = sealed_votes(each.experiment, each.stage)
        for vote in sorted((v for v in each.raw if not v.check), key=lambda vote: vote.time):
            when = datetime.fromtimestamp(vote.time, UTC).isoformat(timespec="seconds")
            how = (vote.swapped, vote.seconds, when, vote.source)
            said = (each.pair_id(vote.pair), vote.annotator, vote.choice)
            counts = (vote.pair, vote.annotator, vote.time) in counted
            votes[each.settings.rates].append((*said, counts, *how))
    yield "private/key.csv", sheet(["pair_id", "task", "condition", "seed", "round"], pairs)
    rest = ["counted", "swapped", "seconds", "time", "source"]
    yield "private/votes.csv", sheet(["pair_id", "annotator", "choice", *rest], votes[False])
    if votes[True]:
        yield "private/ratings.csv", sheet(["pair_id", "annotator", "rating", *rest], votes[True])
    if people := overview(rounds, barred)["annotators"]:
        yield "private/annotators.csv", sheet(list(people[0]), (list(p.values()) for p in people))
