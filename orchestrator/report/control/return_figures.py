"""The figures of what the policies earn."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from orchestrator.experiments.experiment import Experiment
from orchestrator.report import drawing, tabulating
from orchestrator.report.drawing import MOST, blank, panels, style
from orchestrator.report.study import NoData, Study

_MOST_POINTS, _MOST_MARKS = 100, 50


def write_curves(experiment: Experiment) -> str | None:
    """Draw the learning curves into the store, and return the picture's path."""
    study = Study(experiment)
    if experiment.spec.is_bandit:
        from orchestrator.report import bandit_figures, bandit_study

        if not (curves := bandit_study.curves(study)):
            return None
        figure, over = bandit_figures.overview(study, curves), "trial"
    elif study.episodes:
        figure, over = learning_curves(study), study.noun
    else:
        return None
    figure.suptitle(f"{experiment.name}: mean and standard error over {over}s")
    key = f"{experiment.folder}/learning-curves.png"
    experiment.store.write(key, drawing.saved(figure, "png"))
    return f"{experiment.store.uri}/{key}"


def learning_curves(study: Study) -> Figure:
    if not study.episodes:
        raise NoData("no run has finished an episode")
    tasks, shown = [task for task, _ in study.episodes], list(study.spec.conditions)[:MOST]
    with panels(figure := blank(), tasks, "Environment steps", "True return") as made:
        for (task, condition), episodes in study.episodes.items():
            if task not in made or condition not in shown:
                continue
            settings, look = study.spec.conditions[condition], style(study, condition)
            # Episodes are averaged within windows, since seeds need not end them on the same steps.
            count = math.ceil(episodes.step.max() / settings.episode_steps / _MOST_POINTS)
            window = np.ceil(episodes.step / settings.episode_steps / count)
            steps = episodes.step.groupby(window).transform("max")
            values = episodes.groupby([steps, *study.unit]).true_return.mean().groupby("step")
            mean, error = values.mean(), values.sem()
            made[task].plot(mean, marker="o" * (len(mean) == 1), **look)
            made[task].fill_between(
                mean.index, mean - error, mean + error, color=look["color"], alpha=0.2, linewidth=0
            )
        rounds = {step for name in shown for step in study.spec.conditions[name].round_steps}
        for axes in made.values():
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.set_xlim(left=0)
            for step in rounds if len(rounds) <= _MOST_MARKS else ():
                if step <= axes.get_xlim()[1]:
                    axes.axvline(step, c="0.7", ls="--", lw=0.6, zorder=0, label="feedback round")
    return figure


def final_intervals(study: Study) -> Figure:
    table = tabulating.final_returns(study)
    names = {study.label(name): name for name in list(study.spec.conditions)[:MOST]}
    x = "Final return: interquartile mean"
    with panels(figure := blank(), list(table.task), x, "", columns=2) as made:
        for row in table.itertuples():
            if row.task in made and row.condition in names:
                place = list(names).index(row.condition)
                colour = style(study, names[row.condition])["color"]
                made[row.task].plot(
                    [row.low, row.high],
                    [place] * 2,
                    c=colour,
                    lw=8,
                    alpha=0.4,
                    solid_capstyle="butt",
                )
                made[row.task].plot(row.interquartile_mean, place, "o", c=colour)
        for number, axes in enumerate(made.values()):
            axes.set(yticks=range(len(names)), ylim=(len(names) - 0.5, -0.5))
            axes.set_yticklabels([] if number % 2 else names)
    figure.set_size_inches(10, math.ceil(len(made) / 2) * (1.1 + 0.3 * len(names)))
    return figure
