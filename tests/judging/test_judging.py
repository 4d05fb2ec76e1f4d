"""A last, blind round between policies."""

import json
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import pbrl_api
from orchestrator.errors import BadInput
from orchestrator.experiments.experiment import open_experiment
from orchestrator.experiments.status import read_status
from orchestrator.labelling.rounds import read_rounds
from orchestrator.lifecycle.forks import fork
from orchestrator.lifecycle.submission import submit
from orchestrator.spec.judging import entrants_of
from orchestrator.spec.kinds import make_plan
from pbrl.compute.streams import Streams
from pbrl.envs.clips import film, frames_of
from pbrl.settings import Settings
from pbrl.training.judging import play_match
from pbrl.training.rollout import Rollout
from tests.labelling import cast, go_on, table, the_round
from tests.pbrl.labellers.test_model import completion, endpoint  # noqa: F401
from tests.plugins.ending import Ledge
from tests.support import drive, finished, finished_copy, outcome, stages, tiny, tiny_spec


class PaidLedge(Ledge):
    """It pays for being far along."""

    def step(self, action):
        self.wage = self.place
        return super().step(action)


LEDGE = f"{__name__}:PaidLedge"
SMALL = (f"tasks={LEDGE}", "reed.objective=none", "conditions={a: {}, b: {labeller: noisy}}")
JUDGED = (*SMALL, "judging.pairs=20")
BY_PEOPLE = (*JUDGED, "judging.labeller=human", "page.clip_size=32", "instructions=Go right.")


def extended(experiment, *changes):
    return submit(experiment.store, tiny_spec(*changes), extend=True)


def standings(experiment):
    return pbrl_api.load(experiment.name, store=experiment.store.root).standings


def shown(experiment, play):
    """For each pair, the ids of the stages whose policies are on its sides."""
    return np.array(play.parents)[table(experiment, play.id, "matches")["policy"]]


def entrants(*changes):
    plan = make_plan(tiny_spec(*changes))
    return set(entrants_of(plan, plan.judging[LEDGE][0][0]))


@pytest.fixture
def judged(tmp_path):
    return finished_copy(tmp_path / "judged", *JUDGED)


@pytest.fixture
def unjudged(tmp_path):
    return finished_copy(tmp_path / "unjudged", *SMALL)


def test_the_final_policies_meet_earlier_ones_and_one_that_has_had_no_label():
    finals = {("a", 140), ("b", 140)}
    assert entrants(*JUDGED) == {*finals, ("a", 40), ("a", 80), ("b", 80)}
    assert entrants(*JUDGED, "share_start=true", "seeds=0-1") == entrants(*JUDGED)
    assert entrants(*JUDGED, "judging.earlier=0") == finals
    assert entrants(*JUDGED, "conditions.b.judging.pairs=0") == {("a", n) for n in (40, 80, 140)}


def test_a_pair_has_two_policies_from_one_start_and_the_teacher_compares_their_returns(tmp_path):
    experiment = finished(tmp_path, *JUDGED, "judging.segment_steps=20")  # Whole episodes.
    play, label = experiment.plan.judging[LEDGE][0]
    assert all(left != right for left, right in shown(experiment, play))
    pairs = table(experiment, play.id, "pairs")
    starts = pairs["observation"][:, :, 0, 0]
    assert (starts[:, 0] == starts[:, 1]).all() and len(set(starts[:, 0])) == 20
    left, right = pairs[f"true_reward/{LEDGE}"].sum(-1).T
    labels = table(experiment, label.id, "labels")["label"]
    assert (np.sign(labels - 0.5) == np.sign(left - right)).all()


def matches_of(pushes, length, count):
    """Between policies that always push alike, in episodes of up to 20 steps."""
    settings, rollout = Settings(action_repeat=1, episode_steps=20), Rollout()
    rollout.begin(LEDGE, settings, Streams(0, "test"), 0)
    policies = [SimpleNamespace(act=lambda *_, push=push: np.float32([[push]])) for push in pushes]
    sides = [partial(rollout.play, each) for each in policies]
    for number in range(count):
        pair, scenes = play_match(LEDGE, sides, [0, 1], length, np.random.default_rng(number))
        clips = filter(None, film(LEDGE, settings, 32, scenes))
        yield pair, np.stack([frames_of(clip, length).mean((1, 2, 3)) > 128 for clip in clips])


def test_any_stretch_may_be_shown_and_an_episode_that_has_ended_rests():
    pairs, is_white = zip(*matches_of([1, 0], length=5, count=12), strict=True)
    firsts = [pair.row[0, 0] for pair in pairs]
    assert min(firsts) < 4 and 12 < max(firsts) <= 15
    for pair, white in zip(pairs, is_white, strict=True):
        rests = pair.observation[0, ..., 0] == 2
        assert (white == rests).all() and not pair.true_reward[0][rests].any()
        assert not rests[1].any() and (rests[0].all() or pair.row[0, 0] < 4)


def test_a_stretch_that_is_longer_than_the_time_limit_runs_into_the_next_episode():
    ((pair, _),) = matches_of([0, 0], length=30, count=1)
    left, right = pair.observation[0, ..., 0]
    assert (left == right).all() and len(set(left)) == 2


def likes_pushing(segments, true_reward, generator):
    left, right = segments.action.mean((2, 3)).T
    return left > right


def rates_pushing(segments, true_reward, generator):
    assert segments.action.shape[1] == 1
    return 3 + 2 * segments.action.mean((1, 2, 3))


@pytest.mark.parametrize(
    "judge",
    [
        [f"judging.labeller={__name__}:likes_pushing"],
        [f"labeller={__name__}:rates_pushing", "feedback=rating"],
    ],
)
def test_the_standings_follow_a_teacher_of_ones_own_even_if_it_can_only_rate(tmp_path, judge):
    experiment = finished(tmp_path, *SMALL[:2], "judging.pairs=30", "sac.lr=0.03", *judge)
    (play,) = stages(experiment, "play")
    pushes = table(experiment, play.id, "pairs")["action"].mean((2, 3))
    steps = np.vectorize(lambda name: experiment.plan.stages[name].end)(shown(experiment, play))
    wins = Counter(steps[np.arange(30), pushes.argmax(1)])
    found = standings(experiment)
    assert list(found) == ["task", "condition", "step", "strength", "low", "high"]
    assert [wins[step] for step in found.step] == sorted(wins[n] for n in (40, 80, 140))[::-1]
    assert found.strength[0] > 0.5 and found.strength.sum() == pytest.approx(0, abs=1e-6)


def test_it_is_added_to_a_finished_experiment_as_if_it_had_been_there(judged, unjudged):
    commits = {name: unjudged.ledger.commit(name) for name in unjudged.plan.stages}
    assert standings(unjudged).empty and "strength" in standings(unjudged)
    with pytest.raises(BadInput, match=r"(?s)judging.pairs: 0 -> 20.*say --extend"):
        submit(unjudged.store, tiny_spec(*JUDGED))
    grown = extended(unjudged, *JUDGED)
    assert read_status(grown).state != "done"
    drive(grown)
    assert {name: grown.ledger.commit(name) for name in commits} == commits
    assert outcome(grown) == outcome(judged) and standings(grown).equals(standings(judged))
    assert submit(grown.store, tiny_spec(*JUDGED)).plan == grown.plan


def test_the_answers_are_in_no_table_that_exports_are_made_of(judged, unjudged):
    ours, theirs = (pbrl_api.load("tiny", store=each.store.root) for each in (judged, unjudged))
    for name in ("runs", "pairs", "labels", "votes", "metrics"):
        assert getattr(ours, name).equals(getattr(theirs, name))


def test_a_new_seed_is_shown_as_often_as_the_old_and_the_old_judgements_stand(judged):
    grown = extended(judged, *JUDGED, "seeds=0-1")
    assert "20 pairs are added" in grown.spec.warnings[-1]
    assert standings(grown).equals(before := standings(judged))
    drive(grown)
    first, second = stages(grown, "play")
    assert all("seed-0" in name for name in shown(grown, first).ravel())
    assert all("seed-1" in name for name in shown(grown, second).ravel())
    after = standings(grown)
    assert len(after) == 5 and (after.high - after.low).mean() < (before.high - before.low).mean()


@pytest.mark.parametrize(
    ("change", "pairs", "new"),
    [
        ("judging.pairs=50", 30, set()),
        ("conditions={c: {labeller: none}}", 4, {("c", 140)}),
        ("steps=180", 8, {("a", 180), ("b", 180)}),
    ],
)
def test_more_pairs_conditions_or_steps_get_another_round(judged, change, pairs, new):
    grown = extended(judged, *JUDGED, change)
    first, second = stages(grown, "play")
    old = set(entrants_of(grown.plan, first))
    assert second.pairs == (0, pairs) and set(entrants_of(grown.plan, second)) == old | new
    drive(grown)
    assert len(standings(grown)) == len(old | new)


def test_the_judge_can_be_changed_only_until_it_has_begun(judged, unjudged):
    erring = (*JUDGED, "judging.labeller=mistake", "teacher.mistake_rate=0.3")
    with pytest.raises(BadInput, match=r"judging\.labeller: None -> mistake"):
        extended(judged, *erring)
    grown = extended(extended(unjudged, *BY_PEOPLE), *erring)
    _, label = grown.plan.judging[LEDGE][0]
    assert grown.settings_of(label).teacher.mistake_rate == 0.3 and not grown.asks_people


def test_a_fork_has_its_own_judging(judged):
    forked = fork(judged, "forked", 1, ["sac.lr=0.01"])
    assert standings(forked).empty
    drive(forked)
    assert len(standings(forked)) == 5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["conditions.b.episode_steps=10"], "episode_steps: differs between a and b"),
        (["conditions.b.judging.labeller=myopic"], "judging.labeller: differs"),
        (["conditions={a: {}}", "judging.earlier=0"], "no other to be compared with"),
        (["judging.pairs=3"], "3 cannot rank 5 policies"),
        (["judging.labeller=none"], "judging.labeller: should be"),
        (["judging.labeller=model"], "model.url: is needed"),
        (["judging.labeller=tests.plugins.ending:nobody"], "has no function or class nobody"),
        (["teacher.mistake_rate=0.3"], "would change nothing"),
    ],
)
def test_what_cannot_be_judged_is_refused_before_any_training(tmp_path, changes, message):
    with pytest.raises(BadInput, match=message):
        tiny(tmp_path, *JUDGED, *changes)


def test_a_judge_without_pairs_is_refused():
    with pytest.raises(BadInput, match=r"set judging\.pairs to more than 0"):
        tiny_spec("judging.labeller=human")


def test_by_default_the_most_trusted_labeller_judges(tmp_path):
    names = "conditions={a: {labeller: none}, b: {labeller: noisy}, c: {labeller: human}}"
    experiment = tiny(tmp_path, *JUDGED, names, "feedback=rating", "instructions=Rate its pace.")
    judge = experiment.settings_of(experiment.plan.judging[LEDGE][0][-1])
    assert (judge.labeller, judge.feedback) == ("human", "preference")
    assert (
        judge.instructions
        == "This time, choose the clip that you would rate higher. Rate its pace."
    )


def fails_when_judging(segments, true_reward, generator):
    assert len(true_reward) < 20, "too many"
    return np.ones(len(true_reward))


def test_a_judge_that_fails_fails_the_experiment_and_none_of_its_runs(unjudged):
    grown = extended(unjudged, *JUDGED, f"judging.labeller={__name__}:fails_when_judging")
    drive(grown)
    status = read_status(grown)
    assert status.state == "failed" and status.has_failures
    assert {run.state for run in status.runs} == {"done"}
    assert "too many" in status.judging[0]["error"]


@pytest.mark.slow
def test_a_model_judges_and_is_told_nothing_of_the_policies(unjudged, endpoint):  # noqa: F811
    endpoint.usual = lambda body: completion("Answer: equal")
    by_model = ("judging={labeller: model, pairs: 4}", endpoint.spec[1], "page.clip_size=32")
    drive(experiment := extended(unjudged, *SMALL, *by_model))
    assert len(endpoint.calls) == 4 and "seed-" not in json.dumps(endpoint.calls)
    assert list(standings(experiment).strength) == [0] * 5


@pytest.mark.slow
def test_people_judge_through_the_usual_round_and_learn_nothing_of_whose_policy_is_which(
    unjudged, tmp_path, pbrl
):
    experiment = go_on(extended(unjudged, *BY_PEOPLE))
    store = ("--store", experiment.store.root)
    status = json.loads(pbrl("status", "tiny", *store, "--json")[1])
    assert status["state"] == "waiting" and status["labelling"]["rounds"][0]["missing"] == 20
    assert [(run["state"], run["votes_missing"]) for run in status["runs"]] == [("done", None)] * 2
    assert f"Judging of {LEDGE}, 20 pairs: waiting for votes" in pbrl("status", *store)[1]

    assert pbrl("label", "export", "tiny", *store, "--out", "sheets")[0] == 0
    public = [p for p in (tmp_path / "sheets").rglob("*.*") if "private" not in p.parts]
    assert sum(path.suffix == ".mp4" for path in public) == 40
    for path in public:
        told = path.name.encode() + path.read_bytes()
        assert not any(word in told for word in (b"seed-", b"noisy", b"oracle", b"-policy"))

    asked = the_round(experiment)
    final = experiment.plan.stages_of[f"{LEDGE}/b/seed-0"][-1].id
    sides = shown(experiment, experiment.plan.stages[asked.stage.parents[0]]) == final
    cast(experiment, np.select(list(sides.T), ["left", "right"], "cannot_tell").tolist(), "ann")
    (clip,) = experiment.store.root.glob("**/judging/**/0003-left.mp4")
    clip.write_bytes(b"")
    assert "nobody is asked again" in pbrl("repair", "tiny", *store, "--yes")[1]
    experiment = open_experiment(experiment.store, "tiny")
    assert read_status(go_on(experiment)).state == "done" and not read_rounds(experiment)
    assert tuple(standings(experiment).iloc[0, 1:3]) == ("b", 140)
    assert "95% interval" in pbrl("status", *store)[1]
