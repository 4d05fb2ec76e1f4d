"""The RewardTrainer's stages."""

import numpy as np

from orchestrator.plan import Stage
from pbrl import preferences, queries, reed, teachers
from pbrl.device import prepare
from pbrl.pairs import Pairs
from pbrl.reward import RewardModel
from pbrl.tensors import digest
from workers.stages import models
from workers.stages.work import PAIRS, POSES, Steps, Work


def propose(work: Work) -> Steps:
    """The REED update, then the round's pairs."""
    settings, streams, number = work.settings, work.streams, work.stage.round
    device, with_reed = prepare(settings), settings.reed.objective != "none"
    episodes = max(settings.rounds.recent_episodes, teachers.THRESHOLD_EPISODES)
    rows = work.read_replay(None if with_reed else episodes)
    if before := work.experiment.plan.parent(work.stage, "reward"):
        model = models.load_reward(work, before, device, to_train=True)
    else:
        model = RewardModel(rows.observation.shape[1], rows.action.shape[1], settings, device)
        model.initialise(rows, streams.torch("reward networks"))
    yield
    if with_reed:
        yield from reed.fit(model, rows, settings.reed, streams.torch("reed", number), work.journal)
    with work.journal.timing("queries"):
        recent = rows.last_episodes(settings.rounds.recent_episodes)
        rewards = model.predict(recent.observation, recent.action).cpu().numpy()
        query = settings.rounds.query if before else "uniform"
        count, picks = settings.pairs_in_round(number), streams.numpy("pairs", number)
        pairs, spread = queries.choose(recent, rewards, query, count, settings, picks)
    work.journal.log("reward/disagreement", spread)
    work.summary["threshold"] = teachers.threshold(rows, settings)
    work.summary["pairs"] = len(pairs)
    work.write_table(PAIRS, vars(pairs))
    if settings.labeller == "human":
        starts = pairs.row - recent.row[0]
        poses = recent.pose[starts[..., None] + np.arange(pairs.action.shape[2])]
        work.write_table(POSES, {"pose": poses, "episode_seed": recent.episode_seed[starts]})
    models.save_reward(work, model, scratch=True)


def reward(work: Work) -> Steps:
    """Fit the ensemble on the labels of all the rounds so far."""
    device, proposed = prepare(work.settings), work.parent("propose")
    earlier = list(work.experiment.plan.lineage(work.stage, "reward"))
    pairs, labels = zip(
        *(_drawn(work, stage) for stage in [*earlier[::-1], work.stage]), strict=True
    )
    # The model that the policy has been learning from, which REED has not touched since.
    model = models.load_reward(work, earlier[0] if earlier else proposed, device, to_train=True)
    if len(labels[-1]):
        preferences.assess(model, pairs[-1], labels[-1], work.journal)
        model = models.load_reward(work, proposed, device, to_train=True)
        shuffles = work.streams.torch("reward batches", work.stage.round)
        data = Pairs.join(pairs), np.concatenate(labels)
        yield from preferences.fit(model, *data, work.settings.reward, shuffles, work.journal)
    else:
        work.journal.warnings.append(
            f"no usable label in round {work.stage.round}, so the reward model stays as it was"
        )
    work.summary["labels"] = sum(map(len, labels))
    work.journal.log("labels/total", work.summary["labels"])
    models.save_reward(work, model, scratch=False)
    work.summary["digest"] = digest(model.model_state())


def _drawn(work: Work, reward: Stage) -> tuple[Pairs, np.ndarray]:
    """This run's share of one round's usable labels."""
    pairs, labels = work.read_round(reward)
    generator = work.streams.numpy("label draw", reward.round)
    chosen = teachers.draw_usable(labels, work.settings.rounds.labels, generator)
    return pairs[chosen], labels[chosen]
