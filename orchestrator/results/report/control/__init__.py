"""The report on control tasks, with the parts of Metcalf et al. (2024) where there is a crowd.

`parts` lists what it shows, under that paper's numbers, and page.html has the captions.
This folder must not import `pbrl.bandit`, which needs cvxpy.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from orchestrator.results.report import views
from orchestrator.results.report.control import (
    behaviours,
    findings,
    labels_and_votes,
    results,
    without_reward,
)
from orchestrator.results.report.control.study import (
    ACCURACY,
    AGREEMENT,
    FINAL_SUCCESS,
    NO_REWARD,
    RETURN,
    ControlStudy,
)
from orchestrator.results.report.figures import Plot
from orchestrator.results.report.views import Measure, Part, Report
from pbrl.labellers import has_model_votes, labeller_of

_MEASURES = (
    Measure(RETURN, "return in training", "True return"),
    Measure("success/train", "success in training", "Success rate", is_rate=True),
    Measure("return/eval", "return in evaluation", "True return"),
    Measure("success/eval", "success in evaluation", "Success rate", is_rate=True),
)
_OF_LABELS = (
    Measure(ACCURACY, "reward model", "Newest answers predicted", is_rate=True),
    Measure(AGREEMENT, "labellers", "Agreement (alpha)"),
)


def _curves(study: ControlStudy, measures: Sequence[Measure]) -> Plot:
    otherwise = NO_REWARD if study.has_no_reward else "no run has finished an episode"
    if study.is_offline and not study.has_no_reward:
        otherwise = "no run has been evaluated along the way (eval_every)"
    return views.curves(study, measures, otherwise)


def _overview(study: ControlStudy) -> Plot:
    return _curves(study, (*_OF_LABELS, *_MEASURES) if study.unscored else _MEASURES)


def parts(study: ControlStudy) -> Iterator[Part]:
    """Those that the study calls for, in order."""
    part = partial(Part, place="opening" if study.unscored else "results")
    if study.results.status.judging:
        yield part("standings", "Standings", without_reward.standings, interval="strength")
        yield part("standings-curves", "Standings, drawn", without_reward.strength_curves)
    if any(each.data and labeller_of(each).gives_labels for each in study.spec.settings.values()):
        ends = without_reward.best_and_worst
        yield part("episodes", "Best and worst episodes", without_reward.episodes, excerpt=ends)
    if study.unscored and any(study.curves(each.metric) for each in _OF_LABELS):
        make = partial(_curves, measures=_OF_LABELS)
        yield part("label-curves", "What the answers show", make)
    if study.unscored and not study.is_offline:
        yield part("round-strips", "The policy after each round", behaviours.round_strips)
    if study.is_played:
        yield from _of_policies(study)
    else:
        yield from views.metric_parts(study)
    if study.effects:
        yield Part("reward-inputs", "What the reward depends on", behaviours.inputs_table)
        yield Part("reward-curves", "What the reward depends on, drawn", behaviours.input_curves)
    yield from _of_labels(study)


def _of_policies(study: ControlStudy) -> Iterator[Part]:
    part, has = partial(Part, place="opening"), [study.curves(each.metric) for each in _MEASURES]
    evaluations = partial(_curves, measures=_MEASURES[2:])
    if study.is_offline:  # It plays no episode but those.
        yield part("figure3", "Learning curves", evaluations, "evaluation_curves")
    else:
        yield part("figure3", "Learning curves", partial(_curves, measures=_MEASURES[:1]))
    if has[1]:
        yield part(
            "success-curves", "Success in training", partial(_curves, measures=_MEASURES[1:2])
        )
    if any(has[2:]) and not study.is_offline:
        yield part("evaluation-curves", "Evaluations during the run", evaluations)

    part = partial(Part, mean="mean", interval="interquartile_mean")
    table = part("final-returns", "Final returns", results.final_returns, decimals=1)
    yield from views.with_sweep(study, table, "Final return")
    yield Part("final-intervals", "Final returns, drawn", results.final_intervals)
    if has[1] or study.finals(FINAL_SUCCESS):
        rates = partial(Part, mean="success_rate", interval="success_rate")
        table = rates("final-success", "Final success rates", results.final_success)
        yield from views.with_sweep(study, table, "Final success rate")
    yield from views.metric_parts(study)
    table = part("scores", "Normalised scores", results.normalised_scores)
    yield from views.with_sweep(study, table, "Score")
    yield Part("score-intervals", "Normalised scores, drawn", results.score_intervals)
    title = "Probability that one condition beats another"
    yield Part("improvement", title, results.improvements, interval="probability")
    if not study.is_offline:
        make = results.normalised_returns
        yield Part("table1", "Normalised return", make, mean="normalised_return")
        yield Part("figure2", "Learned behaviours", behaviours.film_strips)


def _of_labels(study: ControlStudy) -> Iterator[Part]:
    part, votes = partial(Part, place="labels"), labels_and_votes
    ablation = partial(part, ablation=True, mean="normalised_return")
    yield part("figure4", "Label matching", votes.matching)
    if any(map(has_model_votes, study.spec.settings.values())):
        title = "Models, people and the oracle"
        yield part("labellers", title, votes.side_by_side, interval="matching")
    yield ablation("table2", "Crowd and oracle on the same pairs", results.same_pairs)
    yield part("figure5", "Strength of preference in the first round", votes.first_strengths)
    yield part("figure6", "Agreement among annotators", votes.kappa)
    yield part("figure7", "Agreement on each pair", partial(votes.spreads, column="agreement"))
    title = "Strength of preference in each round"
    yield part("figure8", title, partial(votes.spreads, column="strength"))
    yield ablation("table3", "Labels picked by agreement", results.by_agreement)
    yield part("ratings", "Ratings and the true return", votes.ratings)


REPORT = Report(
    "control/page.html", ControlStudy, parts, findings.findings, findings.error_bars, _overview
)
