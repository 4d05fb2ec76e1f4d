"""A report on several experiments: forks, and episodes of different lengths."""

import pytest

from orchestrator.lifecycle.forks import fork
from orchestrator.results.comparison import compared
from orchestrator.results.frames import Results
from orchestrator.results.report.control import REPORT, findings, results
from orchestrator.results.report.output import render_page
from orchestrator.results.report.study import NoData
from tests.orchestrator.results.test_scores import with_finals
from tests.support import drive, finished

POLE = "cartpole-swingup"
SHORT = ("steps=80", "rounds.count=1")


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("store"), *SHORT)


def opening(study):
    return " ".join(text for finding in findings.of_results(study) for text in finding.paragraphs)


def test_a_fork_that_changes_nothing_is_named_and_not_ranked_against_its_parent(parent):
    drive(same := fork(parent, "same", 1))
    study = REPORT.study(Results(compared([parent, same])))
    page = render_page(REPORT, study, [])
    assert "same is a fork of tiny at round 1" in page and "not independent" in page
    assert "same: oracle are identical to those of tiny: oracle" in page and "did best" not in page
    with pytest.raises(NoData):
        results.improvements(study)


@pytest.mark.parametrize("with_parent", [True, False])
def test_a_fork_is_compared_seed_by_seed_with_its_parent_and_with_another_fork(parent, with_parent):
    one = parent if with_parent else fork(parent, "sibling", 1)
    other = fork(parent, f"fork-of-{one.name}", 1, ["reward.epochs=3"])
    study = REPORT.study(Results(compared([one, other])))
    before, after = study.spec.conditions
    seeds = [100, 200, 300, 400, 500, 600]
    with_finals(study, {(POLE, before): seeds, (POLE, after): [each + 1 for each in seeds]})
    # Of the 64 ways to swap within the pairs, two leave all six leads on one side.
    assert "p = 0.031 in a permutation test of 6 pairs" in opening(study)
    (row,) = results.improvements(study).itertuples()
    assert (row.condition, row.probability) == (after, 1) and row.covers.startswith("6 pairs")


def test_returns_of_episodes_of_different_lengths_are_not_ranked(parent):
    short = finished(parent.store.root, *SHORT, "episode_steps=10", name="short")
    study = REPORT.study(Results(compared([parent, short])))
    assert not study.share_stages(*study.spec.conditions)
    assert "not ranked" in opening(study) and "did best" not in opening(study)
    headings = [finding.heading for finding in findings.of_results(study)][1:]
    assert headings == [f"{POLE}, episodes as in {name}: oracle" for name in ("tiny", "short")]
    with pytest.raises(NoData, match="same episodes"):
        results.improvements(study)
