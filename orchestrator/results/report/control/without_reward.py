"""What can be said without a reward: the judge's standings, and how well the model predicts.

Any table or figure here may raise `NoData`.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from orchestrator.results.report import inference
from orchestrator.results.report.control.study import ACCURACY, AGREEMENT, HELD_OUT, ControlStudy
from orchestrator.results.report.figures import Plot
from orchestrator.results.report.study import RUN, NoData
from orchestrator.results.report.views import Finding
from orchestrator.results.standings import Contest
from orchestrator.spec.judging import Entrant
from orchestrator.system.terminal import counted
from pbrl.feedback.preferences import win_probability
from pbrl.queries import Difficulty, query_of

_JUDGES = {
    "human": "people",
    "model": "a vision-language model",
    "simulated-crowd": "a simulated crowd",
}
_MOST_TOLD = 12  # Tasks and conditions that get a finding of one kind.
_SHOWN_EPISODES = 5  # From each end of a ranking, as its caption says.
_SHOWN_RANKINGS = 4


def standings(study: ControlStudy) -> pd.DataFrame:
    """The strength of each policy of the chosen conditions."""
    table = study.results.standings
    table = table.assign(condition=table.condition.map(study.labels)).dropna(subset="condition")
    if table.empty:
        raise NoData("no round of judging has been sealed")
    return table


def strength_curves(study: ControlStudy) -> Plot:
    """The standings against the step. Experiments that are compared have panels of their own."""
    standings(study)
    points = pd.concat(pd.DataFrame(k.rows).assign(panel=_heading(k)) for k in study.contests)
    points = points.assign(condition=points.condition.map(study.labels)).dropna(subset="condition")

    def draw(axes: Axes, rows: pd.DataFrame) -> None:
        names = [name for name in study.spec.conditions if name in set(rows.condition)]
        for place, name in enumerate(names):
            line = rows[rows.condition == name].sort_values("step")
            look: dict[str, Any] = study.look(name) | {"label": name}
            aside = (place - (len(names) - 1) / 2) * min(0.015, 0.1 / len(names)) * rows.step.max()
            axes.vlines(line.step + aside, line.low, line.high, look["color"], alpha=0.5)
            axes.plot(line.step + aside, line.strength, **look)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params("x", nbins=4)

    return Plot(points, draw, study.step_label, "Strength")


def of_judging(study: ControlStudy) -> Iterator[Finding]:
    """For each task: which final policy the judge prefers, and whether training has helped."""
    for contest in study.contests[:_MOST_TOLD]:
        yield Finding(f"{_heading(contest)}: judged blind", [" ".join(_verdict(study, contest))])
    for each in study.results.status.judging:
        if each["state"] != "done":
            how = f"has failed ({study.redact(each['error'])})" if each["error"] else "is to come"
            pairs = counted(each["pairs"], "pair")
            yield Finding("", [f"The judging of {pairs} on {each['task']} {how}."])


def _heading(contest: Contest) -> str:
    return ": ".join(filter(None, [contest.experiment, contest.task]))


def _verdict(study: ControlStudy, contest: Contest) -> Iterator[str]:
    judge = _JUDGES.get(contest.judge, f"the teacher {contest.judge}")
    pairs = f"{contest.answered:,} of {contest.asked:,} pairs"
    yield f"The judge was {judge}, with an answer on {pairs}."
    strength = dict(zip(contest.entrants, contest.strengths.values, strict=True))
    shown = sorted(each for each in contest.entrants if each.condition in study.labels)
    finals = sorted({each.condition: each for each in shown}.values(), key=lambda k: -strength[k])
    if not (finals and contest.answered):
        return
    best, first = finals[0], min(shown, key=lambda each: each.step)
    name, tests = study.labels[best.condition], len(finals)
    if finals[1:]:
        rival = f"that of {study.labels[finals[1].condition]}"
        yield f"Of the final policies, that of {name} is the strongest."
        yield f"It {_odds(contest, best, finals[1], rival, math.comb(tests, 2))}"
    if first not in finals:
        subject = "It" if finals[1:] else f"The final policy of {name}"
        rival = f"the earliest policy, from step {first.step:,},"
        yield f"{subject} {_odds(contest, best, first, rival, tests)}"


def _odds(contest: Contest, ours: Entrant, theirs: Entrant, rival: str, tests: int) -> str:
    """`tests` is the number of such comparisons that might have come out on top."""
    place = contest.entrants.index
    lead = contest.strengths.lead(place(ours), place(theirs), inference.LEVEL / tests)
    chance, low, high = win_probability(np.array(list(lead)))
    interval = f"95% interval {_percent(low)} to {_percent(high)}"
    interval += f", allowing for the best of {tests:,} comparisons" * (tests > 1)
    doubt = ", so these answers cannot tell the two apart" * bool(low <= 0.5 <= high)
    return f"is preferred to {rival} with a probability of {_percent(chance)} ({interval}){doubt}."


def _percent(chance: float) -> str:
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"


def of_predictions(study: ControlStudy) -> Iterator[Finding]:
    """For each task without a return and each condition: what its labels alone can tell."""
    cells = product(study.unscored, study.spec.conditions)
    told = ((cell, " ".join(_known(study, *cell))) for cell in cells if study.planned[cell])
    for cell, text in [each for each in told if each[1]][:_MOST_TOLD]:
        yield Finding(study.title(*cell, ", "), [text])


def _known(study: ControlStudy, task: str, condition: str) -> Iterator[str]:
    def latest(metric: str, form: str) -> str | None:
        if (rows := study.curves(metric).get((task, condition))) is None:
            return None
        values = rows.sort_values("step").groupby(RUN).value.last()
        over = f" (the mean of {len(values):,} runs)" * (len(values) > 1)
        return f"{values.mean():{form}}{over}"

    if share := latest(HELD_OUT, ".0%"):
        yield f"Trial fits of the reward predicted {share} of the labels that were held out."
    if share := latest(ACCURACY, ".0%"):
        yield f"The reward model predicted {share} of the newest answers before it saw them."
        if query_of(study.spec.settings[task, condition]).difficulty is not Difficulty.TYPICAL:
            yield "A coin gets 50%, and the query picks pairs that the model is unsure of."
    if alpha := latest(AGREEMENT, "z.2f"):
        yield f"In the latest round the labellers' agreement was {alpha}, where 0 is chance."
    if (ranked := study.rankings.get((task, condition))) is not None:
        yield from _of_ranking(ranked)


def _of_ranking(rows: pd.DataFrame) -> Iterator[str]:
    (_, ranked), *others = rows.groupby(RUN, sort=False)
    whose = f"the reward of seed {ranked.seed.iloc[0]}" if others else "the learned reward"
    best, worst = ranked.episode.iloc[[0, -1]]
    yield (
        f"Of {counted(len(ranked), 'episode')} in the set, {whose} ranks “{best}” highest and "
        f"“{worst}” lowest."
    )
    both = pd.DataFrame({"ours": ranked.learned_reward, "true": ranked.true_return / ranked.rows})
    if (both.nunique() > 1).all():
        agreement = both.rank().corr().iloc[0, 1]
        yield f"Its rank correlation with the set's own mean rewards is {agreement:z.2f}."


def episodes(study: ControlStudy) -> pd.DataFrame:
    """Each offline run's ranking of its set's episodes."""
    if not study.rankings:
        raise NoData("no run that learns a reward has finished")
    return pd.concat(study.rankings.values(), ignore_index=True)


def best_and_worst(table: pd.DataFrame) -> pd.DataFrame:
    """Of `episodes`: both ends of the ranking, from one run of each of the first few conditions."""
    shown = table[RUN].drop_duplicates(["task", "condition"])[:_SHOWN_RANKINGS]
    table = table.merge(shown).drop(columns="replicate")
    places = table.groupby(["task", "condition"]).cumcount
    table.insert(3, "rank", places() + 1)
    return table[(places() < _SHOWN_EPISODES) | (places(ascending=False) < _SHOWN_EPISODES)]
