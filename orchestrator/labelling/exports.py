"""`pbrl label export`: the open rounds as files for a spreadsheet or a crowd platform."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple, TypedDict

import jinja2

from orchestrator.errors import BadInput
from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling import losses, participants, text
from orchestrator.labelling.annotators import excluded, name_key
from orchestrator.labelling.overview import overview
from orchestrator.labelling.rounds import Round, VoteId, read_rounds
from orchestrator.labelling.sealed import raw_votes
from orchestrator.labelling.tally import Tally
from orchestrator.labelling.vote_files import written_time
from orchestrator.store.envelope import checksum
from orchestrator.system.user_tables import guarded_html, guarded_unseen, sheet, upload

_TEMPLATES = files("orchestrator.labelling") / "templates"
_ANSWERS = "answers-"  # Begins the name of the sheet that people fill in.
_PUBLISHED = "base-url.txt"  # Marks a folder that anyone may read.


class Question(NamedTuple):
    """A row of `pairs.csv`."""

    pair_id: str
    task: str
    instructions: str
    left_clip: str
    right_clip: str  # Empty for a segment to be rated.
    votes_needed: int
    levels: int | None  # Of its ratings.


class VoteRow(NamedTuple):
    """A row of `private/votes.csv`. In `private/ratings.csv`, `choice` is named `rating`."""

    pair_id: str
    annotator: str
    choice: str
    counted: bool
    swapped: bool
    seconds: float | None
    time: str
    source: str


class ExportCounts(TypedDict):
    """What was written, as `pbrl label export --json` prints it."""

    pairs: int  # Of the open rounds.
    votes: int  # Of all rounds. A folder that is to be published has none.


def export(
    experiment: Experiment, folder: Path, base_url: str, warn: Callable[[str], None] = print
) -> ExportCounts:
    """Write the open rounds' clips and sheets, which will be served at `base_url` if it is given.

    Only `private/` tells seeds, conditions or annotators, so such a folder does not get it.
    """
    rounds = read_rounds(experiment, sealed_too=True)
    for gap in losses.gaps(experiment, rounds):
        warn(f"warning: {gap}")
    excluded_names = excluded(experiment)
    questions: list[Question] = []
    try:
        _refuse_to_overwrite_edits(folder)
        _refuse_to_publish_private_files(folder, base_url)
        for name in ["clips"] if base_url else ["clips", "private"]:
            (folder / name).mkdir(parents=True, exist_ok=True)
        for round_ in rounds:
            if not round_.sealed:
                questions += _export_clips(round_, round_.tally(excluded_names), folder, base_url)
        examples = _export_examples(rounds, folder)
        contents = _public_files(questions, examples)
        if base_url:
            contents[_PUBLISHED] = f"{base_url}\n".encode()
        else:
            (folder / "private").chmod(0o700)
            contents |= _private_files(experiment, rounds, excluded_names)
        for name, data in contents.items():
            may_be_filled_in = name.startswith(_ANSWERS) and (folder / name).exists()
            if not may_be_filled_in:
                (folder / name).write_bytes(data)
            if name.startswith("private/"):  # So that a copy is its owner's alone too.
                (folder / name).chmod(0o600)
    except OSError as error:
        where = error.filename or folder
        raise BadInput(f"--out: cannot write {where}: {error.strerror}") from None
    votes = [vote for round_ in rounds for vote in round_.raw if not vote.check]
    return ExportCounts(pairs=len(questions), votes=0 if base_url else len(votes))


def _refuse_to_overwrite_edits(folder: Path) -> None:
    listed = folder / "pairs.csv"
    header = sheet(Question._fields, []).removeprefix(BOM_UTF8)
    if listed.exists() and not listed.read_bytes().removeprefix(BOM_UTF8).startswith(header):
        raise BadInput(f"--out: {listed} has been edited, and would be lost; name another folder")


def _refuse_to_publish_private_files(folder: Path, base_url: str) -> None:
    if base_url and (folder / "private").exists():
        raise BadInput(
            f"--out: {folder / 'private'} names annotators, and would be published; "
            "move it away, or name another folder"
        )
    if not base_url and (folder / _PUBLISHED).exists():
        raise BadInput(
            f"--out: {folder} was written to be published, so the votes cannot go there; "
            "name another folder, or give --base-url again"
        )


def _export_clips(round_: Round, tally: Tally, folder: Path, base_url: str) -> list[Question]:
    """Write a round's clips, and return the questions that point to them."""
    settings = round_.settings
    questions = []
    for pair, votes in enumerate(tally.votes_by_pair()):
        urls = {}
        for side in round_.sides:
            path = f"clips/{round_.pair_id(pair)}-{side}.mp4"
            (folder / path).write_bytes(round_.clip(pair, side))
            urls[side] = f"{base_url.rstrip('/')}/{path}" if base_url else path
        question = Question(
            pair_id=round_.pair_id(pair),
            task=round_.task,
            instructions=round_.instructions,
            left_clip=urls["left"],
            right_clip=urls.get("right", ""),
            votes_needed=1 if tally.stuck else max(0, settings.votes_per_pair - votes),
            levels=round_.feedback.levels(settings),
        )
        questions.append(question)
    return questions


def _export_examples(rounds: Sequence[Round], folder: Path) -> dict[str, str]:
    """Write the clips of the open rounds' goals, and return their paths by task."""
    paths = {}
    for round_ in rounds:
        if not round_.sealed and (name := round_.example_name):
            paths[round_.task] = f"clips/goal-{round_.experiment.given[name]['content']}"
            (folder / paths[round_.task]).write_bytes(round_.experiment.read_given(name))
    return paths


def _public_files(questions: Sequence[Question], examples: dict[str, str]) -> dict[str, bytes]:
    contents = {"pairs.csv": sheet(Question._fields, questions)}
    if questions:
        rows = [(question.pair_id, "", "") for question in questions]
        blank = sheet(["pair_id", "annotator", "choice"], rows)
        # Named for its pairs, so that a later export spares a sheet that is filled in.
        contents[f"{_ANSWERS}{checksum(blank.removeprefix(BOM_UTF8))[:6]}.csv"] = blank
    lacking = [question for question in questions if question.votes_needed]
    contents["index.html"] = _render("index.html", questions=lacking, examples=examples)
    # A platform's project has one layout, so each kind of question has files of its own.
    for levels in {question.levels for question in questions} or {None}:
        alike = [question for question in questions if question.levels == levels]
        prefix = f"rating-{levels}-" if levels else ""
        contents |= {prefix + name: data for name, data in _platform_files(alike, levels).items()}
    return contents


def _render(template: str, **values: object) -> bytes:
    source = (_TEMPLATES / template).read_text()
    page: str = jinja2.Template(source, autoescape=True, trim_blocks=True).render(values)
    return page.encode()


def _platform_files(questions: Sequence[Question], levels: int | None) -> dict[str, bytes]:
    """Return the tasks and layouts for Toloka and Label Studio, and in the form that MTurk took."""
    columns = ["pair_id", "instructions", "left_clip"]
    if not levels:
        columns.append("right_clip")
    rows = [
        [getattr(question, column) for column in columns]
        for question in questions
        if question.votes_needed
    ]
    tasks = [{"data": dict(zip(columns, row, strict=True))} for row in rows]
    return {
        "mturk.csv": upload(columns, [[*map(guarded_html, row)] for row in rows]),
        "mturk.html": _render("mturk.html", levels=levels),
        "toloka.tsv": upload(
            [f"INPUT:{column}" for column in columns],
            [[*map(guarded_unseen, row)] for row in rows],
            "\t",
        ),
        "label-studio.json": json.dumps(tasks, indent=1).encode(),
        "label-studio.xml": _render("label-studio.xml", levels=levels),
    }


def _private_files(
    experiment: Experiment, rounds: Sequence[Round], excluded_names: frozenset[str]
) -> dict[str, bytes]:
    key_rows = []
    comparisons: list[VoteRow] = []
    ratings: list[VoteRow] = []
    for round_ in rounds:
        tally = round_.tally(excluded_names)
        run = round_.experiment.run_of(round_.stage)
        whose = ("", "") if round_.stage.is_judging else (run.condition, run.seed)
        key_rows += [
            (round_.pair_id(pair), run.task, *whose, round_.stage.round)
            for pair in range(tally.asked)
        ]
        rows = comparisons if round_.feedback.is_comparison else ratings
        rows.extend(_vote_rows(round_, tally))
    contents = {
        "private/key.csv": sheet(["pair_id", "task", "condition", "seed", "round"], key_rows),
        "private/votes.csv": sheet(VoteRow._fields, comparisons),
    }
    if ratings:
        columns = ["rating" if name == "choice" else name for name in VoteRow._fields]
        contents["private/ratings.csv"] = sheet(columns, ratings)
    if people := overview(rounds, excluded_names)["annotators"]:
        totals = participants.totals(rounds, participants.completions(experiment), excluded_names)
        by_name = {name_key(each["annotator"]): each for each in totals}
        figures = [
            {
                **person,
                "mean_rating_by_scale": text.mean_ratings(person),
                "seconds": by_name[name_key(person["annotator"])]["seconds"],
                "code": by_name[name_key(person["annotator"])]["code"],
                "codes": ", ".join(by_name[name_key(person["annotator"])]["codes"]),
            }
            for person in people
        ]
        contents["private/annotators.csv"] = sheet(
            list(figures[0]), [list(each.values()) for each in figures]
        )
    return contents


def _vote_rows(round_: Round, tally: Tally) -> Iterator[VoteRow]:
    # After a seal, later votes and exclusions have changed the tally, but not the labels.
    if round_.sealed and (table := raw_votes(round_.experiment, round_.stage)):
        columns = (table[name][table["counted"]].tolist() for name in VoteId._fields)
        counted = set(map(VoteId, *columns))
    else:
        counted = set(map(VoteId.of, tally.counted))
    for vote in sorted(round_.raw, key=lambda vote: vote.time):
        if not vote.check:
            yield VoteRow(
                pair_id=round_.pair_id(vote.pair),
                annotator=vote.annotator,
                choice=vote.choice,
                counted=VoteId.of(vote) in counted,
                swapped=vote.swapped,
                seconds=vote.seconds,
                time=written_time(vote.time),
                source=vote.source,
            )
