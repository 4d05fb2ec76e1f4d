"""The manual says what the product does."""

import json
import re

import pytest
import typer
import yaml

import cli
import pbrl_api
from orchestrator.experiments.metrics import stored_points, timing_points
from orchestrator.spec.reader import presets, read_spec
from pbrl.settings import Settings
from pbrl.settings.keys import flatten
from tests.commands import ROOT
from tests.support import finished

PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def test_the_spec_reference_has_each_setting_with_its_default_and_each_preset():
    rows = re.findall(r"^\| `(\S+)` \| `(.*?)` \|", PAGES["spec.md"].split("## Settings")[1], re.M)
    listed = {key: yaml.safe_load(value) for key, value in rows}
    assert listed == json.loads(json.dumps(flatten(Settings())))
    assert all(f"| `{name}` |" in PAGES["spec.md"] for name in presets())


def test_the_glossary_has_each_metric(tmp_path):
    experiment = finished(tmp_path, "labeller=simulated-crowd", "votes_per_pair=3")
    for stage in experiment.plan.stages.values():
        for point in stored_points(experiment, stage) + timing_points(experiment, stage):
            assert f"`{point.key.removeprefix('time_share/')}`" in PAGES["metrics.md"]


def test_the_manual_has_each_command_and_option():
    manual, pending = "".join(PAGES.values()), [("pbrl", typer.main.get_command(cli.app))]
    for words, command in pending:
        assert words in manual
        pending += [(f"{words} {k}", v) for k, v in getattr(command, "commands", {}).items()]
        for option in command.params:
            name = (option.secondary_opts or option.opts)[0]
            assert not name.startswith("--") or name in manual, words
    assert len(pending) > 9


def test_the_python_page_has_each_function_and_column(tmp_path):
    finished(tmp_path, "rounds.count=1")
    experiment, names = pbrl_api.load("tiny", store=tmp_path), list(pbrl_api.__all__)
    for table in (name for name in dir(experiment) if not name.startswith("_")):
        names += [table, *getattr(getattr(experiment, table), "columns", ())]
    assert [n for n in names if not re.search(rf"[`.]{n}[`(]", PAGES["python.md"])] == []


@pytest.mark.parametrize("page", PAGES)
def test_a_page_s_specs_are_valid_and_its_links_lead_somewhere(tmp_path, page):
    for text in re.findall(r"```yaml\n(.*?)```", PAGES[page], re.S):
        (tmp_path / "spec.yaml").write_text(text)
        assert read_spec(str(tmp_path / "spec.yaml")).tasks
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT if page == "README.md" else ROOT / "docs") / (target or page)
        assert path.exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower(), anchor
