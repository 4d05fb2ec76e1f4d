"""Runs on stored episodes: what they learn, what they never see, and that they resume exactly."""

import gymnasium
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from gymnasium.spaces import Box

from orchestrator.errors import BadInput
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle import in_process, repairs, start_files
from orchestrator.lifecycle.forecast import forecast
from orchestrator.lifecycle.submission import draft, submit
from orchestrator.results.export.folder import export
from orchestrator.results.export.playback import play
from orchestrator.spec.reader import changed_settings, read_spec
from orchestrator.store.base import LocalStore
from orchestrator.store.layout import EPISODES
from pbrl.agents.base import AgentSetup
from pbrl.agents.offline import Iql
from pbrl.agents.replay import Batch
from tests.manual import unexplained_metrics
from tests.pbrl.support import CPU, replay_of
from tests.recordings import episodes_table
from tests.support import drive, made_up_rows, outcome, series

LINE = "tests.methods.test_offline:Line"
SMALL = ("steps=60", "checkpoint_steps=25", "eval_episodes=2", "eval_every=30")
ROUNDS = "rounds={count: 3, pairs: 12, segment_steps: 4, candidates: 5}"


class Line(gymnasium.Env):
    """Walk to 0. With `drift`, it is another world than the one that the data came from."""

    observation_space, action_space = Box(-3, 3, (1,)), Box(-2, 2, (1,))

    def __init__(self, drift=0.0):
        self.drift = drift

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(-2, 2, 1), 0
        return self.place, {}

    def step(self, action):
        self.place, self.steps = (
            np.clip(self.place + action / 4 + self.drift, -3, 3),
            self.steps + 1,
        )
        return self.place, -abs(self.place[0]), False, self.steps == 20, {}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Forty episodes of random actions."""
    env, generator, rows = Line(), np.random.default_rng(0), []
    for episode in range(40):
        observation, _ = env.reset(seed=episode)
        for action in generator.uniform(-2, 2, (20, 1)):
            following, reward, *_ = env.step(action)
            rows.append((f"run {episode}", observation, action, following, reward))
            observation = following
    path = tmp_path_factory.mktemp("data") / "Episodes.parquet"
    names = ["episode", "observation", "action", "next_observation", "reward"]
    pd.DataFrame(rows, columns=names).to_parquet(path)
    return path


def offline(data, *changes):
    return read_spec("offline", changes=[f"data={data}", *changes])


def trained(data, *changes):
    return in_process.train(offline(data, *changes), 0, None, None)


def stored(folder, spec, **options):
    experiment = submit(LocalStore(folder), spec, **options)
    said = drive(experiment)
    assert read_status(experiment).state == "done", said
    return experiment


@pytest.mark.slow
def test_labels_decide_what_iql_and_ipl_learn_from_random_actions(data):
    def final(*changes):
        small = f"tasks={LINE}", "steps=400", "eval_every=0"
        return trained(data, *small, *changes).final_return

    iql = ROUNDS, "iql={width: 32, batch: 64, discount: 0.8, lr: 3e-3, target_rate: 0.05}"
    cloned = final("agent=bc", "bc.width=8")  # It stands still, about 1 from the goal.
    assert final(*iql) > -6 > -14 > cloned
    inverted = "labeller=mistake", "teacher.mistake_rate=1"
    assert final(*iql, *inverted) < cloned - 10
    ipl = ROUNDS, "agent=ipl:Ipl", "reward.learner=none", "args.agent={width: 32, discount: 0.8}"
    assert final(*ipl) > cloned + 4 > cloned - 10 > final(*ipl, *inverted)


def test_the_written_out_gradients_are_those_of_the_papers_losses():
    torch.manual_seed(0)
    agent = Iql(AgentSetup(3, 2, False, CPU))
    settings, rows = agent.settings, agent.settings.batch
    agent.targets.initialise_orthogonal()
    batch = Batch(
        *map(torch.randn, [(rows, 3), (rows, 2), rows, (rows, 3)]), torch.rand(rows).round()
    )
    taken = torch.cat([batch.observation, batch.action], 1)
    later = (1 - batch.terminal) * agent.value(batch.next_observation)[0, :, 0].detach()
    errors = agent.critics(taken)[..., 0] - batch.reward - settings.discount * later
    gap = agent.targets(taken).amin(0).detach() - agent.value(batch.observation)[0]
    expectile_loss = ((settings.expectile - (gap < 0).float()).abs() * gap**2).mean()
    firsts = [agent.critics.layers[0].weight, agent.value.layers[0].weight]
    expected = torch.autograd.grad(errors.square().mean(1).sum() + expectile_loss, firsts)

    agent.update_on(batch)
    for gradient, passes in zip(expected, (agent._critics, agent._value), strict=True):
        torch.testing.assert_close(passes.gradient[: gradient.numel()], gradient.flatten())


def test_an_input_that_only_jitters_is_not_magnified_like_the_others():
    rows = made_up_rows(2000, observations=5)
    rows.observation[:] *= [1, 2, 3, 1e-5, 0]
    agent = Iql(AgentSetup(5, 2, False, CPU))
    agent.end_exploration(replay_of(rows))
    seen = agent.inputs(torch.tensor(rows.observation)).std(0)
    assert seen.tolist() == pytest.approx([1, 1, 1, 0, 0], abs=0.03)


def test_no_step_of_the_simulator_is_learned_from(data):
    """It gives other returns in another world, or with more evaluations, and the same networks."""
    common = *SMALL, ROUNDS, "iql.width=8", f"tasks={LINE}"
    here, elsewhere = trained(data, *common), trained(data, *common, "args.task.drift=0.3")
    assert here.final_return != elsewhere.final_return
    assert here.digest == elsewhere.digest == trained(data, *common, "eval_every=7").digest


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [[ROUNDS], ["agent=bc"], [ROUNDS, "agent=ipl:Ipl", "reward.learner=none"]],
    ids=["iql", "bc", "ipl"],
)
def test_stage_by_stage_it_is_the_same_run_and_it_plays_and_exports(data, tmp_path, agent):
    spec = offline(data, *SMALL, f"tasks={LINE}", *agent)
    experiment, whole = stored(tmp_path / "store", spec), in_process.train(spec, 0, None, None)
    (run,) = read_status(experiment).runs
    assert (run.digest, run.final_return) == (whole.digest, whole.final_return)
    assert not unexplained_metrics(whole.metrics)
    assert [step for step, _ in series(experiment, "return/eval")] == [30, 60]
    assert play(experiment, "", None, None, None, 64)["mean_return"] == pytest.approx(
        run.final_return
    )
    export(experiment, tmp_path / "out")
    (path,) = (tmp_path / "out").rglob("policy.pt2")
    rows = torch.linspace(-2, 2, 5)[:, None]
    expected = 2 * whole.agent.policy(rows, False).clamp(-1, 1)
    torch.testing.assert_close(torch.export.load(path).module()(rows), expected)


def test_with_no_agent_it_ranks_the_episodes_and_more_rounds_can_follow(data, tmp_path):
    experiment = stored(tmp_path, offline(data, "agent=none", ROUNDS))
    last = [*experiment.plan.stages.values()][-1]
    ranked = pd.DataFrame(experiment.ledger.table(last.id, EPISODES, "data"))
    truth = pd.read_parquet(data).groupby("episode").reward.sum()[ranked.episode]
    np.testing.assert_allclose(ranked.true_return, truth, rtol=1e-5)
    assert ranked.learned_reward.is_monotonic_decreasing
    assert ranked.learned_reward.corr(ranked.true_return, "spearman") > 0.9
    ((_, held_out),) = series(experiment, "reward/held_out_accuracy")
    assert held_out > 0.8
    with pytest.raises(BadInput, match="no policy"):
        play(experiment, "", None, None, None, 64)

    before = outcome(experiment)["files"]
    more = offline(data, "agent=none", ROUNDS, "rounds.count=5", "steps=2")
    longer = stored(tmp_path, more, extend=True)
    assert read_status(longer).runs[0].labels == 60
    assert before.items() <= outcome(longer)["files"].items()
    assert not repairs.examine(longer)


def test_behaviour_cloning_asks_nobody_and_needs_no_reward(data, tmp_path):
    pd.read_parquet(data).drop(columns="reward").to_parquet(bare := tmp_path / "bare.parquet")
    result = trained(bare, "agent=bc", "steps=5")
    assert result.learner is None and not result.metrics.metric.str.startswith("labels/").any()


def test_nor_does_it_beside_an_agent_that_asks_though_it_is_judged_alike(data, tmp_path):
    shared = f"tasks={LINE}", "labeller=human", "start.labels=l.csv", "judging.pairs=9"
    spec = offline(data, *shared, "sweep={agent: [bc, iql], rounds.pairs: [5, 6]}")
    cloning, *asking = spec.settings.values()
    assert [each.labeller for each in asking] == ["human", "human"]
    assert (cloning.labeller, cloning.start.labels) == ("none", None)
    assert "note: labeller is ignored wherever agent is bc" in spec.warnings
    assert draft(LocalStore(tmp_path), spec).plan.judging
    assert offline(data, *shared, "agent=bc").settings[LINE, "bc"].of_judge().labeller == "human"
    assert len(offline(data, "sweep={agent: [bc, iql], labeller: [oracle, noisy]}").conditions) == 3
    assert changed_settings(spec, ["labeller=oracle"])[LINE, "agent-bc"].labeller == "none"


def test_an_agent_of_ones_own_may_do_without_rewards_and_ours_for_play_is_warned_of(data, tmp_path):
    pd.read_parquet(data).drop(columns="reward").to_parquet(bare := tmp_path / "bare.parquet")
    copies = start_files.read(offline(bare, "agent=ipl:Ipl", "labeller=none"), None)
    assert "so ipl:Ipl gets rewards of 0" in start_files.warnings(copies)[0]
    with pytest.raises(BadInput, match="no column reward"):
        start_files.read(offline(bare, "labeller=none"), None)
    assert "iql is made for data" in offline(data, "agent=sac").warnings[0]


class Prepared(torch.nn.Module):
    """A learner that cannot be fitted before it has seen the transitions."""

    def __init__(self, setup):
        super().__init__()
        self.register_buffer("loops", torch.tensor(-1))

    def before_round(self, replay):
        self.loops.fill_((replay().observation == replay().next_observation).all(1).sum())

    def observe(self, replay):
        raise AssertionError

    def fit(self, labels):
        assert self.loops >= 0 and labels.agent is None

    def predict(self, observation, action):
        return -observation[:, 0].abs()


def test_every_learner_is_pretrained_and_on_real_transitions_only(tmp_path):
    episodes_table(30, 10).to_parquet(path := tmp_path / "set.parquet")
    rounds = "rounds={count: 1, pairs: 40, segment_steps: 2}"
    result = trained(path, "agent=none", rounds, f"reward.learner={__name__}:Prepared")
    assert result.learner.loops == 0 and "reward/held_out_accuracy" in set(result.metrics.metric)
    assert "observe() is never called" in result.warnings[0]


def test_each_tasks_action_repeat_is_that_of_its_replay_even_once_that_is_gone(data, tmp_path):
    repeats = {"walker-walk": 2, "cheetah-run": 5, "data": 2}
    for task, repeat in repeats.items():
        table = pq.read_table(data).replace_schema_metadata({"pbrl.action_repeat": str(repeat)})
        pq.write_table(table, tmp_path / f"{task}.parquet")
    both = offline(tmp_path / "{task}.parquet", "tasks=[walker-walk, cheetah-run]")
    assert [each.action_repeat for each in both.settings.values()] == [2, 5]

    submit(store := LocalStore(tmp_path), offline(path := tmp_path / "data.parquet", ROUNDS))
    path.unlink()
    assert len(submit(store, offline(path, ROUNDS, "seeds=0-1"), extend=True).plan.runs) == 2
    with pytest.raises(BadInput, match="action_repeat: 2 -> 1"):
        submit(store, offline(path, ROUNDS, "action_repeat=1"))


def test_a_plan_counts_the_copy_of_the_set_once(tmp_path):
    episodes_table(400, 100).to_parquet(path := tmp_path / "set.parquet")
    spec = offline(path, "agent=bc", "sweep.bc.width=[1, 2]")
    planned = forecast(draft(LocalStore(tmp_path), spec), None)
    assert 16 < planned["disk_gb"] * 1e9 / 40_000 < 50  # A row has four numbers, and some more.


def test_episodes_of_one_row_need_their_next_observations(tmp_path):
    episodes_table(30, 1).to_parquet(path := tmp_path / "set.parquet")
    with pytest.raises(BadInput, match="cut off after one row"):
        trained(path, "rounds.segment_steps=1")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["data=null", "agent=sac"], "tasks: data has no simulator; set data"),
        (["data=null", f"tasks={LINE}"], "agent: iql is for stored episodes"),
        (["agent=ppo"], "agent: ppo learns only from what its own policy has done"),
        (["agent=none", "labeller=none"], "with none, only a reward is learned"),
        (["explore.random_steps=5"], "explore.random_steps: would change nothing"),
        (["share_start=true"], "no exploration to share"),
    ],
)
def test_what_cannot_go_with_stored_episodes_is_refused(data, changes, message):
    with pytest.raises(BadInput, match=message):
        offline(data, *changes)
