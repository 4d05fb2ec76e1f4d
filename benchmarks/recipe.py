"""One preset on many tasks: the table of docs/few-labels.md, and the README's learning curve.

python -m benchmarks.recipe [--out recipe-results] [--jobs 2]

Each finished run is kept in the folder, so the command goes on where it was stopped.
"""

import argparse
import hashlib
import json
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

import pbrl_api
from orchestrator.spec.reader import read_spec
from pbrl.settings.keys import flatten

PRESET = "fast-100-labels"
ROUNDS = 20  # Or as many fewer as divide the labels.

# The same agent and rounds with the neural ensemble, tuned as docs/few-labels.md says.
ENSEMBLE = {
    "reward": {"learner": "ensemble", "width": 64, "lr": 3e-3, "batch": 16, "smoothing": 0.05},
    "rounds.query": "disagreement",
    "rounds.candidates": 10,
}


class Row(NamedTuple):
    """Nothing else differs between the rows."""

    task: str
    labels: int
    steps: int
    seeds: range = range(5)
    published: str = ""  # The best that is, with its labels and its steps.
    wrong: float = 0  # The share of the labels that are flipped.
    ensemble_seeds: int = 0
    reward_seeds: int = 1  # Of the same agent on the task's reward.


ROWS = [
    Row("walker-walk", 100, 120_000, published="908 (100; 500,000)", ensemble_seeds=3),
    Row("walker-walk", 30, 120_000),
    Row("walker-walk", 1000, 120_000, seeds=range(5, 10), wrong=0.3),
    Row("cartpole-swingup", 100, 80_000, ensemble_seeds=3),
    Row("point-mass-easy", 100, 70_000, range(5, 10), ensemble_seeds=3),
    Row("reacher-easy", 100, 120_000, range(5, 10), ensemble_seeds=3),
    Row("finger-spin", 100, 120_000, range(5, 10)),
    Row("fish-upright", 100, 120_000),
    Row("cheetah-run", 100, 300_000, published="713.5 (100; 1,000,000)"),
    Row("quadruped-walk", 500, 200_000, range(3), "661 (1,000; 1,000,000)"),
    Row("metaworld-door-open", 1000, 140_000, range(3), "100% (3,000; 1,000,000)"),
    Row("metaworld-button-press", 1000, 200_000, range(3), "90% (2,000; 1,000,000)"),
    Row("metaworld-drawer-open", 1000, 100_000, range(3), "80% (4,000; 1,000,000)"),
    Row("gym:Hopper-v5", 300, 150_000, range(3), reward_seeds=3),
]


class Job(NamedTuple):
    """One run of the table."""

    row: Row
    column: str
    seed: int

    @property
    def changes(self) -> dict[str, Any]:
        """What its spec sets, on top of the preset."""
        row = self.row
        changes: dict[str, Any] = {"tasks": [row.task], "steps": row.steps, "eval_episodes": 20}
        if self.column == "Task's reward":
            return changes | {"labeller": "none"}
        count = max(n for n in range(1, ROUNDS + 1) if row.labels % n == 0)
        changes |= {"rounds.count": count, "rounds.pairs": row.labels // count}
        if row.wrong:
            changes |= {"labeller": "mistake", "teacher.mistake_rate": row.wrong}
        return changes | (ENSEMBLE if self.column == "Ensemble" else {})

    def file(self, folder: Path) -> Path:
        """It is named after all the run's settings, so a changed preset is run again."""
        changes = [f"{key}={json.dumps(value)}" for key, value in self.changes.items()]
        (settings,) = read_spec(PRESET, changes=changes).settings.values()
        name = hashlib.sha256(repr(flatten(settings)).encode()).hexdigest()[:8]
        return folder / f"{self.row.task.removeprefix('gym:')}-{name}-{self.seed}.csv"


def jobs() -> Iterator[Job]:
    """The recipe's own runs come first."""
    yield from (Job(row, "Recipe", seed) for row in ROWS for seed in row.seeds)
    yield from (Job(row, "Task's reward", n) for row in ROWS for n in row.seeds[: row.reward_seeds])
    yield from (Job(row, "Ensemble", n) for row in ROWS for n in row.seeds[: row.ensemble_seeds])


def train(job: Job, file: Path) -> str:
    """Keep the run's returns and successes."""
    spec = {"preset": PRESET, **job.changes}
    metrics = pbrl_api.train(spec, job.seed).metrics
    metrics[metrics.metric.str.match("return/|success/")].to_csv(draft := file.with_suffix(""))
    draft.replace(file)
    return f"{job.row.task}, {job.row.labels} labels, {job.column}, seed {job.seed}: {cell([file])}"


def cell(files: list[Path]) -> str:
    """The mean success rate or else return, its standard error, and each seed's."""
    finals = pd.DataFrame(pd.read_csv(each).groupby("metric").value.last() for each in files)
    scores, unit = finals["return/final"], ""
    if "success/final" in finals:
        scores, unit = 100 * finals["success/final"], "%"
    mean, each = f"{scores.mean():.0f}{unit}", ", ".join(f"{score:.0f}" for score in scores)
    return f"{mean} ± {scores.sem():.0f} ({each})" if len(scores) > 1 else mean


def table(files: dict[Job, Path]) -> Iterator[str]:
    """In Markdown."""
    columns = ("Recipe", "Ensemble", "Task's reward")
    yield f"| Task | Labels | Steps | {' | '.join(columns)} | Best published (labels; steps) |"
    yield "|---" * 7 + "|"
    for row in ROWS:
        runs = ([f for job, f in files.items() if job[:2] == (row, each)] for each in columns)
        labels = f"{row.labels:,}" + (f", {row.wrong:.0%} wrong" if row.wrong else "")
        cells = [cell(each) if each else "" for each in runs]
        yield f"| {' | '.join([row.task, labels, f'{row.steps:,}', *cells, row.published])} |"


def curve(files: dict[Job, Path]) -> Figure:
    """The training returns on each task of dm_control that has 100 labels and a short run."""
    figure = Figure(figsize=(5.2, 3), layout="constrained")
    axes = figure.subplots()
    for row in (row for row in ROWS if row.labels == 100 and row.steps <= 120_000):
        runs = (pd.read_csv(files[Job(row, "Recipe", seed)]) for seed in row.seeds)
        returns = pd.concat(
            [run[run.metric == "return/true"].set_index("step").value for run in runs], axis=1
        )
        returns = returns.rolling(10, min_periods=1).mean()
        mean, error, steps = returns.mean(axis=1), returns.sem(axis=1), returns.index / 1000
        axes.plot(steps, mean, label=row.task)
        axes.fill_between(steps, mean - error, mean + error, alpha=0.15, linewidth=0)
    axes.set(xlabel="Thousands of steps", ylabel="True return", xlim=(0, 120), ylim=(0, 1000))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize="small", loc="lower right")
    return figure


def main() -> None:
    """Do the runs that are missing, print the table, and draw the curve into the folder."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("recipe-results"))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    asked = parser.parse_args()
    asked.out.mkdir(parents=True, exist_ok=True)
    files = {job: job.file(asked.out) for job in jobs()}
    missing = {file: job for job, file in files.items() if not file.exists()}
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(asked.jobs, get_context("spawn")) as pool:
        for line in pool.map(train, missing.values(), missing):
            print(line, flush=True)
    print("\n".join(table(files)))
    curve(files).savefig(asked.out / "learning-curve.png", dpi=100)


if __name__ == "__main__":
    main()
