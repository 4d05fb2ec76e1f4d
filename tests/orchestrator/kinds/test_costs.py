import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import bare
from orchestrator.experiments.status import read_status
from orchestrator.kinds import KINDS
from pbrl.agents.base import AgentSetup
from pbrl.agents.sac import Sac
from pbrl.envs.actions import ActionSpace
from pbrl.envs.suite import DmControlEnv
from pbrl.envs.suite_tasks import COSTS, TASKS
from pbrl.settings import SacSettings, Settings
from tests.support import finished, tiny_spec


@pytest.mark.parametrize("domain", sorted({domain for domain, _ in TASKS.values()}))
def test_the_sizes_of_a_domain_are_those_of_its_largest_task(domain):
    envs = (DmControlEnv(task, 1) for task in TASKS if TASKS[task][0] == domain)
    sizes = [(len(env.reset(0)), env.actions.size, len(env.pose())) for env in envs]
    cost = COSTS[domain]
    assert [cost.observation_size, cost.action_size, cost.pose_size] == np.max(sizes, 0).tolist()


def test_the_disk_estimate_is_near_what_a_run_stores(tmp_path):
    changes = ("tasks=walker-walk", "explore.random_steps=3000", "steps=3200", "sac.width=128")
    experiment = finished(tmp_path, *changes, "episode_steps=1000", "rounds.pairs=100")
    stored = sum(path.stat().st_size for path in tmp_path.rglob("*.*"))
    estimate = KINDS["control"].run_bytes("walker-walk", experiment.spec.conditions["oracle"])
    assert estimate == pytest.approx(stored, rel=0.2)


def test_a_plan_of_four_seeds_costs_four_runs_on_as_many_cores_as_there_are(pbrl, monkeypatch):
    def plan(seeds):
        return json.loads(pbrl("plan", "laptop", "--seeds", seeds, "--json")[1])

    monkeypatch.setattr("orchestrator.submitting.forecast.usable_cores", lambda: 2)
    one, four = plan("0"), plan("0-3")
    assert one["hours"] == one["core_hours"] > 0
    for key, times in (("core_hours", 4), ("disk_gb", 4), ("hours", 2)):
        assert four[key] == pytest.approx(times * one[key], rel=0.01)


def counted_operations(settings):
    """In two updates on a walker, as torch counts them."""
    actions = ActionSpace(-np.ones(6), np.ones(6))
    sac = Sac(AgentSetup(24, actions, settings, torch.device("cpu"), None))
    with FlopCounterMode(display=False) as counter:
        sac.update_on(torch.zeros(2, settings.sac.batch, 2 * 24 + 3 * 6 + 2))
    return counter.get_total_flops()


@pytest.mark.parametrize("change", [{"width": 512}, {"depth": 4}, {"policy_every": 2}], ids=str)
def test_the_estimated_time_of_updates_grows_as_their_counted_operations_do(change):
    def growth(measure, **changes):
        return measure(Settings(sac=replace(usual, **changes))) - measure(Settings(sac=usual))

    def seconds(settings):
        return KINDS["control"].run_seconds("walker-walk", settings)["update"]

    usual = SacSettings(width=256, batch=64)
    # Against a doubled batch, so that the machine's rate and the overhead of an update cancel.
    estimated, counted = (
        growth(measure, **change) / growth(measure, batch=128)
        for measure in (seconds, counted_operations)
    )
    assert estimated == pytest.approx(counted, rel=0.1)


def test_the_benchmark_s_bare_loop_is_the_product_s_arithmetic(tmp_path):
    expected = read_status(finished(tmp_path)).runs[0].final_return
    found = bare.train("cartpole-swingup", tiny_spec().conditions["oracle"], 0)
    assert found == pytest.approx(expected, rel=1e-6)
