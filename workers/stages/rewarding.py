"""The RewardTrainer's stages."""

import numpy as np
import torch

from orchestrator.formats.files import DRAWN, PAIRS
from orchestrator.labelling import sealed
from orchestrator.plan.graph import Stage
from pbrl.compute.device import prepare
from pbrl.compute.tensors import digest
from pbrl.data.pairs import Pairs
from pbrl.feedback import agreement, preference_loss, rating_loss
from pbrl.labellers import teachers
from pbrl.queries import choosing
from pbrl.rewards import alarms, reed
from pbrl.rewards.plugin_network import reward_model
from workers.stages import models
from workers.stages.context import StageContext, Steps
from workers.stages.gathering import write_scenes


def propose(context: StageContext) -> Steps:
    """The REED update, then the round's pairs."""
    settings, streams, number = context.settings, context.streams, context.stage.round
    device, with_reed = prepare(settings), settings.reed.objective != "none"
    # The first round's rows also give the scale of the observations.
    whole = with_reed or number == 1
    rows = context.read_replay() if whole else context.read_replay(*settings.recent)
    if before := context.experiment.plan.parent(context.stage, "reward"):
        model = models.load_reward(context, before, device, to_train=True)
    else:
        model = reward_model(rows.observation.shape[1], rows.action.shape[1], settings, device)
        model.initialise(rows.observation, streams.torch("reward networks"))
    yield
    if with_reed:
        yield from reed.fit(
            model, rows, settings.reed, streams.torch("reed", number), context.logger
        )
    count, picks = len(range(*context.stage.pairs)), streams.numpy("pairs", number)
    with context.logger.timing("queries"):
        recent = rows.last_episodes(*settings.recent)
        rewards = model.predict(recent.observation, recent.action).cpu().numpy()
        query = settings.rounds.query if before else "uniform"
        # A run that takes its pairs from others still has its disagreement measured.
        wanted = count or settings.rounds.pairs
        pairs, spread = choosing.choose(recent, rewards, query, wanted, settings, picks)
    context.logger.log("reward/disagreement", spread)
    if count:
        context.write_table(PAIRS, vars(pairs))
        if settings.labeller == "human":
            write_scenes(context, recent, pairs)
    models.save_reward(context, model, scratch=True)


def reward(context: StageContext) -> Steps:
    """Fit the ensemble on the labels of all the rounds so far."""
    device, proposed = prepare(context.settings), context.parent("propose")
    earlier = list(context.experiment.plan.lineage(context.stage, "reward"))
    pairs, labels = zip(
        *(_drawn(context, stage) for stage in earlier[::-1]), _draw(context), strict=True
    )
    # The model that the policy has been learning from, which REED has not touched since.
    model = models.load_reward(context, earlier[0] if earlier else proposed, device, to_train=True)
    learning = rating_loss if context.settings.rates else preference_loss
    if context.settings.rates and len(np.unique(np.concatenate(labels))) == 1:
        context.logger.warnings.append(
            "all the ratings so far are equal, so the reward model stays as it was; "
            "more rating.levels, or rating.bottom and rating.top nearer to their rewards, would "
            "tell these segments apart"
        )
    elif len(labels[-1]):
        learning.assess(model, pairs[-1], labels[-1], context.logger)
        model = models.load_reward(context, proposed, device, to_train=True)
        shuffles = context.streams.torch("reward batches", context.stage.round)
        torch.manual_seed(context.streams.short("own network", context.stage.round))
        data = model, Pairs.join(pairs), np.concatenate(labels), context.settings.reward, shuffles
        if context.settings.reward.unlabelled:
            recent = context.read_replay(*context.settings.recent, of=proposed)
            yield from preference_loss.fit(*data, context.logger, recent)
        else:
            yield from learning.fit(*data, context.logger)
    else:
        context.logger.warnings.append(
            f"no usable label in round {context.stage.round}, so the reward model stays as it was"
        )
    _judge(context, earlier, labels[-1])
    context.summary["labels"] = sum(map(len, labels))
    context.logger.log("labels/total", context.summary["labels"])
    models.save_reward(context, model, scratch=False)
    context.summary["digest"] = digest(model.model_state())


def _judge(context: StageContext, earlier: list[Stage], labels: np.ndarray) -> None:
    """The first round's pairs meet an untrained model, so they say nothing."""
    if earlier and (accuracy := context.logger.latest.get("reward/new_pair_accuracy")) is not None:
        context.summary["new_pairs"] = accuracy, int((labels != 0.5).sum())
    summaries = [context.summary, *map(context.summary_of, earlier)]
    rounds = (each["new_pairs"] for each in summaries if "new_pairs" in each)
    alarm = alarms.near_chance(rounds, context.settings.rounds.query)
    context.sound({"chance": alarm}, earlier[0] if earlier else None)


def _draw(context: StageContext) -> tuple[Pairs, np.ndarray]:
    """This run's share of the round's usable labels."""
    experiment, label, rounds = context.experiment, context.parent("label"), context.settings.rounds
    labels, rank = sealed.labels(experiment, label, context.settings.aggregation), None
    if rounds.pick != "random" and (votes := sealed.counted_votes(experiment, label, len(labels))):
        sign = -1 if rounds.pick == "highest-agreement" else 1
        rank = sign * agreement.of_each_pair(votes.counts())
    generator = context.streams.numpy("label draw", context.stage.round)
    chosen = teachers.draw_usable(labels, rounds.labels, generator, rank)
    context.write_table(DRAWN, {"pair": chosen, "label": labels[chosen]})
    return _pairs(context, context.stage)[chosen], labels[chosen]


def _drawn(context: StageContext, reward: Stage) -> tuple[Pairs, np.ndarray]:
    drawn = context.read_table(reward, DRAWN)
    return _pairs(context, reward)[drawn["pair"]], drawn["label"]


def _pairs(context: StageContext, reward: Stage) -> Pairs:
    with context.logger.timing("load"):
        return sealed.pairs(context.experiment, context.parent("label", of=reward), context.task)
