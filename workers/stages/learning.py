"""The Learner's stages."""

from orchestrator.plan import LEARNING
from pbrl.device import prepare
from pbrl.learner import Learner
from pbrl.tensors import digest
from workers.stages import models
from workers.stages.work import REPLAY, Steps, Work


def explore(work: Work) -> Steps:
    learner = _learner(work)
    yield from learner.explore()
    _save(work, learner)


def policy(work: Work) -> Steps:
    learner, before = _learner(work), work.parent(*LEARNING)
    work.summary.update(work.summary_of(before))  # Its last return stands until there is a newer.
    with work.journal.timing("load"):
        learner.build(*work.summary["sizes"])
        learner.sac.load(models.load(work, before, models.POLICY, models.TRAINING))
    for stage in reversed(work.replay_stages()):
        learner.remember(work.replay_of(stage))
        yield
    yield from learner.improve()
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


def _save(work: Work, learner: Learner) -> None:
    settings, end, rows = work.settings, work.stage.end, learner.collected()
    kept = end in settings.round_steps or end == settings.steps
    models.save(work, models.POLICY, learner.sac.policy_state(), scratch=not kept)
    models.save(work, models.TRAINING, learner.sac.training_state(), scratch=True)
    work.write_table(REPLAY, vars(rows))
    work.summary["sizes"] = rows.observation.shape[1], rows.action.shape[1]
    work.summary["digest"] = digest(learner.sac.policy_state())
    if "return/true" in work.journal.latest:
        work.summary["last_return"] = work.journal.latest["return/true"]
