"""The Learner's stages."""

import numpy as np

from orchestrator.experiments.metrics import FOR_TASK
from orchestrator.formats.files import POLICY, REPLAY
from orchestrator.plan.graph import LEARNING, SHARED
from pbrl.compute.device import prepare
from pbrl.compute.tensors import digest
from pbrl.data.transitions import Transitions
from pbrl.envs.suite_tasks import body
from pbrl.rewards import alarms
from pbrl.training.rollout import rewards_under
from pbrl.training.trainer import PolicyTrainer
from workers.stages import models
from workers.stages.context import StageContext, Steps


def explore(context: StageContext) -> Steps:
    learner = _learner(context)
    yield from learner.explore()
    if not context.stage.id.startswith(SHARED):
        _save(context, learner)
        return
    rows, columns = learner.collected(), {}
    for task in (each for each in body(context.task) if each != context.task):
        rewards = []
        with context.logger.timing("rollout"):
            for reward in rewards_under(task, context.settings.action_repeat, rows):
                rewards.append(reward)
                yield
        columns[f"true_reward/{task}"] = np.array(rewards)
    _log_for_each_task(context, rows, columns)
    _save(context, learner, columns)


def _log_for_each_task(
    context: StageContext, rows: Transitions, others: dict[str, np.ndarray]
) -> None:
    points, key = context.logger.points, "return/true"
    context.logger.latest.pop(key, None)
    for place, point in [(place, point) for place, point in enumerate(points) if point.key == key]:
        points[place] = point._replace(key=f"{key}{FOR_TASK}{context.task}")
        end = context.settings.decisions(point.step)
        for column, rewards in others.items():
            total = rewards[rows.episode[end - 1] : end].sum()
            context.logger.log(f"{key}{FOR_TASK}{column.partition('/')[2]}", total, point.step)


def policy(context: StageContext) -> Steps:
    learner, before = _learner(context), context.parent(*LEARNING)
    context.summary.update(
        context.summary_of(before)
    )  # Its last return stands until there is a newer.
    with context.logger.timing("load"):
        learner.build(*context.summary["sizes"])
        learner.sac.load(models.load(context, before, POLICY, models.TRAINING))
    for stage in reversed(context.replay_stages()):
        learner.remember(context.replay_of(stage))
        yield
    yield from learner.improve()
    if context.settings.labeller != "none":
        lengths, true, learned = learner.episodes()
        varying = len(set(lengths)) > 1 or "varying" in context.summary.get("alarms", {})
        found = {"varying": alarms.VARYING_EPISODES if varying else None}
        context.sound(found | {"gamed": alarms.gamed(true, learned)}, before)
    if context.stage.end == context.settings.steps:
        yield from learner.evaluate()
        context.summary["final_return"] = context.logger.latest["return/final"]
    _save(context, learner)


def _learner(context: StageContext) -> PolicyTrainer:
    device = prepare(context.settings)
    reward = context.experiment.plan.parent(context.stage, "reward")
    return PolicyTrainer(
        context.task,
        context.settings,
        context.streams,
        end=context.stage.end,
        rollout=context.rollout,
        device=device,
        logger=context.logger,
        reward_model=models.load_reward(context, reward, device, to_train=False)
        if reward
        else None,
    )


def _save(
    context: StageContext, learner: PolicyTrainer, shared: dict[str, np.ndarray] | None = None
) -> None:
    """A shared start has the other tasks' rewards, and is kept whole for runs that come later."""
    rows, kept = learner.collected(), context.settings.keeps_policy(context.stage.end)
    models.save(context, POLICY, learner.sac.policy_state(), scratch=not kept)
    models.save(context, models.TRAINING, learner.sac.training_state(), scratch=shared is None)
    context.write_table(REPLAY, vars(rows) | (shared or {}))
    context.summary["sizes"] = rows.observation.shape[1], rows.action.shape[1]
    context.summary["bounds"] = learner.bounds.tolist()
    context.summary["digest"] = digest(learner.sac.policy_state())
    if "return/true" in context.logger.latest:
        context.summary["last_return"] = context.logger.latest["return/true"]
