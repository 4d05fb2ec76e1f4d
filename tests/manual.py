"""The manual's pages, and a reader who follows one at a small size."""

import re
import shlex
from pathlib import Path

from tests.commands import ROOT

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))
}
SMALL = (
    "steps=160",
    "episode_steps=20",
    "chunk_steps=10",
    "eval_episodes=1",
    "eval_every=0",
    "explore={random_steps: 40, entropy_steps: 20}",
    "sac={width: 8, batch: 8, reset_updates: 2}",
    "rounds={count: 2, every: 40, pairs: 4, segment_steps: 4, candidates: 3}",
)
SMALLER_ARGUMENTS = ("--seeds=0-1", *(f"--set={change}" for change in SMALL))


def blocks(page, language=r"\w+"):
    """The language and the text of each block of code."""
    return re.findall(rf"^```({language})\n(.*?)^```", PAGES[page], re.S | re.M)


def file_named_in(block):
    """A block is a file if its first line is a comment with the name."""
    named = re.match(r"# (\w+\.(?:py|yaml))\n", block)
    return named and named[1]


def write_files(page, folder):
    for _, block in blocks(page):
        if name := file_named_in(block):
            Path(folder, name).write_text(block)


def unexplained_metrics(metrics):
    """Those of a run's table that the page of metrics does not have."""
    names = {key.removeprefix("time_share/") for key in metrics.metric}
    own = ("custom/", "info/")
    return {n for n in names if f"`{n}`" not in PAGES["docs/metrics.md"] and not n.startswith(own)}


def command_lines(page):
    """The words of each line of the page's shell blocks, in order."""
    lines = (line for _, block in blocks(page, "sh") for line in block.splitlines())
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def commands(page):
    """The arguments of each `pbrl` command, with those that make its experiment small."""
    found = []
    for program, *arguments in command_lines(page):
        if program == "pbrl":
            takes_spec = arguments[0] in ("plan", "run", "submit")
            found.append([*arguments, *(SMALLER_ARGUMENTS if takes_spec else ())])
    assert found
    return found
