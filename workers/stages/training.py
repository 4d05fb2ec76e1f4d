"""The stages in which something learns. Each calls one step of `pbrl/loop.py`, and saves."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import safetensors.torch
from torch import Tensor

from orchestrator.experiments.metrics import FOR_TASK
from orchestrator.labelling import sealed
from orchestrator.spec.plan import SHARED
from orchestrator.store import migrations
from orchestrator.store.layout import (
    DRAWN,
    EFFECTS,
    EPISODES,
    INPUTS,
    PAIRS,
    POLICY,
    REPLAY,
    REWARD,
    TRAINING,
)
from orchestrator.store.schemas import LearningSummary, RewardSummary
from pbrl import loop
from pbrl.compute.tensors import digest
from pbrl.data.effects import Effects
from pbrl.data.transitions import Transitions
from pbrl.envs import family_of
from pbrl.feedback import feedback_of
from pbrl.labellers import labeller_of
from pbrl.queries.schedule import keeps_policy
from pbrl.settings.declaring import LEARNING
from pbrl.training.asking import Answered, take_labels
from pbrl.training.relabelling import ranked_episodes
from pbrl.training.rollout import order_of_play, rewards_under
from pbrl.training.run import Run, Working
from workers.stages.context import StageContext
from workers.stages.pairs import write_scenes
from workers.stages.stored_run import StoredRun, memory_of


def explore(context: StageContext) -> Working[LearningSummary]:
    """A shared start also has other tasks' rewards, and is kept whole for runs that come later."""
    run = StoredRun(context)
    actions = yield from loop.begin(run)
    rows, is_shared = run.experience[-1].read(), context.stage.id.startswith(SHARED)
    names = run.dataset.input_names if run.dataset else run.rollout.input_names()
    context.write_table(INPUTS, {"name": np.array(names)})
    if not run.dataset:  # The store has one copy of that for all its runs.
        others = (yield from _rewards_of_other_tasks(context, rows)) if is_shared else {}
        context.write_table(REPLAY, vars(rows) | {f"true_reward/{k}": v for k, v in others.items()})
    return LearningSummary(
        sizes=[run.shape.observation_size, run.shape.action_size],
        bounds=actions.bounds.tolist(),
        discrete=actions.discrete or None,
        parts=run.shape.pictures.parts if run.shape.pictures else None,
        digest=_save_agent(context, run, keep_all=is_shared),
        last_return=run.logger.latest.get("return/true"),
    )


def propose(context: StageContext) -> Working[RewardSummary]:
    """Choose the run's share of a round's pairs."""
    run = StoredRun(context)
    pairs = yield from loop.choose_pairs(run, context.stage.round, len(range(*context.stage.pairs)))
    if len(pairs):
        context.write_table(PAIRS, vars(pairs))
        if labeller_of(run.settings).needs_clips:
            write_scenes(context, run.read_recent(), pairs)
    _save_learner(context, run, keep_model=False)
    return RewardSummary()


def reward(context: StageContext) -> Working[RewardSummary]:
    """Take the run's share of a round's labels, and fit."""
    run, number, agreement = StoredRun(context), context.stage.round, None
    if number:
        chosen = take_labels(run, answered := _answered(context), number)
        if answered.counted:
            agreement = feedback_of(run.settings).agreement(answered.counted)["krippendorff_alpha"]
        context.write_table(DRAWN, {"pair": chosen, "label": run.rounds[-1].label})
    yield from loop.fit_reward(run, number)
    if run.learner and (effects := run.learner.effects()):
        _write_effects(context, run, effects)
    latest = run.logger.latest
    return RewardSummary(
        digest=_save_learner(context, run, keep_model=True),
        labels=sum(map(len, run.labels())),
        accuracy=latest.get("reward/held_out_accuracy", latest.get("reward/recent_accuracy")),
        agreement=agreement,
        new_pairs=run.accuracies[-1],
        alarms=run.alarms,
    )


def policy(context: StageContext) -> Working[LearningSummary]:
    """Train until the next round or checkpoint, and evaluate if that is the end."""
    run = StoredRun(context)
    yield from loop.improve_policy(run, until=context.stage.end)
    if context.stage.end == run.settings.steps:
        yield from loop.evaluate(run)
        if run.dataset and run.reward_model:
            context.write_table(EPISODES, ranked_episodes(run.dataset, run.reward_model))
        memory_of.cache_clear()
    if not run.dataset:
        context.write_table(REPLAY, vars(run.experience[-1].read()))
    before, latest = (
        context.summary_of(context.parent(*LEARNING), LearningSummary),
        run.logger.latest,
    )
    return replace(
        before,
        digest=_save_agent(context, run),
        last_return=latest.get("return/eval" if run.dataset else "return/true", before.last_return),
        final_return=latest.get("return/final"),
        final_success=latest.get("success/final"),
        alarms=run.alarms,
    )


def _answered(context: StageContext) -> Answered:
    """The round that a reward stage fits, with its votes aggregated as this run does that."""
    experiment, stage = context.experiment, context.parent("label")
    with context.logger.timing("load"):
        pairs = sealed.pairs(experiment, stage, context.task)
        labels = sealed.labels(experiment, stage, context.settings.aggregation)
        return Answered(
            pairs, labels, len(pairs), sealed.counted_votes(experiment, stage, len(pairs))
        )


def _save_agent(context: StageContext, run: Run, *, keep_all: bool = False) -> str:
    """Gives its digest."""
    state = run.agent.policy_state()
    _save(context, POLICY, state, keep=keeps_policy(run.settings, context.stage.end))
    _save(context, TRAINING, run.agent.training_state(), keep=keep_all)
    return digest(state)


def _save_learner(context: StageContext, run: Run, *, keep_model: bool) -> str | None:
    """Gives its digest, if the run has a reward learner."""
    if not run.learner:
        return None
    state = run.learner.model_state()
    _save(context, REWARD, state, keep=keep_model)
    _save(context, TRAINING, run.learner.training_state(), keep=False)
    return digest(state)


def _save(context: StageContext, name: str, state: Mapping[str, Tensor], *, keep: bool) -> None:
    with context.logger.timing("save"):
        data = safetensors.torch.save({key: tensor.cpu() for key, tensor in state.items()})
        context.attempt.write(name, data, scratch=not keep)


def _write_effects(context: StageContext, run: Run, effects: Effects) -> None:
    explored = context.experiment.plan.stages_of[context.stage.runs[0]][0]
    if INPUTS in context.experiment.ledger.commit(explored.id).files:
        names = list(context.read_table(explored, INPUTS)["name"])
    else:
        names = migrations.input_names(*run.shape[:2])
    columns = {key: getattr(effects, key) for key in ("share", "value", "effect", "spread")}
    context.write_table(EFFECTS, {"name": np.array(effects.names(names)), **columns})


def _rewards_of_other_tasks(
    context: StageContext, rows: Transitions
) -> Working[dict[str, np.ndarray]]:
    """A shared start serves every task that differs from its own in the reward alone.

    The logged returns are marked as this task's, and the same episodes' under the others are added.
    """
    logger, key, found = context.logger, "return/true", {}
    for task in family_of(context.task).variants(context.task):
        if task == context.task:
            continue
        rewards = []
        with logger.timing("rollout"):
            for each in rewards_under(task, context.settings, rows):
                rewards.append(each)
                yield
        found[task] = np.array(rewards)

    logger.latest.pop(key, None)
    order = order_of_play(len(rows), context.settings.rollout.envs)
    for place, point in enumerate(list(logger.points)):
        if point.key == key:
            logger.points[place] = point._replace(key=f"{key}{FOR_TASK}{context.task}")
            end = order[context.settings.agent_steps(point.step) - 1] + 1
            for task, earned in found.items():
                episode = earned[rows.episode[end - 1] : end]
                logger.log(f"{key}{FOR_TASK}{task}", episode.sum(), point.step)
    return found
