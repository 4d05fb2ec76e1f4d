"""Runs that share stages: a shared start, cohorts, replicates, and what is added or reused."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest

from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle.submission import submit
from orchestrator.results.frames import Results
from orchestrator.spec.kinds import make_plan
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from pbrl.envs import family_of
from pbrl.envs.suite import DmControlEnv
from pbrl.envs.suite_tasks import TASKS
from tests import support
from tests.labelling import cast, go_on, opened, table, the_round
from tests.support import conditions_of, drive, finished, outcome, series, stages, tiny, tiny_spec
from workers.executors.inline import InlineExecutor
from workers.stages import training

STUDY = (*support.STUDY, "steps=100")
COHORT = ("seeds=0-2", "steps=100", "rounds={pairs: 12, labels: 5, pairs_from: lead}")


class Counting(InlineExecutor):
    def __init__(self, experiment, most=None):
        super().__init__(experiment)
        self.started, self.most = [], most

    def start(self, stage, attempt):
        if began := super().start(stage, attempt):
            self.started.append(stage)
        return began

    def poll(self, seconds):
        events = super().poll(seconds)
        if self.most and len(self.started) > self.most:  # Early in the stage after those.
            raise KeyboardInterrupt
        return events


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    experiment = tiny(tmp_path_factory.mktemp("study"), *STUDY)
    drive(experiment, executor := Counting(experiment))
    return Results(experiment), executor.started


def test_the_published_study_is_ninety_runs_and_three_hundred_thousand_votes(pbrl):
    counts = json.loads(pbrl("plan", "paper", "--price-per-vote", "0.05", "--json")[1])
    assert (counts["runs"], counts["human_votes"], counts["cost"]) == (90, 300_000, 15_000)
    assert json.loads(pbrl("plan", "paper-table3", "--json")[1])["human_votes"] == 3 * 200 * 50
    assert pbrl("plan", "paper", "--price-per-vote", "nan")[0] == 2


@pytest.mark.slow
def test_shared_stages_run_once(study):
    results, started = study
    assert sorted(stage.id for stage in started) == sorted(results.experiment.plan.stages)
    kinds = Counter(stage.kind for stage in started)
    # Two tasks, two labellers and two rounds, whatever the seeds.
    assert (kinds["explore"], kinds["gather"], kinds["label"]) == (1, 1, 8)


@pytest.mark.slow
def test_all_runs_are_identical_up_to_the_first_round_and_then_part(study):
    returns, pairs = study[0].returns, study[0].pairs
    distinct = returns[returns.task == "walker-walk"].groupby("step").true_return.nunique()
    assert list(distinct[:2]) == [1, 1] and distinct[100] == 6
    asked = pairs.groupby(["round", "task", "condition"]).left_return.agg(tuple)
    assert asked[1, "walker-walk"].nunique() == 1 and asked[2, "walker-walk"].nunique() == 2


@pytest.mark.slow
def test_each_task_has_its_own_reward_for_the_shared_exploration(study, tmp_path):
    pairs = study[0].pairs.query("round == 1 and condition == 'oracle'")
    for task in ("walker-stand", "walker-walk"):
        alone = finished(tmp_path / task, *STUDY, f"tasks={task}", "conditions={oracle: {}}")
        shared = series(study[0].experiment, "return/true", f"{task}/oracle/seed-0")
        assert np.allclose(shared[:2], series(alone, "return/true")[:2], rtol=1e-12)
        own = Results(alone).pairs.query("round == 1")
        assert list(pairs[pairs.task == task].left_return) == list(own.left_return)


VARIANTS = sorted({tuple(family_of(task).variants(task)) for task in TASKS})


@pytest.mark.parametrize("tasks", [tasks for tasks in VARIANTS if len(tasks) > 1])
def test_the_variants_of_a_task_differ_in_their_reward_alone(tasks):
    def path(task):
        environment = DmControlEnv(task, 1)
        actions = np.random.default_rng(0).uniform(-1, 1, (5, environment.actions.size))
        return [environment.reset(3), *(environment.step(action).observation for action in actions)]

    first, *others = map(path, tasks)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.slow
def test_cohort_members_draw_different_subsets_of_the_same_usable_labels(study):
    pairs, labels = study[0].pairs.dropna(subset="label"), study[0].labels
    for key, drawn in labels.groupby(["task", "condition", "round"]):
        usable = pairs.set_index(["task", "condition", "round"]).sort_index().loc[key]
        first, second = (
            dict(zip(g.pair_id, g.label, strict=True)) for _, g in drawn.groupby("seed")
        )
        assert len(first) == len(second) == 5 and first != second
        assert (first | second).items() <= set(zip(usable.pair_id, usable.label, strict=True))


def test_pairs_can_come_from_all_of_a_cohort(tmp_path):
    experiment = finished(tmp_path, *COHORT, "rounds.pairs_from=all", "rounds.pairs=10")
    own = [table(experiment, s.id, "pairs") for s in stages(experiment, "propose") if s.round == 2]
    returns = [each["true_reward/cartpole-swingup"].sum(-1)[:, 0] for each in own]
    assert sorted(map(len, returns)) == [3, 3, 4]
    assert list(Results(experiment).pairs.query("round == 2").left_return) == [*np.hstack(returns)]


@pytest.mark.slow
def test_a_failed_lead_blocks_its_cohort_visibly_and_no_other_run(tmp_path, monkeypatch):
    def broken(context):
        assert not context.stage.id.startswith("cartpole-swingup/oracle/seed-0"), "on purpose"
        return (yield from policy(context))

    spec = (*COHORT, "seeds=0-1", "conditions={oracle: {}, true-reward: {labeller: none}}")
    experiment, policy = tiny(tmp_path / "broken", *spec), training.policy
    with monkeypatch.context() as patch:
        patch.setattr(training, "policy", broken)
        drive(experiment)
    runs = read_status(experiment).runs
    assert [run.state for run in runs] == ["failed"] * 2 + ["done"] * 2
    blame = f"blocked by {runs[0].id}, which failed: {runs[0].error}"
    assert "on purpose" in blame and runs[1].error == blame
    drive(experiment)
    assert outcome(experiment) == outcome(finished(tmp_path / "unbroken", *spec))


@pytest.mark.slow
def test_resume_is_exact_with_sharing(study, tmp_path):
    interruptions, spec = 0, tiny_spec(*STUDY)
    for _ in study[0].experiment.plan.stages:
        experiment = submit(LocalStore(tmp_path), spec)
        try:
            drive(experiment, Counting(experiment, most=1))
        except KeyboardInterrupt:
            interruptions += 1
    assert interruptions >= len(experiment.plan.stages) // 2
    assert outcome(experiment) == outcome(study[0].experiment)


def test_replicates_share_nothing():
    plan = make_plan(read_spec("paper", changes=["replicates=2"]))
    assert len(plan.runs) == 180
    assert all(len({plan.runs[r].replicate for r in s.runs}) == 1 for s in plan.stages.values())


@pytest.mark.slow
def test_a_finished_experiment_is_extended_without_redoing_its_work(tmp_path):
    first = (*STUDY, "tasks=cartpole-swingup", "seeds=[0]", "conditions={oracle: {}}")
    before = finished(tmp_path / "extended", *first)
    more = (*first, "seeds=0-1", "replicates=2", "conditions={oracle: {}, true: {labeller: none}}")
    whole = tiny_spec(*more)
    with pytest.raises(BadInput, match="say --extend"):
        submit(before.store, whole)
    with pytest.raises(BadInput, match=r"sac\.lr"):
        submit(before.store, tiny_spec(*STUDY, "sac.lr=0.1"), extend=True)
    after = submit(before.store, whole, extend=True)
    drive(after, executor := Counting(after))
    assert {s.id for s in executor.started} == after.plan.stages.keys() - before.plan.stages.keys()
    at_once = finished(tmp_path / "whole", *more)
    assert outcome(after) == outcome(at_once)
    starts = Results(after).returns.query("step == 20").groupby("replicate").true_return.first()
    assert starts.nunique() == 2


def test_a_sweep_crosses_the_settings_that_each_labeller_uses():
    sweep = "sweep={labeller: [none, noisy], rounds.pairs: [10, 20], reed.objective: [none]}"
    conditions = conditions_of(read_spec("laptop", changes=[sweep]))
    assert {name: (each.labeller, each.rounds.pairs) for name, each in conditions.items()} == {
        "true-reward": ("none", 50),
        "noisy_rounds.pairs-10_reed.objective-none": ("noisy", 10),
        "noisy_rounds.pairs-20_reed.objective-none": ("noisy", 20),
    }


@pytest.mark.slow
def test_the_ablations_reuse_people_s_votes(tmp_path):
    start = ("share_start=true", "rounds={count: 1, pairs: 6, labels: 2}", "seeds=0-1")
    earlier = opened(tmp_path, *start)
    conditions = {
        "true-reward": {"labeller": "none"},
        "oracle": {"labeller": "oracle", "rounds.match": "crowd"},
        "crowd": {},
        "highest": {"rounds.pick": "highest-agreement"},
        "lowest": {"rounds.pick": "lowest-agreement"},
    }
    later = (*start, "labeller=human", "votes_per_pair=3", "page.clip_size=32", "reuse=tiny")
    later += (f"conditions={json.dumps(conditions)}",)
    with pytest.raises(BadInput, match="has not yet sealed"):
        tiny(tmp_path, *later, name="later")
    ids = [the_round(earlier).pair_id(pair) for pair in range(6)]
    cast(earlier, ["left", "right", "left", "left", "left", "cannot_tell"], "a")
    cast(earlier, ["left", "right", "left", "right", "right", "cannot_tell"], "b")
    cast(earlier, ["left", "right", "right", "equal", "right", "cannot_tell"], "c")
    assert read_status(go_on(earlier)).state == "done"
    with pytest.raises(BadInput, match="votes_per_pair: 3 -> 5"):
        tiny(tmp_path, *later, "votes_per_pair=5", name="later")

    results = Results(experiment := go_on(tiny(tmp_path, *later, name="later")))
    assert results.status.state == "done" and len(results.votes) == 18
    drawn = results.labels.groupby("condition").pair_id.agg(set)
    assert drawn["highest"] == set(ids[:2])
    # Pair 3 has three answers, and pairs 2 and 4 tie for the next place.
    assert drawn["lowest"] - {ids[2], ids[4]} == {ids[3]} and len(drawn["lowest"]) > 1
    dropped = results.pairs[results.pairs.label.isna()]
    assert sorted(dropped.condition) == ["crowd", "highest", "lowest", "oracle"]
    assert dropped.left_return.nunique() == 1

    shutil.rmtree(tmp_path / earlier.folder)
    assert len(Results(experiment).votes) == 18


def test_conditions_with_different_cameras_share_pairs_but_not_clips():
    sweep = "sweep={page.camera: [side, back]}"
    spec = read_spec("smoke-human", seeds="0", changes=["share_start=true", sweep])
    shared = [each for each in make_plan(spec).stages.values() if each.round == 1]
    assert [len(each.runs) for each in shared if each.kind == "gather"] == [2]
    assert {len(each.runs) for each in shared if each.kind == "render"} == {1}
