"""What is made of a report: its files and its page, one figure, or the curves when runs end."""

import base64
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import jinja2
import pandas as pd

from orchestrator.errors import BadInput, PbrlError, StoreError, did_you_mean, quoted
from orchestrator.experiments import display
from orchestrator.experiments.experiment import Experiment, experiment_names, open_experiment
from orchestrator.experiments.snapshot import Status
from orchestrator.experiments.versions import devices
from orchestrator.results import stored_report
from orchestrator.results.comparison import Comparison
from orchestrator.results.frames import Results
from orchestrator.results.report import figures, inference, tables
from orchestrator.results.report.study import NoData, Options, Study
from orchestrator.results.report.views import Part, Report, StudyT
from orchestrator.results.tracking import tracker
from orchestrator.spec import history
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.resolved import Spec
from orchestrator.store.redaction import redacted
from orchestrator.system.outputs import Manifest, write_out
from orchestrator.system.user_tables import guarded
from pbrl.labellers import has_model_votes, has_simulated_votes

PAGE = "report.html"


@dataclass
class Section:
    """A part as the page shows it. One without files is left out."""

    part: Part
    note: str = ""  # Why it is left out, or where it is from.
    files: dict[str, bytes] = field(default_factory=dict)
    full: tables.Typeset | None = None
    compact: tables.Typeset | None = None
    pictures: dict[str, list[str]] = field(default_factory=dict)  # PNGs in base 64, by their size.


def publish(
    experiment: Experiment, out: Path, say: Callable[[str], None], options: Options
) -> dict[str, Any]:
    """Write the experiment's report into the folder `out`, and return what `--json` prints."""
    report = _report_for(experiment)
    study = report.study(Results(experiment), options)
    parts = list(report.parts(study))
    write_out(out, {})  # A folder that cannot be written should fail before the slow work.
    follow_ups = [report.study(Results(other)) for other in _experiments_reusing(experiment)]
    sections = [_make_section(report, part, study, follow_ups) for part in parts]

    page = render_page(report, study, sections)
    files = {PAGE: page.encode()}
    for section in sections:
        files |= section.files
    write_out(out, files, Manifest(PAGE, _files_of))

    for line in _left_out_lines(study, sections):
        say(f"Left out: {line}")
    say(f"Report: {out / PAGE}, with {len(files) - 1} files of tables and figures beside it")
    if not isinstance(experiment, Comparison) and not options.only:
        _attach(experiment, page, study.results.status, say)
    return {
        "report": str(out / PAGE),
        "files": list(files),
        "left_out": {each.part.name: each.note for each in sections if not each.files},
    }


def figure(results: Results, name: str, options: Options) -> figures.Chart:
    """The figure whose files have this name, with all its panels."""
    report = _report_for(results.experiment)
    study = report.study(results, options)
    parts = {part.name: part for part in report.parts(study)}
    stem = name.removesuffix("-column")
    if stem not in parts:
        known = did_you_mean(name, parts, f"; it has {', '.join(parts)}")
        raise BadInput(f"the report has no part called {quoted(name)}{known}")
    try:
        plot = parts[stem].make(study)
    except NoData as missing:
        raise BadInput(f"{name} cannot be made, since {missing}") from None
    if not isinstance(plot, figures.Plot):
        raise BadInput(f"{stem} is a table; the report writes it as {stem}.csv")
    return plot.figure(figures.PAGE_WIDTH if stem == name else figures.COLUMN_WIDTH)


def write_curves(experiment: Experiment) -> str | None:
    """Store the learning curves and return the picture's path, or None if there are none yet."""
    report = _report_for(experiment)
    study = report.study(Results(experiment))
    try:
        chart = report.overview(study).figure()
    except NoData:
        return None
    title = f"{experiment.name}: mean over {study.unit}s. {chart.get_suptitle()}"
    chart.suptitle(title.strip(". "), size=9)
    key = f"{experiment.folder}/learning-curves.png"
    experiment.store.write(key, chart.to_bytes())
    return f"{experiment.store.uri}/{key}"


def _report_for(experiment: Experiment) -> Report[Any]:
    """The report on this kind of experiment. Only that one is imported, with its libraries."""
    report: Report[Any] = resolve_name(kind_of(experiment.spec).report)
    return report


def _experiments_reusing(experiment: Experiment) -> Iterator[Experiment]:
    """The other experiments in the store that take over this one's shared start and votes."""
    if not experiment.spec.share_start:
        return
    for name in experiment_names(experiment.store):
        with suppress(PbrlError):  # Another experiment's damage is no matter for this report.
            other = open_experiment(experiment.store, name)
            if other.spec.reuse == experiment.name:
                yield other


def _make_section(
    report: Report[StudyT], part: Part, study: StudyT, follow_ups: Sequence[StudyT]
) -> Section:
    """Make a part from the study, or an ablation from the first follow-up that has it."""
    try:
        return render_section(part, study)
    except NoData as missing:
        reason = str(missing)
    for other in follow_ups if part.ablation else ():
        origin = f"From {display.headline(other.results.status)}. {report.error_bars(other)}"
        with suppress(NoData):
            return render_section(part, other, note=origin)
    return Section(part, reason)


def _attach(experiment: Experiment, page: str, status: Status, say: Callable[[str], None]) -> None:
    """Store the page, from where a tracker takes it to MLflow."""
    try:
        stored_report.write(experiment, page, status.stages["done"])
    except StoreError as error:  # A colleague's store may be ours to read only.
        say(f"warning: it is not attached in MLflow: {error}")
        return
    if not status.coordinated:  # A running coordinator has a tracker of its own.
        with tracker.tracked(experiment, say):
            pass


def render_section(part: Part, study: Study, note: str = "") -> Section:
    """Make the part, with its files. Raises `NoData` if the results cannot give it."""
    section, content = Section(part, note), part.make(study)
    if isinstance(content, figures.Plot):
        section.files[f"{part.name}.csv"] = _csv(study.with_methods(content.points))
        for size, width in {"": figures.PAGE_WIDTH, "-column": figures.COLUMN_WIDTH}.items():
            files = _pictures(part.name + size, content, width)
            pictures = (data for name, data in files.items() if name.endswith(".png"))
            section.pictures[size] = [base64.b64encode(each).decode() for each in pictures]
            section.files |= files
        return section

    if "note" in content:  # It may quote an error from the user's code.
        content = content.assign(note=content.note.map(study.redact, na_action="ignore"))
    table = study.with_methods(content)
    section.files[f"{part.name}.csv"] = _csv(table)
    if not study.follows_paper:
        table = table.drop(columns="paper", errors="ignore")
    section.full = tables.in_full(part, part.excerpt(table) if part.excerpt else table, study)
    section.files[f"{part.name}.tex"] = section.full.latex().encode()
    if part.mean:
        section.compact = tables.compactly(part, content, study)
        section.files[f"{part.name}-compact.tex"] = section.compact.latex().encode()
    return section


def _csv(table: pd.DataFrame) -> bytes:
    """These are mostly for programs, so only one that Excel would garble has a byte-order mark."""
    if "panel" in table:
        table = table.assign(panel=table.panel.str.replace("\n", ": "))
    texts = table.select_dtypes(exclude="number")
    table = table.assign(**{k: [guarded(each) for each in texts[k]] for k in texts})
    text: str = table.to_csv(index=False)
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _pictures(name: str, plot: figures.Plot, width: float) -> dict[str, bytes]:
    files = {}
    for number, sheet in enumerate(plot.sheets(width), 1):
        stem = name if number == 1 else f"{name}-{number}"
        files[f"{stem}.png"] = sheet.to_bytes("png")
        sheet.set_layout_engine("none")  # It is laid out now, which is most of the work.
        files[f"{stem}.pdf"] = sheet.to_bytes("pdf")
    return files


def _files_of(page: str) -> dict[str, str] | None:
    """The files that were written beside one of our pages, as a `Manifest` lists them."""
    listed = re.search(r'<meta name="pbrl-files" content="([^"]*)">', page)
    return dict.fromkeys(listed[1].split(), "") if listed else None


def render_page(report: Report[StudyT], study: StudyT, sections: Sequence[Section]) -> str:
    """The whole page, as HTML."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {"redact": study.redact, "heading": lambda part: _title(part, study)}
    spec, results = study.spec, study.results
    experiment = results.experiment
    compared = experiment.parts if isinstance(experiment, Comparison) else {"This": experiment}
    done = [stages for run, stages in results.done.items() if run.condition in study.labels]
    return templates.get_template(report.template).render(
        study=study,
        inference=inference,
        spec=study.spec,
        date=time.strftime("%Y-%m-%d %H:%M %Z"),
        simulated={name: None for (_, name), v in spec.settings.items() if has_simulated_votes(v)},
        modelled={name: None for (_, name), v in spec.settings.items() if has_model_votes(v)},
        earlier={
            spec.named(cell): said
            for cell, each in spec.settings.items()
            if (said := history.described(each))
        },
        forks=[
            f"{name} is a fork of {origin['name']} at round {origin['round']}"
            for name, each in compared.items()
            if (origin := each.forked_from)
        ],
        mixed={
            f"{each['task']}/{each['condition']}": display.mixture(each)
            for each in results.status.mixed
            if each["condition"] in study.labels
        },
        # A run that has moved counts for both of its devices.
        devices=Counter(device for stages in done for device in devices(experiment, stages)),
        findings=list(report.findings(study)),
        error_bars=report.error_bars(study),
        sections=[section for section in sections if section.files],
        left_out=_left_out_lines(study, sections),
        files=[name for section in sections for name in section.files],
        settings=_settings(study.spec),
    )


def _left_out_lines(study: Study, sections: Sequence[Section]) -> list[str]:
    """A sentence for each part that is missing. A plain comparison misses none of a study's."""
    return [
        f"“{_title(section.part, study)}” is not shown, since {section.note}."
        for section in sections
        if not section.files and (study.follows_paper or section.part.place != "labels")
    ]


def _title(part: Part, study: Study) -> str:
    """With the paper's number, in a study like the paper's."""
    number = study.follows_paper and re.fullmatch(r"(table|figure|theorem)(\d)", part.name)
    return f"{number[1].title()} {number[2]}. {part.title}" if number else part.title


def _settings(spec: Spec) -> dict[str, str]:
    """Each setting's value: by condition, by task or by both, where they differ."""
    cells = {cell: kind_of(spec).parameters(each) for cell, each in spec.settings.items()}
    shown = {key: str(getattr(spec, key)) for key in ("replicates", "share_start", "reuse")}
    # A condition has only the arguments that it was given.
    for key in dict.fromkeys(key for settings in cells.values() for key in settings):
        values = [str(redacted(key, v[key])) if key in v else "not given" for v in cells.values()]
        for heading in ("", "{1}: ", "{0}: ", "{1} on {0}: "):  # The first that tells the value.
            headings = [heading.format(*cell) for cell in cells]
            lines = dict.fromkeys(map(str.__add__, headings, values))
            if len(lines) == len(set(headings)):
                break
        shown[key] = "; ".join(lines)
    return shown
