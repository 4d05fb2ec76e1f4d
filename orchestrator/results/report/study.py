"""An experiment as a report sees it: one tidy table, of the chosen conditions, on their axes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any, Self

import pandas as pd

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.experiments.display import MIXED_MARK
from orchestrator.experiments.metrics import timing_points
from orchestrator.results import normalised
from orchestrator.results.comparison import Comparison
from orchestrator.results.frames import Results
from orchestrator.results.report import axes, figures
from orchestrator.store.redaction import Redactor
from orchestrator.system.terminal import counted
from pbrl.labellers import has_model_votes, has_simulated_votes, labeller_of

RUN = ["task", "condition", "replicate", "seed"]

Groups = dict[tuple[str, str], pd.DataFrame]  # Rows by task and condition, in the spec's order.
Samples = dict[tuple[str, str], pd.Series]  # The same, of one value for each independent unit.


class NoData(Exception):
    """Raised in place of a part that the results cannot give. Its message follows "since"."""


@dataclass(frozen=True)
class Options:
    """What the user has asked of a report."""

    metrics: Sequence[str] = ()  # Each gets its curves and its final table.
    only: Sequence[str] = ()  # Glob patterns of the conditions or methods to show.
    rename: Mapping[str, str] = field(default_factory=dict)  # Conditions, methods, axes, metrics.

    def __post_init__(self) -> None:
        given = {"metric": self.metrics, "only": self.only}
        for option, texts in (given | {"rename": [*self.rename, *self.rename.values()]}).items():
            for text in texts:
                if not (isinstance(text, str) and text.strip() and text.isprintable()):
                    raise BadInput(f"--{option}: expected a name on one line, got {quoted(text)}")

    @classmethod
    def parsed(cls, metrics: Sequence[str], only: Sequence[str], rename: Sequence[str]) -> Self:
        """From the command line, where a new name is given as OLD=NEW."""
        for text in rename:
            if not all(text.partition("=")):
                raise BadInput(f"--rename: expected OLD=NEW, as in oracle=Ours; got {quoted(text)}")
        return cls(metrics, only, dict(text.split("=", 1) for text in rename))


@dataclass(frozen=True)
class Coverage:
    """What a mean rests on. It is a table's column `covers`, which reads like "2 of 3 runs"."""

    count: int
    planned: int
    unit: str
    gaps: tuple[str, ...] = ()  # In what ways the values that it does have are partial.

    @property
    def number(self) -> str:
        """Such as "3" or "2 of 3"."""
        return f"{self.count:,}" + f" of {self.planned:,}" * (self.count < self.planned)

    def __str__(self) -> str:
        gaps = "".join(f", partial: {gap}" for gap in self.gaps)
        return f"{self.number} {self.unit}{'s' * (self.planned != 1)}{gaps}"


class Study:
    """An experiment's results so far. From here on, a condition goes by its name as it is shown."""

    follows_paper = True  # It is a study like the paper's, whose numbers its parts then bear.
    step_label = "Environment steps"

    def __init__(self, results: Results, options: Options | None = None) -> None:
        self.results, self.options = results, options or Options()
        stored = results.experiment.spec
        self.redact = Redactor(stored.settings.values())  # For text such as the user's errors.
        self.labels: dict[str, str] = {}  # Of the chosen conditions, by their stored names.
        self.positions: dict[str, axes.Position] = {}
        for name, position in _chosen(results, self.options).items():
            self._add(name, position)
        self.axes = list(dict.fromkeys(k for each in self.positions.values() for k in each.values))
        cells = {
            (task, label): settings
            for name, label in self.labels.items()
            for task, settings in stored.across_tasks(name).items()
        }
        self.spec = replace(stored, settings=cells)
        families = {self.method(name): each.labeller for (_, name), each in cells.items()}
        self.places = dict(zip(families, figures.places(list(families.values())), strict=True))

        # Seeds that share stages are not independent, so replicates are used where there are some.
        asking = (each for each in stored.settings.values() if labeller_of(each).gives_labels)
        self.seeds_share_pairs = any(each.rounds.pairs_from != "own" for each in asking)
        by_replicate = (stored.share_start or self.seeds_share_pairs) and stored.replicates > 1
        self.unit = "replicate" if by_replicate else "run"  # What is one independent value.
        self.unit_columns = ["replicate"] if by_replicate else ["replicate", "seed"]
        self.runs = [run for run in results.status.runs if run.condition in self.labels]
        keyed = [((run.task, self.labels[run.condition]), run) for run in self.runs]
        units = {(key, run.replicate, by_replicate or run.seed) for key, run in keyed}
        self.planned = Counter(key for key, *_ in units)  # By task and condition.
        self.unfinished = {key for key, run in keyed if run.state != "done"}
        self.curves, self.finals = cache(self._curves), cache(self._finals)

    @cached_property
    def whole(self) -> Self:
        """With all the conditions. Scores take their reference from here, whichever are shown."""
        options = Options(rename=self.options.rename, metrics=self.options.metrics)
        return type(self)(self.results, options) if self.options.only else self

    # The results.

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each point of each metric that the report shows: run, metric, step, value."""
        own = self._standard_points()
        logged, asked = self.results.metrics, set(self.options.metrics) - set(own.metric)
        if asked - set(logged.metric):  # Timings are slower to read.
            timings = (
                vars(run) | {"metric": point.key, "step": point.step, "value": point.value}
                for run, stages in self.results.done.items()
                for stage in stages
                for point in timing_points(self.results.experiment, stage)
            )
            logged = pd.concat([logged, pd.DataFrame(timings)])
        known = sorted({*logged.metric, *own.dropna().metric})
        for metric in sorted(set(self.options.metrics).difference(known)):
            hint = did_you_mean(
                metric, known, f"; they have logged {', '.join(known) or 'nothing'}"
            )
            raise BadInput(f"--metric: the runs have not logged {quoted(metric)}{hint}")
        return pd.concat([own, logged[logged.metric.isin(asked)]], ignore_index=True)

    def _standard_points(self) -> pd.DataFrame:
        """The rows of `table` that are there without being asked for. A value may be NaN."""
        return self.results.metrics[:0]

    def _curves(self, metric: str) -> Groups:
        """The metric's points that a mean over runs can rest on."""
        rows = normalised.comparable(self.results.runs, self.table[self.table.metric == metric])
        return self.grouped(rows.dropna(subset="value"))

    def _finals(self, metric: str) -> Samples:
        """The metric's last value in the finished runs."""
        rows = self.table[self.table.metric == metric].dropna(subset="value")
        rows = rows.merge(self.results.runs.query("state == 'done'")[RUN])
        last = rows.sort_values("step", kind="stable").drop_duplicates(RUN, keep="last")
        return {key: self.unit_means(each) for key, each in self.grouped(last).items()}

    def grouped(self, table: pd.DataFrame) -> Groups:
        """The chosen conditions' rows of a table that has their stored names."""
        table = table.assign(condition=table.condition.map(self.labels))
        groups = dict(iter(table.groupby(["task", "condition"])))
        keys = ((task, name) for task in self.spec.tasks for name in self.spec.conditions)
        return {key: groups[key] for key in keys if key in groups}

    def unit_means(self, rows: pd.DataFrame) -> pd.Series:
        """One value for each independent unit: the mean in each run, then over runs."""
        return rows.groupby(["replicate", "seed"]).value.mean().groupby(self.unit_columns).mean()

    def covers(self, tasks: Iterable[str], condition: str, count: int) -> Coverage:
        """What a mean of `count` values rests on."""
        keys = {(task, condition) for task in tasks}
        planned = sum(self.planned[key] for key in keys)
        lacks_seeds = self.unit == "replicate" and count >= planned and bool(keys & self.unfinished)
        return Coverage(count, max(count, planned), self.unit, ("some lack seeds",) * lacks_seeds)

    def count_in(self, counts: Mapping[tuple[str, str], int]) -> str:
        """What the lines of a panel rest on, such as "3 runs each"."""
        least, most = min(counts.values()), max(counts.values())
        text = f"{least:,} to " * (least < most) + counted(most, self.unit)
        unfinished = any(key in self.unfinished for key in counts)
        return text + " each" * (len(counts) > 1) + "; some runs unfinished" * unfinished

    def rounds(self, task: str, condition: str) -> Sequence[int]:
        """The steps at which it asks for labels."""
        return ()

    # Names, and places in the sweep.

    def renamed(self, name: str) -> str:
        """What the user wants a condition, a method, an axis or a metric to be called."""
        return self.options.rename.get(name, name)

    def _add(self, name: str, position: axes.Position) -> None:
        """Label a condition and its method. No name hides a simulated crowd or mixed code."""
        method = self.renamed(name if name in self.options.rename else position.method)
        label = self.options.rename.get(name, name.replace(position.method, method, 1))
        cells = self.results.experiment.spec.across_tasks(name).values()
        marks = {
            "(simulated)": any(map(has_simulated_votes, cells)),
            "(model-labelled)": any(map(has_model_votes, cells)),
            MIXED_MARK: any(each["condition"] == name for each in self.results.status.mixed),
        }
        for mark, holds in marks.items():
            if holds and mark.strip("()") not in method.lower():
                label, method = f"{label} {mark}", f"{method} {mark}"
        position = replace(position, method=method)
        if label in self.positions or position in self.positions.values():
            raise BadInput(f"--rename: two conditions would be called {quoted(method)}")
        self.labels[name], self.positions[label] = label, position

    def method(self, condition: str) -> str:
        """Its name without its place in the sweep."""
        return self.positions[condition].method if condition in self.positions else condition

    def words(self, values: Mapping[str, Any]) -> str:
        """A place in the sweep, such as "teacher.mistake_rate = 0.1"."""
        return ", ".join(f"{self.renamed(k)} = {axes.shown(each)}" for k, each in values.items())

    def title(self, task: str, condition: str, between: str = "\n") -> str:
        """The task, the method and any place in the sweep."""
        place = self.words(self.positions[condition].values)
        return between.join(filter(None, [task, self.method(condition), place]))

    def look(self, condition: str) -> dict[str, Any]:
        """Matplotlib's arguments for its method's line, which are the same in every figure."""
        method = self.method(condition)
        return figures.look(self.places[method]) | {"label": method}

    @cached_property
    def grid(self) -> pd.DataFrame:
        """A row for each `level` of the sweep and `condition` in it, with a column for each axis.

        A condition is ranked only among its `rivals`: those of its level with like episodes.
        """
        rows, cells = [], {name: self.spec.across_tasks(name) for name in self.spec.conditions}

        def alike(ours: str, theirs: str) -> bool:
            tasks = cells[ours].keys() & cells[theirs].keys()
            return all(normalised.same_episodes(k, cells[ours][k], cells[theirs][k]) for k in tasks)

        for values, members in axes.levels(self.positions):
            level = self.words(values)
            like = {k: next(j for j in members if alike(k, j)) for k in members}
            for name in members:
                episodes = f"episodes as in {self.method(like[name])}"
                words = filter(None, [level, episodes * (len(set(like.values())) > 1)])
                rows.append(
                    {**values, "level": level, "rivals": ", ".join(words), "condition": name}
                )
        texts = dict.fromkeys(("level", "rivals", "condition"), str)
        return pd.DataFrame(rows, dtype=object).astype(texts)

    @cached_property
    def rivals(self) -> dict[str, list[str]]:
        """The conditions that can be ranked against each other, under words that say which."""
        groups = self.grid.groupby("rivals", sort=False).condition
        return {words: list(names) for words, names in groups}

    def on_grid(self, table: pd.DataFrame) -> pd.DataFrame:
        """Each row once for each level of its condition, in the order of task, level and spec."""
        order = table[["task"]].drop_duplicates().merge(self.grid, "cross").reset_index(names="nth")
        rows = table.merge(order, on=["task", "condition"]).sort_values("nth", kind="stable")
        return rows.drop(columns="nth").reset_index(drop=True)

    def with_methods(self, table: pd.DataFrame) -> pd.DataFrame:
        """In a sweep, the table with its conditions' `method`, and their value on each axis."""
        if not self.axes or "condition" not in table:
            return table
        known = {name: each.values for name, each in self.positions.items()}
        pairs = zip(table.condition, table.get("against", table.condition), strict=True)
        places = [known.get(theirs, {}) | known[ours] for ours, theirs in pairs]
        values = pd.DataFrame(places, table.index, [k for k in self.axes if k not in table], object)
        return table.assign(method=table.condition.map(self.method)).join(values)


def _chosen(results: Results, options: Options) -> dict[str, axes.Position]:
    """The conditions to show. Raises BadInput for an option that names nothing."""
    experiment = results.experiment
    parts = experiment.parts if isinstance(experiment, Comparison) else {"": experiment}
    found = {}
    for name, part in parts.items():
        prefix = name and f"{name}: "  # Experiments that are compared keep their methods apart.
        for own, position in axes.positions(part.spec).items():
            found[prefix + own] = replace(position, method=prefix + position.method)

    names = [each for name, at in found.items() for each in (name, at.method, *at.values)]
    for old in options.rename:
        if old not in (*names, *options.metrics):
            raise BadInput(
                f"--rename: {quoted(old)} is no condition, method, swept setting or --metric"
                + did_you_mean(old, names)
            )
    chosen = set()
    for glob in options.only or ["*"]:
        matched = {
            k for k, at in found.items() if fnmatchcase(k, glob) or fnmatchcase(at.method, glob)
        }
        if not matched:
            some = ", ".join(list(found)[:12]) + ", ..." * (len(found) > 12)
            raise BadInput(f"--only: {quoted(glob)} matches none of the conditions: {some}")
        chosen |= matched
    return {name: position for name, position in found.items() if name in chosen}
