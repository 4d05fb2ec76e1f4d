"""What each setting declares of its effects is true, since sweeps and sharing go by it."""

import json
from dataclasses import replace
from typing import Literal, get_args, get_origin

import pytest

from orchestrator.experiments.metrics import stored_points
from orchestrator.lifecycle.submission import submit
from orchestrator.spec import usage
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from pbrl.settings.declaring import Role
from pbrl.settings.keys import DECLARATIONS, TYPES, flatten, unflatten
from pbrl.training.rollout import Rollout
from tests.support import drive, outcome, stages, tiny, tiny_spec
from workers.stages.attempts import attempt_stage

# For the settings whose type and bounds suggest no other value, or none that a tiny run would feel.
OTHER_VALUES = {
    "labeller": "noisy",
    "data": "episodes.parquet",
    "feedback": "rating",
    "instructions": "Choose the calmer one.",
    "page.camera": "back",
    "pixels.camera": "back",
    "start.labels": "an-export",
    "start.replay": "rows.parquet",
    "page.example": "goal.mp4",
    "model.url": "http://127.0.0.1:1",
    "model.name": "small",
    "rounds.lag": 1,
    "rounds.query": "uniform",
    "rounds.schedule": "decay",
    "rounds.labels": 2,
    "rounds.match": "another",
    "rounds.recent_episodes": 1,
    "reward.network": "tests.plugins.parts:Dropping",
    "reward.learner": "tests.plugins.methods:Linear",
    "reward.loss": "tests.plugins.methods:raising_loss",
    "reward.stop_accuracy": 0.1,
    "sac.replay_steps": 45,
    "teacher.threshold": 1.5,
    "cpus.learner": 0.5,
    "cpus.reward": 0.5,
    "gpus.reward": 0.5,
    "bandit.radius": 0.01,
    "teacher.rationality": 3.0,
    "rating.bottom": -0.5,
    "rating.top": 3.0,
    "crowd.noise": 0.3,
    "crowd.bias": 0.06,
    "crowd.ties": 0.09,
    "judging.labeller": "noisy",
    "judging.segment_steps": 3,
}
SUBCLASSES = "tests.orchestrator.spec.subclasses"
RATED = ("feedback=rating", "rating={top: 2e-4, levels: 10}")
CROWD = ("labeller=simulated-crowd", "votes_per_pair=3")
CONTROL = {
    "true reward": ["labeller=none"],
    "skip": ["labeller=skip", "teacher.threshold=0.9"],
    "biased": ["labeller=biased", "rating.top=2e-4", "teacher.rationality=5000"],
    "rater": RATED,
    "noisy rater": [*RATED, "labeller=noisy"],
    "crowd": CROWD,
    "rating crowd": [*CROWD, *RATED],
    "PPO": ["agent=ppo", "ppo={width: 8, rollout_steps: 20, batch: 10}"],
    "own learner": ["reward.learner=tests.plugins.methods:Linear", "rounds.query=uniform"],
    "subclasses": [f"agent={SUBCLASSES}:PlainSac", f"reward.learner={SUBCLASSES}:LinearEnsemble"],
    "no learner": ["agent=tests.plugins.methods:Drifter", "reward.learner=none"],
    "Bayesian learner": ["reward.learner=bayesian", "sac.layer_norm_all=true"],
    "own loss": ["reward.loss=tests.plugins.methods:usual_loss"],
    "one vote, no REED": ["labeller=simulated-crowd", "reed.objective=none"],
    "contrastive REED": ["reed.objective=contrastive"],
    "one round, after random steps": ["rounds.count=1", "explore.entropy_steps=0"],
    "one listed round": ["rounds.schedule=[3]"],
    "shared start": ["share_start=true"],
}
BANDITS = {
    "bandit ratings": ["feedback=rating"],
    "bandit comparisons": ["feedback=preference"],
    "two arms": ["feedback=rating", "bandit.instance=theorem-2"],
}
SMALL_BANDIT = ("seeds=[0]", "bandit={trials: 3, n: [30]}")


def other_value(key, value):
    """A value within the setting's bounds, and far from this one."""
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    if get_origin(TYPES[key]) is Literal:
        return next(each for each in get_args(TYPES[key]) if each != value)
    if isinstance(value, bool):
        return not value
    assert isinstance(value, int | float), f"give {key} an entry in OTHER_VALUES"
    bounds = DECLARATIONS[key].bounds
    if isinstance(value, int):
        larger, smaller = 3 * value or 2, value // 2
    else:
        larger, smaller = 3 * value or 0.25, value / 3
    return larger if larger < bounds.get("le", bounds.get("lt")) else smaller


def changed(settings, keys):
    flat = flatten(settings)
    others = {key: other_value(key, flat[key]) for key in keys}
    assert [key for key in keys if others[key] == flat[key]] == []
    return unflatten(flat | others)


def keys_of(kind):
    return [key for key in TYPES if usage.affects(key, kind.stages, *Role)]


def result(folder, spec):
    drive(experiment := submit(LocalStore(folder), spec))
    return outcome(experiment)


@pytest.mark.slow
@pytest.mark.parametrize("case", [*CONTROL, *BANDITS])
def test_the_settings_that_a_condition_does_not_use_change_nothing(tmp_path, case):
    if case in CONTROL:
        spec = tiny_spec("steps=100", *CONTROL[case])
    else:
        (tmp_path / "spec.yaml").write_text("tasks: [bandit]")
        spec = read_spec(str(tmp_path / "spec.yaml"), changes=[*SMALL_BANDIT, *BANDITS[case]])
    kind, ((cell, settings),) = kind_of(spec), spec.settings.items()
    unused = [
        key
        for key in keys_of(kind)
        # A value that the spec refuses can do no harm.
        if not usage.uses(settings, key) and not any(kind.problems(changed(settings, [key])))
    ]
    assert len(unused) >= 3
    other = replace(spec, settings={cell: changed(settings, unused)})
    assert result(tmp_path / "changed", other) == result(tmp_path / "plain", spec), unused


def test_a_fixed_temperature_has_no_use_for_a_target_entropy(tmp_path):
    """Only the stored moments of the temperature's optimiser feel it, and they move nothing."""
    aiming, plain = (
        result(tmp_path / name, tiny_spec(f"sac.target_entropy={entropy}", "sac.temperature_lr=0"))
        for name, entropy in (("aiming", -3), ("plain", -1))
    )
    assert (aiming["runs"], aiming["metrics"]) == (plain["runs"], plain["metrics"])


def explored(experiment):
    """The files and the metrics of its explore stage, which this runs."""
    (stage,) = stages(experiment, "explore")
    *_, ended = attempt_stage(experiment, stage.id, "attempt-a", Rollout())
    assert not ended.reason, ended.traceback
    files = {name: file["sha256"] for name, file in ended.commit.files.items()}
    del files["metrics.parquet"]  # It holds the times too.
    return files, [point[:3] for point in stored_points(experiment, stage)]


@pytest.mark.parametrize("shared", ["share_start=false", "share_start=true"])
def test_exploration_feels_only_the_settings_that_declare_it(tmp_path, shared):
    def explored_with(folder, keys):
        experiment = tiny(tmp_path / folder, shared)
        cells = {cell: changed(each, keys) for cell, each in experiment.spec.settings.items()}
        return explored(replace(experiment, spec=replace(experiment.spec, settings=cells)))

    control = keys_of(kind_of(tiny_spec()))
    others = [key for key in control if "explore" not in DECLARATIONS[key].affects]
    plain = explored_with("plain", [])
    assert len(others) > 50 and explored_with("others", others) == plain
    assert explored_with("declared", ["explore.neighbours"]) != plain


def planned(pbrl, *changes):
    code, out, errors = pbrl(
        "plan", "smoke", "--seeds=0", *(f"--set={c}" for c in changes), "--json"
    )
    assert code == 0, errors
    return json.loads(out)


def test_a_condition_that_ignores_a_swept_setting_is_run_once(pbrl):
    plan = planned(pbrl, "sweep={labeller: [oracle, mistake], teacher.mistake_rate: [0.1, 0.3]}")
    assert list(plan["spec"]["conditions"]) == [
        "oracle",
        "mistake_teacher.mistake_rate-0.1",
        "mistake_teacher.mistake_rate-0.3",
    ]
    assert (plan["runs"], plan["warnings"]) == (3, [])
