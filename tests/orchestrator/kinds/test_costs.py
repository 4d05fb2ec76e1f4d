import json

import numpy as np
import pytest

from benchmarks import bare
from orchestrator.experiments.status import read_status
from orchestrator.kinds import KINDS
from pbrl.envs.suite import DmControlEnv
from pbrl.envs.suite_tasks import COSTS, TASKS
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


def test_the_estimates_follow_the_work(pbrl):
    def plan(*arguments):
        return json.loads(pbrl("plan", *arguments, "--json")[1])

    one, four = plan("laptop", "--seeds", "0"), plan("laptop", "--seeds", "0-3")
    for key in ("core_hours", "disk_gb"):
        assert four[key] == pytest.approx(4 * one[key], rel=0.01)
    assert one["hours"] == one["core_hours"] < plan("laptop", "--set", "sac.width=512")["hours"]


def test_the_benchmark_s_bare_loop_is_the_product_s_arithmetic(tmp_path):
    expected = read_status(finished(tmp_path)).runs[0].final_return
    found = bare.train("cartpole-swingup", tiny_spec().conditions["oracle"], 0)
    assert found == pytest.approx(expected, rel=1e-6)
