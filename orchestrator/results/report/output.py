"""What is written of a report: the folder of `pbrl report`, and the curves when the runs end."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from orchestrator.errors import PbrlError, StoreError
from orchestrator.experiments import display
from orchestrator.experiments.experiment import Experiment, experiment_names, open_experiment
from orchestrator.experiments.snapshot import Status
from orchestrator.results import stored_report
from orchestrator.results.comparison import Comparison
from orchestrator.results.report import figures
from orchestrator.results.report.interface import NoData, Part, Report, StudyT
from orchestrator.results.report.page import (
    Section,
    files_of,
    left_out_lines,
    render_page,
    render_section,
    title_of,
)
from orchestrator.results.tracking import tracker
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.resolved import Spec
from orchestrator.system.outputs import Manifest, write_out

PAGE = "report.html"


def publish(experiment: Experiment, out: Path, say: Callable[[str], None]) -> dict[str, Any]:
    """Write the experiment's report into the folder `out`, and return what `--json` prints."""
    write_out(out, {})  # A folder that cannot be written should fail before the slow work.
    report = _report_for(experiment.spec)
    study = report.study(experiment)
    follow_ups = [report.study(other) for other in _experiments_reusing(experiment)]
    parts = [part for part in report.parts if part.applies is None or part.applies(study)]
    sections = [_make_section(report, part, study, follow_ups) for part in parts]

    page = render_page(report, study, sections)
    files = {PAGE: page.encode()}
    for section in sections:
        files |= section.files
    write_out(out, files, Manifest(PAGE, files_of))

    left_out = [section for section in sections if not section.files]
    for line in left_out_lines(study, sections):
        say(f"Left out: {line}")
    say(f"Report: {out / PAGE}, with {len(files) - 1} files of tables and figures beside it")
    if not isinstance(experiment, Comparison):
        _attach(experiment, page, study.results.status, say)
    return {
        "report": str(out / PAGE),
        "files": list(files),
        "left_out": {section.part.name: section.note for section in left_out},
    }


def write_curves(experiment: Experiment) -> str | None:
    """Store the learning curves and return the picture's path, or None if there are none yet."""
    report = _report_for(experiment.spec)
    study = report.study(experiment)
    key = f"{experiment.folder}/learning-curves.png"
    with figures.style(figures.PAGE_WIDTH):
        try:
            figure = report.overview(study)
        except NoData:
            return None
        figure.suptitle(f"{experiment.name}: mean over {study.unit}s")
        experiment.store.write(key, figures.saved(figure, "png"))
    return f"{experiment.store.uri}/{key}"


def _report_for(spec: Spec) -> Report[Any]:
    """The report on this kind of experiment. Only that one is imported, with its libraries."""
    report: Report[Any] = resolve_name(kind_of(spec).report)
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
    report: Report[StudyT], part: Part[StudyT], study: StudyT, follow_ups: Sequence[StudyT]
) -> Section:
    """Make a part from the study, or an ablation from the first follow-up that has it."""
    try:
        return render_section(part, study)
    except NoData as missing:
        reason = str(missing)
    if part.ablation:
        for other in follow_ups:
            origin = f"From {display.headline(other.results.status)}. {report.error_bars(other)}"
            with suppress(NoData):
                return render_section(part, other, note=origin)
    return Section(part, title_of(part, study), note=reason)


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
