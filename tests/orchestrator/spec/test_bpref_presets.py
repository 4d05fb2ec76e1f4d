"""The presets have the values of B-Pref's released scripts."""

from itertools import product

import pytest

from orchestrator.spec.reader import read_spec
from pbrl.queries.schedule import round_sizes

TEACHERS = ("oracle", "noisy", "mistake", "myopic", "skip", "equal")
META_WORLD = (10**6, 500, 5000, (256, 3, 512, 3e-4), 10, {10_000: 50, 20_000: 100})
PUBLISHED = {
    "walker": (500_000, 1000, 20_000, (1024, 2, 1024, 5e-4), 50, {500: 50, 1000: 100}),
    "quadruped": (10**6, 1000, 30_000, (1024, 2, 1024, 1e-4), 50, {1000: 100, 2000: 200}),
    "button-press": META_WORLD,
    "sweep-into": META_WORLD,
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_preset_has_the_published_values(name):
    steps, episode, every, networks, epochs, budgets = PUBLISHED[name]
    spec = read_spec(f"bpref-{name}")
    assert spec.tasks in [(f"{name}-walk",), (f"metaworld-{name}",)]
    assert (len(spec.conditions), len(spec.seeds), spec.share_start) == (13, 10, False)
    assert spec.conditions["true-reward"].labeller == "none"
    for teacher, (budget, pairs) in product(TEACHERS, budgets.items()):
        each = spec.conditions[f"{teacher}-{budget}"]
        assert (each.labeller, each.steps, each.episode_steps) == (teacher, steps, episode)
        assert (each.sac.width, each.sac.depth, each.sac.batch, each.sac.lr) == networks
        assert (each.rounds.every, each.reward.epochs, each.reward.batch) == (every, epochs, 128)
        assert (each.reed.objective, each.eval_every, each.chunk_steps) == ("none", 10_000, 1)
        assert each.teacher.threshold_twice
        # B-Pref asks until its budget is spent or the run is over.
        rounds = min(budget // pairs, len(range(10_000, steps, every)))
        assert round_sizes(each) == (pairs,) * rounds
