"""Making the report's parts, and writing them as one page and as files."""

import base64
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from orchestrator.console import display
from orchestrator.errors import PbrlError, StoreError
from orchestrator.experiments import stored_report
from orchestrator.experiments.experiment import Experiment, experiment_names, open_experiment
from orchestrator.plan.spec import Spec
from orchestrator.report import answer, drawing
from orchestrator.report.contents import PARTS, Part
from orchestrator.report.study import NoData, Study
from orchestrator.tracking import tracker
from orchestrator.user_files.outputs import write_out

PAGE = "report.html"


@dataclass(frozen=True)
class _Made:
    part: Part
    files: dict[str, bytes] = field(default_factory=dict)
    table: str = ""  # As HTML.
    picture: str = ""  # A PNG, in base 64.
    note: str = ""  # Why it is left out, or where it is from.


def publish(experiment: Experiment, out: Path, say: Callable[[str], None]) -> dict[str, Any]:
    write_out(out, {})
    study, sequels = Study(experiment), [Study(each) for each in _reusing(experiment)]
    if experiment.spec.is_bandit:
        from orchestrator.report import bandit_contents as bandit

        parts, findings, spread = bandit.PARTS, bandit.findings(study), bandit.SPREAD
    else:
        parts, findings, spread = PARTS, answer.findings(study), study.spread
    made = [_make(part, study, sequels) for part in parts]
    page = _page(study, made, list(findings), spread)
    files = {PAGE: page.encode()} | {k: v for each in made for k, v in each.files.items()}
    write_out(out, files)
    left_out = [each for each in made if not each.files]
    for each in left_out:
        say(f"Left out: {each.part.title}, since {each.note}.")
    say(f"Report: {out / PAGE}, with {len(files) - 1} files of tables and figures beside it")
    try:
        stored_report.write(experiment, page)
    except StoreError as error:  # A colleague's store may be ours to read only.
        say(f"warning: it is not attached in MLflow: {error}")
    else:
        if not study.results.status.coordinated:  # Else the coordinator's tracker attaches it.
            with tracker.tracked(experiment, say):
                pass
    reasons = {each.part.name: each.note for each in left_out}
    return {"report": str(out / PAGE), "files": list(files), "left_out": reasons}


def _reusing(experiment: Experiment) -> Iterator[Experiment]:
    for name in experiment_names(experiment.store) if experiment.spec.share_start else ():
        with suppress(PbrlError):  # Another experiment's damage is no matter for this report.
            if (other := open_experiment(experiment.store, name)).spec.reuse == experiment.name:
                yield other


def _make(part: Part, study: Study, sequels: Sequence[Study]) -> _Made:
    reasons = []
    for source in [study, *sequels] if part.ablation else [study]:
        try:
            found = part.make(source)
        except NoData as reason:
            reasons.append(str(reason))
            continue
        if not isinstance(found, pd.DataFrame):
            files = {f"{part.name}.{kind}": drawing.saved(found, kind) for kind in ("png", "pdf")}
            return _Made(part, files, picture=base64.b64encode(files[f"{part.name}.png"]).decode())
        latex = _styled(found, "latex").to_latex(hrules=True)
        texts = {"csv": found.to_csv(index=False), "tex": latex}
        origin = f"From {display.headline(source.results.status)}. {source.spread}"
        return _Made(
            part,
            {f"{part.name}.{kind}": text.encode() for kind, text in texts.items()},
            table=_styled(found, "html").set_uuid(part.name).to_html(),
            note="" if source is study else origin,
        )
    return _Made(part, note=reasons[0])


def _styled(table: pd.DataFrame, escape: str) -> Any:
    """For reading: rounded, and without a column that is empty throughout."""
    shown = table.dropna(axis=1, how="all").rename(columns=lambda name: name.replace("_", " "))
    digits = 1 if "interquartile mean" in shown else 4 if "suboptimality" in shown else 2
    words = list(shown.select_dtypes(exclude="number"))
    styled = shown.style.hide().format(precision=digits, thousands=",", na_rep="-", escape=escape)
    if escape == "html":
        left = [{"selector": "", "props": "text-align: left"}]
        styled.set_table_styles(dict.fromkeys(words, left))
    return styled


def _settings(spec: Spec) -> dict[str, str]:
    """Each setting's value, by condition where they differ."""
    flat = {name: spec.settings_in_use(name) for name in spec.conditions}
    found = {key: str(getattr(spec, key)) for key in ("replicates", "share_start", "reuse")}
    for key in next(iter(flat.values())):
        values = {name: str(each[key]) for name, each in flat.items()}
        each = "; ".join(f"{name}: {value}" for name, value in values.items())
        found[key] = each if len(alike := set(values.values())) > 1 else alike.pop()
    return found


def _page(
    study: Study, made: Sequence[_Made], findings: Sequence[tuple[str, ...]], spread: str
) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    conditions, status = study.spec.conditions, study.results.status
    return pages.get_template("page.html").render(
        spec=study.spec,
        date=time.strftime("%Y-%m-%d %H:%M %Z"),
        status=status,
        simulated=[name for name, each in conditions.items() if each.labeller == "simulated-crowd"],
        preamble="" if study.spec.is_bandit else answer.preamble(study),
        findings=findings,
        spread=spread,
        unfinished=[run for run in status.runs if run.state != "done"],
        warned=[run for run in status.runs if run.warnings],
        made=made,
        settings=_settings(study.spec),
    )
