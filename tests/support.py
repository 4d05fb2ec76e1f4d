"""Small experiments, run in the test's own process."""

import fcntl
import hashlib
import shutil

import numpy as np

from orchestrator.experiments.experiment import open_experiment
from orchestrator.experiments.metrics import stored_points
from orchestrator.experiments.sessions import begin_session
from orchestrator.experiments.status import read_status
from orchestrator.lifecycle.submission import submit
from orchestrator.scheduling.coordinator import Coordinator, RetryPolicy
from orchestrator.spec.reader import read_spec
from orchestrator.store.base import LocalStore
from pbrl.data.pairs import Pairs
from pbrl.data.transitions import Transitions
from pbrl.labellers import LABELLERS
from pbrl.labellers.base import RoundSetup
from workers.executors.inline import InlineExecutor

# Explore to 40, rounds at 40 and 80, a checkpoint between rounds, the end at 140.
TINY = (
    "tasks=cartpole-swingup",
    "seeds=[0]",
    "steps=140",
    "episode_steps=20",
    "chunk_steps=10",
    "checkpoint_steps=40",
    "eval_episodes=1",
    "explore={random_steps: 20, entropy_steps: 20}",
    "sac={width: 8, batch: 8, reset_updates: 2}",
    "rounds={count: 2, every: 40, pairs: 4, segment_steps: 5, candidates: 3}",
    "reward={width: 8, depth: 1, batch: 4, epochs: 2}",
    "reed={projection: 8, bottleneck: 4, batch: 16, epochs: 1}",
)
# The graph of Metcalf et al. (2024), on top of that.
STUDY = (
    "tasks=[walker-stand, walker-walk]",
    "seeds=0-1",
    "share_start=true",
    "votes_per_pair=5",
    "rounds={pairs: 12, labels: 5, pairs_from: lead}",
    "conditions={true-reward: {labeller: none}, oracle: {}, crowd: {labeller: simulated-crowd}}",
)

originals = None  # The folder of `made_once`, which conftest.py sets.


def tiny_spec(*changes, name="tiny"):
    return read_spec("smoke", name=name, changes=[*TINY, *changes])


def conditions_of(spec):
    """Each condition's settings, in a spec whose tasks have none of their own."""
    assert not spec.tasks_differ
    return spec.on(spec.tasks[0])


def tiny(folder, *changes, name="tiny"):
    return submit(LocalStore(folder), tiny_spec(*changes, name=name))


def drive(experiment, executor=None, retries=None, show=lambda status: None):
    """One coordinator's session, without Redis or MLflow. Returns what it said."""
    said = []
    session = begin_session(experiment, [])
    executor, retries = executor or InlineExecutor(experiment), retries or RetryPolicy()
    try:
        Coordinator(session, executor, retries, show=show, say=said.append).run()
    finally:
        session.renew(ended=True)
    return said


def finished(folder, *changes, name="tiny"):
    experiment = tiny(folder, *changes, name=name)
    said = drive(experiment)
    assert read_status(experiment).state == "done", said
    return experiment


def made_once(key, make):
    """The folder that `make(folder)` has filled for this key, once in the whole session. Read only.

    `make` runs in whichever test asks first, so it must rest on nothing that a test has patched.
    """
    folder = originals / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.with_suffix(".made").exists():
            shutil.rmtree(folder, ignore_errors=True)  # What a failed try has left.
            folder.mkdir()
            make(folder)
            folder.with_suffix(".made").touch()
    return folder


def private_copy(make, folder, *changes, name="tiny"):
    """What `make(folder, *changes, name=name)` would give, copied from where it was made once."""
    key = (make.__module__, make.__qualname__, changes, name)
    original = made_once(key, lambda store: make(store, *changes, name=name))
    shutil.copytree(original, folder, dirs_exist_ok=True)
    return open_experiment(LocalStore(folder), name)


def finished_copy(folder, *changes, name="tiny"):
    """As `finished`, for a test of what is done with an experiment, and not of its training."""
    return private_copy(finished, folder, *changes, name=name)


def outcome(experiment):
    """All that an interruption must not change: digests, metrics, and every kept file's bytes."""
    status, ledger = read_status(experiment), experiment.ledger
    assert status.state == "done"
    return {
        "runs": {run.id: (run.digest, run.final_return, run.labels) for run in status.runs},
        "metrics": {
            name: [point[:3] for point in stored_points(experiment, stage)]
            for name, stage in experiment.plan.stages.items()
        },
        "files": {
            (stage, name): file["sha256"]
            for stage in experiment.plan.stages
            for name, file in ledger.commit(stage).files.items()
            if name != "metrics.parquet"  # It holds the times too.
        },
    }


def series(experiment, key, run=None):
    """One metric of one run, as (step, value)."""
    run = experiment.plan.runs[run or next(iter(experiment.plan.runs))]
    stages = experiment.plan.stages_of[run.id]
    points = (point for stage in stages for point in stored_points(experiment, stage, run.task))
    return [(point.step, point.value) for point in points if point.key == key]


def stages(experiment, kind):
    return [stage for stage in experiment.plan.stages.values() if stage.kind == kind]


def tensors(experiment, stage, name):
    """What a stage has stored as `policy`, `reward` or `training`."""
    import safetensors.torch

    return safetensors.torch.load(experiment.ledger.read(stage.id, f"{name}.safetensors"))


def made_up_rows(count, episode_rows=20, first=0, seed=0, observations=3, actions=2):
    """Random transitions, whose true reward is a smooth function of the observation."""
    generator = np.random.default_rng(seed)
    row = np.arange(first, first + count)
    observation = generator.normal(size=(count, observations)).astype(np.float32)
    action = generator.uniform(-1, 1, (count, actions)).astype(np.float32)
    return Transitions(
        row=row,
        episode=row - row % episode_rows,
        episode_seed=np.zeros(count, np.int64),
        observation=observation,
        action=action,
        next_observation=np.roll(observation, 1, 1) + action[:, :1],
        true_reward=0.5 + 0.5 * np.tanh(observation[:, 0].astype(np.float64)),
        terminal=np.zeros(count, bool),
        truncated=(row + 1) % episode_rows == 0,
        pose=np.zeros((count, 1)),
    )


def teacher_labels(teacher, true_reward, settings, generator=None, replay=None):
    """What a labeller says of segments with these rewards, (pairs, sides, length)."""
    nothing = np.zeros((*true_reward.shape, 1), np.float32)
    pairs = Pairs(np.zeros(true_reward.shape[:2], int), nothing, nothing, true_reward)
    setup = RoundSetup(settings, generator, None, replay and replay.last_episodes)
    return LABELLERS[teacher].answer(pairs, setup).labels
