"""The RewardTrainer's stages."""

import numpy as np
import torch

from orchestrator import sealed
from orchestrator.plan import Stage
from pbrl import agreement, alarms, preferences, queries, reed, regression, teachers
from pbrl.device import prepare
from pbrl.own_network import reward_model
from pbrl.pairs import Pairs
from pbrl.tensors import digest
from workers.stages import models
from workers.stages.gathering import write_scenes
from workers.stages.work import Steps, Work


def propose(work: Work) -> Steps:
    """The REED update, then the round's pairs."""
    settings, streams, number = work.settings, work.streams, work.stage.round
    device, with_reed = prepare(settings), settings.reed.objective != "none"
    # The first round's rows also give the scale of the observations.
    whole = with_reed or number == 1
    rows = work.read_replay() if whole else work.read_replay(*settings.recent)
    if before := work.experiment.plan.parent(work.stage, "reward"):
        model = models.load_reward(work, before, device, to_train=True)
    else:
        model = reward_model(rows.observation.shape[1], rows.action.shape[1], settings, device)
        model.initialise(rows.observation, streams.torch("reward networks"))
    yield
    if with_reed:
        yield from reed.fit(model, rows, settings.reed, streams.torch("reed", number), work.journal)
    count, picks = len(range(*work.stage.pairs)), streams.numpy("pairs", number)
    with work.journal.timing("queries"):
        recent = rows.last_episodes(*settings.recent)
        rewards = model.predict(recent.observation, recent.action).cpu().numpy()
        query = settings.rounds.query if before else "uniform"
        # A run that takes its pairs from others still has its disagreement measured.
        wanted = count or settings.rounds.pairs
        pairs, spread = queries.choose(recent, rewards, query, wanted, settings, picks)
    work.journal.log("reward/disagreement", spread)
    if count:
        work.write_table(sealed.PAIRS, vars(pairs))
        if settings.labeller == "human":
            write_scenes(work, recent, pairs)
    models.save_reward(work, model, scratch=True)


def reward(work: Work) -> Steps:
    """Fit the ensemble on the labels of all the rounds so far."""
    device, proposed = prepare(work.settings), work.parent("propose")
    earlier = list(work.experiment.plan.lineage(work.stage, "reward"))
    pairs, labels = zip(*(_drawn(work, stage) for stage in earlier[::-1]), _draw(work), strict=True)
    # The model that the policy has been learning from, which REED has not touched since.
    model = models.load_reward(work, earlier[0] if earlier else proposed, device, to_train=True)
    learning = regression if work.settings.rates else preferences
    if work.settings.rates and len(np.unique(np.concatenate(labels))) == 1:
        work.journal.warnings.append(
            "all the ratings so far are equal, so the reward model stays as it was; "
            "more rating.levels, or rating.bottom and rating.top nearer to their rewards, would "
            "tell these segments apart"
        )
    elif len(labels[-1]):
        learning.assess(model, pairs[-1], labels[-1], work.journal)
        model = models.load_reward(work, proposed, device, to_train=True)
        shuffles = work.streams.torch("reward batches", work.stage.round)
        torch.manual_seed(work.streams.short("own network", work.stage.round))
        data = model, Pairs.join(pairs), np.concatenate(labels), work.settings.reward, shuffles
        if work.settings.reward.unlabelled:
            recent = work.read_replay(*work.settings.recent, of=proposed)
            yield from preferences.fit(*data, work.journal, recent)
        else:
            yield from learning.fit(*data, work.journal)
    else:
        work.journal.warnings.append(
            f"no usable label in round {work.stage.round}, so the reward model stays as it was"
        )
    _judge(work, earlier, labels[-1])
    work.summary["labels"] = sum(map(len, labels))
    work.journal.log("labels/total", work.summary["labels"])
    models.save_reward(work, model, scratch=False)
    work.summary["digest"] = digest(model.model_state())


def _judge(work: Work, earlier: list[Stage], labels: np.ndarray) -> None:
    """The first round's pairs meet an untrained model, so they say nothing."""
    if earlier and (accuracy := work.journal.latest.get("reward/new_pair_accuracy")) is not None:
        work.summary["new_pairs"] = accuracy, int((labels != 0.5).sum())
    summaries = [work.summary, *map(work.summary_of, earlier)]
    rounds = (each["new_pairs"] for each in summaries if "new_pairs" in each)
    alarm = alarms.near_chance(rounds, work.settings.rounds.query)
    work.sound({"chance": alarm}, earlier[0] if earlier else None)


def _draw(work: Work) -> tuple[Pairs, np.ndarray]:
    """This run's share of the round's usable labels."""
    experiment, label, rounds = work.experiment, work.parent("label"), work.settings.rounds
    labels, rank = sealed.labels(experiment, label, work.settings.aggregation), None
    if rounds.pick != "random" and (votes := sealed.counted_votes(experiment, label, len(labels))):
        sign = -1 if rounds.pick == "highest-agreement" else 1
        rank = sign * agreement.of_each_pair(votes.counts())
    generator = work.streams.numpy("label draw", work.stage.round)
    chosen = teachers.draw_usable(labels, rounds.labels, generator, rank)
    work.write_table(sealed.DRAWN, {"pair": chosen, "label": labels[chosen]})
    return _pairs(work, work.stage)[chosen], labels[chosen]


def _drawn(work: Work, reward: Stage) -> tuple[Pairs, np.ndarray]:
    drawn = work.read_table(reward, sealed.DRAWN)
    return _pairs(work, reward)[drawn["pair"]], drawn["label"]


def _pairs(work: Work, reward: Stage) -> Pairs:
    with work.journal.timing("load"):
        return sealed.pairs(work.experiment, work.parent("label", of=reward), work.task)
