"""Without a reward, `status`, the link and the report lead with what the answers show."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pbrl_api
from orchestrator.errors import BadInput
from orchestrator.experiments import display
from orchestrator.experiments.status import leading_metrics, read_status
from orchestrator.lifecycle.submission import submit
from orchestrator.results.frames import Results
from orchestrator.results.normalised import same_episodes
from orchestrator.results.report import output
from orchestrator.results.report.control import findings
from orchestrator.results.report.control.study import ControlStudy
from orchestrator.results.report.study import Options
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from pbrl.settings import Settings
from tests.judging.test_judging import JUDGED
from tests.labelling import cast, go_on, opened
from tests.orchestrator.results.test_success import lines
from tests.plugins.ending import Ledge
from tests.recordings import episodes_table
from tests.support import drive, finished, finished_copy, series

UNPAID = (f"tasks={__name__}:UnpaidLedge", "reed.objective=none")
INFORMATIVE = (
    *("reward={learner: bayesian}", "steps=160", "explore.entropy_steps=0"),
    "rounds={query: information, count: 4, every: 20, pairs: 30, segment_steps: 1}",
)


class UnpaidLedge(Ledge):
    def __init__(self, render_mode=None):
        super().__init__(wage=None)


def likes_the_right(segments, true_reward, generator):
    left, right = segments.observation.mean((2, 3)).T
    return left > right


def tosses(segments, true_reward, generator):
    return generator.integers(2, size=len(true_reward))


@pytest.fixture
def report(tmp_path, monkeypatch, no_tracker):
    """Gives the ids of a report's sections, and its words. Its figures are made, but not drawn."""
    monkeypatch.setattr(output, "_pictures", lambda name, *_: {f"{name}.png": b""})

    def written(experiment):
        page = Path(output.publish(experiment, tmp_path / "out", print, Options())["report"])
        text = html.unescape(page.read_text())
        assert not re.search(r"\bnan\b", text, re.IGNORECASE)
        return re.findall(r'<section id="(.*?)"', text), text

    return written


def test_a_sound_teacher_is_predicted_and_a_random_one_warned_of_under_information_queries(
    tmp_path, report
):
    teachers = {"sound": "likes_the_right", "coin": "tosses"}
    conditions = {name: {"labeller": f"{__name__}:{each}"} for name, each in teachers.items()}
    judging = ("judging.pairs=30", f"conditions={conditions}")
    experiment = finished(tmp_path / "store", *UNPAID, *INFORMATIVE, *judging)
    status = read_status(experiment)
    sound, coin = status.runs
    assert not sound.warnings and "near chance" in coin.warnings[0]
    assert series(experiment, "reward/lead_over_chance")[-1][1] > 3
    newest = [value for _, value in series(experiment, "reward/new_pair_accuracy")[-2:]]
    assert sound.accuracy == pytest.approx(np.mean(newest))

    heading, row = lines(display.overview(status))[1:3]
    assert "answers predicted" in heading and "return" not in heading
    assert f"{sound.accuracy:.0%}" in row and "return" not in lines(display.results(status))[0]
    assert leading_metrics(experiment) == ["reward/recent_accuracy"]

    sections, text = report(experiment)
    assert sections[:4] == ["standings", "standings-curves", "label-curves", "round-strips"]
    assert text.index("judged blind") < text.index(f"predicted {sound.accuracy:.0%} of the newest")
    strips = pd.read_csv(tmp_path / "out/round-strips.csv")
    assert list(strips["round"]) == [0, 1, 2, 3, 4] * 2


def test_with_a_reward_the_returns_come_first_and_the_standings_after_them(tmp_path, report):
    experiment = finished_copy(tmp_path / "store", *JUDGED)
    sections, text = report(experiment)
    assert sections[0] == "figure3" and "standings" in sections and "round-strips" not in sections
    assert text.index("a final success rate of") < text.index("judged blind")
    assert leading_metrics(experiment) == ["return/per_stage"]
    assert "predicted" not in lines(display.overview(read_status(experiment)))[1]


@pytest.mark.slow
def test_the_agreement_of_people_is_shown_while_the_run_goes_on(tmp_path, report):
    experiment = opened(tmp_path / "store", *UNPAID, "votes_per_pair=2")
    cast(experiment, ["left", "left", "right", "right"], "ann")
    cast(experiment, ["left", "left", "right", "left"], "bob")
    status = read_status(go_on(experiment))
    alpha = 1 - (2 / 8) / (2 * 5 * 3 / (8 * 7))  # Observed disagreement over that of chance.
    assert status.runs[0].agreement == pytest.approx(alpha)
    assert "0.53" in lines(display.overview(status))[2]
    assert leading_metrics(experiment) == ["reward/recent_accuracy", "votes/krippendorff_alpha"]
    assert "the labellers' agreement was 0.53" in report(experiment)[1]


def offline(folder, *changes):
    episodes_table(episodes=12).to_parquet(folder / "set.parquet")
    small = (f"data={folder / 'set.parquet'}", "steps=40")
    rounds = "rounds={count: 2, segment_steps: 5, candidates: 5}"
    spec = read_spec("offline", changes=[*small, rounds, *changes])
    drive(experiment := submit(LocalStore(folder / "store"), spec))
    return experiment


def test_a_reward_alone_leads_with_its_accuracy_and_its_ranking_of_the_episodes(tmp_path, report):
    experiment = offline(tmp_path, "agent=none")
    ranked = pbrl_api.load("offline", store=tmp_path / "store").episodes
    assert len(ranked) == 12 and ranked.learned_reward.is_monotonic_decreasing
    sections, text = report(experiment)
    assert sections[:2] == ["episodes", "label-curves"] and "Left out" not in text
    assert f"ranks “{ranked.episode[0]}” highest" in text and "of the newest answers" in text
    assert text.partition('id="episodes"')[2].partition("</table>")[0].count("<tr>") == 1 + 10
    assert len(pd.read_csv(tmp_path / "out/episodes.csv")) == 12
    assert leading_metrics(experiment) == ["reward/recent_accuracy", "reward/held_out_accuracy"]


def test_labels_that_come_with_the_data_get_an_accuracy_on_held_out_ones(tmp_path, report):
    starts = np.random.default_rng(0).permutation(np.arange(0, 360, 3)).reshape(60, 2)
    left, right = episodes_table(episodes=12).reward.to_numpy()[starts].T
    labels = pd.DataFrame(starts, columns=["left_start", "right_start"]).assign(length=3)
    labels.assign(choice=np.where(left > right, "left", "right")).to_csv(path := tmp_path / "l.csv")
    rounds = "rounds={count: 0, segment_steps: 3}"
    experiment = offline(tmp_path, "agent=none", f"start.labels={path}", rounds)
    ((_, accuracy),) = series(experiment, "reward/held_out_accuracy")
    assert accuracy > 0.8 and read_status(experiment).runs[0].accuracy == accuracy
    assert f"predicted {accuracy:.0%} of the labels that were held out" in report(experiment)[1]
    assert leading_metrics(experiment) == ["reward/held_out_accuracy"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [([], "without a simulator"), (["agent=none", "tasks=gym:Pendulum-v1"], "has no policy")],
)
def test_offline_judging_needs_policies_and_a_simulator(tmp_path, changes, message):
    with pytest.raises(BadInput, match=message):
        offline(tmp_path, "judging.pairs=10", *changes)


def test_an_offline_policy_s_curves_are_its_evaluations_and_it_can_be_judged(tmp_path, report):
    played = ("tasks=gym:Pendulum-v1", "episode_steps=10", "eval_episodes=1", "eval_every=20")
    experiment = offline(tmp_path, *played, "agent=bc", "judging.pairs=6")
    sections, _ = report(experiment)
    assert sections[0] == "figure3" and {"standings", "final-returns"} <= set(sections)
    assert list(pd.read_csv(tmp_path / "out/figure3.csv").step) == [20, 40]
    assert leading_metrics(experiment) == ["return/eval"]


def test_behaviour_cloning_is_a_rival_and_not_the_task_s_reward(tmp_path):
    played = ("tasks=gym:Pendulum-v1", "episode_steps=10", "eval_episodes=1", "steps=4")
    conditions = "conditions={cloned: {agent: bc}, paid: {labeller: none}}"
    study = ControlStudy(Results(offline(tmp_path, *played, conditions)))
    assert study.reference("gym:Pendulum-v1", "cloned") == "paid"
    assert "On the task's own reward, paid reached" in str(list(findings.findings(study)))


@pytest.mark.parametrize(
    ("task", "args", "is_same"),
    [
        ("walker-walk", {}, True),
        ("walker-walk", {"task.time_limit": 50}, False),
        ("gym:BipedalWalker-v3", {}, False),  # Its own limit is 1,600.
    ],
)
def test_an_unset_time_limit_is_1000_only_where_the_task_has_no_longer_one(task, args, is_same):
    unset, given = Settings(args=args), Settings(episode_steps=1000, args=args)
    assert same_episodes(task, unset, given) == is_same and same_episodes(task, unset, unset)
