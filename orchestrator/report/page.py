"""Turning tables and figures into files, and laying them out as one self-contained HTML page."""

import base64
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure
from pandas.io.formats.style import Styler

from orchestrator.console.display import mixture
from orchestrator.kinds import kind_of
from orchestrator.plan import history
from orchestrator.plan.spec import Spec
from orchestrator.report import drawing
from orchestrator.report.interface import Part, Report, StudyT
from pbrl.labellers import has_model_votes, has_simulated_votes


@dataclass(frozen=True)
class Section:
    """A part as the page shows it. One without files is left out."""

    part: Part[Any]
    files: dict[str, bytes] = field(default_factory=dict)
    table: str = ""  # As HTML.
    picture: str = ""  # A PNG, in base 64.
    note: str = ""  # Why it is left out, or where it is from.


def render_section(part: Part[Any], content: pd.DataFrame | Figure, note: str = "") -> Section:
    """Render a figure as PNG and PDF, or a table as CSV, LaTeX and HTML."""
    if isinstance(content, Figure):
        png = drawing.saved(content, "png")
        files = {f"{part.name}.png": png, f"{part.name}.pdf": drawing.saved(content, "pdf")}
        return Section(part, files, picture=base64.b64encode(png).decode(), note=note)
    files = {
        f"{part.name}.csv": content.to_csv(index=False).encode(),
        f"{part.name}.tex": _styled(content, "latex", part.decimals).to_latex(hrules=True).encode(),
    }
    html = _styled(content, "html", part.decimals).set_uuid(part.name).to_html()
    return Section(part, files, table=html, note=note)


def render_page(report: Report[StudyT], study: StudyT, sections: Sequence[Section]) -> str:
    """The whole page, as HTML."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    conditions = study.spec.conditions
    status = study.results.status
    return templates.get_template(report.template).render(
        spec=study.spec,
        date=time.strftime("%Y-%m-%d %H:%M %Z"),
        status=status,
        simulated=[name for name, each in conditions.items() if has_simulated_votes(each)],
        earlier={
            name: phrases
            for name, each in conditions.items()
            if (phrases := history.described(each))
        },
        origin=study.results.experiment.forked_from,
        modelled=[name for name, each in conditions.items() if has_model_votes(each)],
        preamble=report.preamble(study),
        findings=list(report.findings(study)),
        error_bars=report.error_bars(study),
        unfinished=[run for run in status.runs if run.state != "done"],
        warned=[run for run in status.runs if run.warnings],
        mixed={f"{each['task']}/{each['condition']}": mixture(each) for each in status.mixed},
        sections=sections,
        settings=_settings(study.spec),
    )


def _styled(table: pd.DataFrame, escape: str, decimals: int) -> Styler:
    """The table for reading: rounded, and without any column that is empty throughout."""
    shown = table.dropna(axis=1, how="all").rename(columns=lambda name: name.replace("_", " "))
    precision = 4 if "suboptimality" in shown else decimals  # Suboptimalities are small.
    styled = shown.style.hide().format(
        precision=precision, thousands=",", na_rep="-", escape=escape
    )
    if escape == "html":
        text_columns = list(shown.select_dtypes(exclude="number"))
        align_left = [{"selector": "", "props": "text-align: left"}]
        styled.set_table_styles(dict.fromkeys(text_columns, align_left))
    return styled


def _settings(spec: Spec) -> dict[str, str]:
    """Each setting's value, by condition where they differ."""
    by_condition = {name: kind_of(spec).parameters(each) for name, each in spec.conditions.items()}
    shown = {key: str(getattr(spec, key)) for key in ("replicates", "share_start", "reuse")}
    # A condition has only the arguments that it was given.
    for key in dict.fromkeys(key for settings in by_condition.values() for key in settings):
        values = {name: str(each.get(key, "not given")) for name, each in by_condition.items()}
        distinct = set(values.values())
        if len(distinct) == 1:
            shown[key] = distinct.pop()
        else:
            shown[key] = "; ".join(f"{name}: {value}" for name, value in values.items())
    return shown
