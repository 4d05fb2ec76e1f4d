"""The Learner's stages."""

import numpy as np

from orchestrator.metrics import FOR_TASK
from orchestrator.plan import LEARNING, SHARED
from orchestrator.tables import POLICY, REPLAY
from pbrl import alarms
from pbrl.device import prepare
from pbrl.learner import Learner
from pbrl.rollout import rewards_under
from pbrl.tasks import body
from pbrl.tensors import digest
from pbrl.transitions import Transitions
from workers.stages import models
from workers.stages.work import Steps, Work


def explore(work: Work) -> Steps:
    learner = _learner(work)
    yield from learner.explore()
    if not work.stage.id.startswith(SHARED):
        _save(work, learner)
        return
    rows, columns = learner.collected(), {}
    for task in (each for each in body(work.task) if each != work.task):
        rewards = []
        with work.journal.timing("rollout"):
            for reward in rewards_under(task, work.settings.action_repeat, rows):
                rewards.append(reward)
                yield
        columns[f"true_reward/{task}"] = np.array(rewards)
    _log_for_each_task(work, rows, columns)
    _save(work, learner, columns)


def _log_for_each_task(work: Work, rows: Transitions, others: dict[str, np.ndarray]) -> None:
    points, key = work.journal.points, "return/true"
    work.journal.latest.pop(key, None)
    for place, point in [(place, point) for place, point in enumerate(points) if point.key == key]:
        points[place] = point._replace(key=f"{key}{FOR_TASK}{work.task}")
        end = work.settings.decisions(point.step)
        for column, rewards in others.items():
            total = rewards[rows.episode[end - 1] : end].sum()
            work.journal.log(f"{key}{FOR_TASK}{column.partition('/')[2]}", total, point.step)


def policy(work: Work) -> Steps:
    learner, before = _learner(work), work.parent(*LEARNING)
    work.summary.update(work.summary_of(before))  # Its last return stands until there is a newer.
    with work.journal.timing("load"):
        learner.build(*work.summary["sizes"])
        learner.sac.load(models.load(work, before, POLICY, models.TRAINING))
    for stage in reversed(work.replay_stages()):
        learner.remember(work.replay_of(stage))
        yield
    yield from learner.improve()
    if work.settings.labeller != "none":
        lengths, true, learned = learner.episodes()
        varying = len(set(lengths)) > 1 or "varying" in work.summary.get("alarms", {})
        found = {"varying": alarms.VARYING_EPISODES if varying else None}
        work.sound(found | {"gamed": alarms.gamed(true, learned)}, before)
    if work.stage.end == work.settings.steps:
        yield from learner.evaluate()
        work.summary["final_return"] = work.journal.latest["return/final"]
    _save(work, learner)


def _learner(work: Work) -> Learner:
    device = prepare(work.settings)
    reward = work.experiment.plan.parent(work.stage, "reward")
    return Learner(
        work.task,
        work.settings,
        work.streams,
        end=work.stage.end,
        rollout=work.rollout,
        device=device,
        journal=work.journal,
        reward_model=models.load_reward(work, reward, device, to_train=False) if reward else None,
    )


def _save(work: Work, learner: Learner, shared: dict[str, np.ndarray] | None = None) -> None:
    """A shared start has the other tasks' rewards, and is kept whole for runs that come later."""
    rows, kept = learner.collected(), work.settings.keeps_policy(work.stage.end)
    models.save(work, POLICY, learner.sac.policy_state(), scratch=not kept)
    models.save(work, models.TRAINING, learner.sac.training_state(), scratch=shared is None)
    work.write_table(REPLAY, vars(rows) | (shared or {}))
    work.summary["sizes"] = rows.observation.shape[1], rows.action.shape[1]
    work.summary["bounds"] = learner.bounds.tolist()
    work.summary["digest"] = digest(learner.sac.policy_state())
    if "return/true" in work.journal.latest:
        work.summary["last_return"] = work.journal.latest["return/true"]
