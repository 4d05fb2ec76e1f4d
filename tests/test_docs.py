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


def options_by_command():
    """Such as {"label export": {"--out", ...}}."""
    found, pending = {}, [("", typer.main.get_command(cli.app))]
    for words, command in pending:
        inner = getattr(command, "commands", {})
        pending += [(f"{words} {name}".strip(), each) for name, each in inner.items()]
        if not inner:
            names = ((option.secondary_opts or option.opts)[0] for option in command.params)
            found[words] = {name for name in names if name.startswith("--")}
    assert len(found) > 20
    return found


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def table_of_options():
    """The commands that each option is said to be of, in the table of commands.md."""
    found, commands = {}, []
    for options, of in re.findall(r"^\| (`--.*?) \| (.*?) \|", PAGES["commands.md"], re.M):
        commands = commands if of == "the same" else re.findall("`(.*?)`", of)
        found |= dict.fromkeys(options_in(options), commands)
    return found


def test_the_table_of_options_names_the_commands_that_have_each():
    commands = options_by_command()
    for option, listed in table_of_options().items():
        for name in listed:  # A group, such as `bandit`, stands for all its commands.
            meant = [words for words in commands if f"{words} ".startswith(f"{name} ")]
            assert meant and all(option in commands[words] for words in meant), (name, option)


def test_each_option_is_in_that_table_or_on_a_page_that_shows_its_command():
    # commands.md shows them all, so there an option must be on its command's own line.
    parts = [text for page, text in PAGES.items() if page != "commands.md"]
    parts += PAGES["commands.md"].splitlines()
    table, missing = table_of_options(), []
    for words, options in options_by_command().items():
        showing = [part for part in parts if re.search(rf"pbrl {words}(?![\w-])", part)]
        assert showing, words
        names = {words, words.split()[0]}
        in_table = {option for option, of in table.items() if not of or names & set(of)}
        missing += [(words, each) for each in options - in_table - options_in(" ".join(showing))]
    assert missing == []


def test_each_command_line_in_the_manual_has_only_options_that_exist():
    for words, options in options_by_command().items():
        for page, text in PAGES.items():
            for rest in re.findall(rf"pbrl {words} ([^`#|&;\n]*)", text):
                assert options_in(rest) <= options | {"--help"}, (page, words, rest)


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
