"""The play stage: the pairs of a round of judging. The usual stages then render and label them."""

from functools import cache, partial

import torch

from orchestrator.experiments.checkpoints import read_agent
from orchestrator.spec.judging import Entrant, entrants_of, shown_before
from orchestrator.store.layout import MATCHES, PAIRS, SCENES
from orchestrator.store.schemas import Summary
from pbrl.agents.acting import Policy
from pbrl.data.pairs import Pairs
from pbrl.data.transitions import Transitions
from pbrl.envs.scenes import Scene
from pbrl.labellers import labeller_of
from pbrl.plugins.part import seed_globals
from pbrl.training.judging import draw_matches, play_match
from pbrl.training.run import Working
from workers.stages.context import StageContext


def play(context: StageContext) -> Working[Summary]:
    """Draw who meets whom, and play both from a start that no other pair has."""
    experiment, stage, settings = context.experiment, context.stage, context.settings
    streams = context.streams_in(f"{context.task}, judging {-stage.round}")
    entrants: dict[Entrant, list[int]] = {}
    for place, entrant in enumerate(entrants_of(experiment.plan, stage)):
        entrants.setdefault(entrant, []).append(place)
    old = shown_before(experiment.plan, stage)
    new = {place for place, name in enumerate(stage.parents) if name not in old}
    matches = draw_matches([*entrants.values()], new, stage.pairs[1], streams.numpy("matches"))

    @cache
    def policy_at(place: int) -> Policy:
        return read_agent(experiment, experiment.plan.stages[stage.parents[place]]).acting_policy()

    def episode(policy: Policy, start: int) -> Transitions:
        seed_globals(streams.short("globals", start))
        return context.rollout.play(policy, start)

    torch.set_num_threads(settings.threads)
    seed_globals(streams.short("globals of the task"))
    context.rollout.begin(context.task, settings, streams, 0)
    length, pairs, scenes = settings.agent_steps(settings.rounds.segment_steps), [], []
    for number, match in enumerate(matches.tolist()):
        sides = [partial(episode, policy_at(place)) for place in match]
        starts = range(number * length, (number + 1) * length)
        generator = streams.numpy("stretch", number)
        with context.logger.timing("evaluate"):
            pair, both = play_match(context.task, sides, starts, length, generator)
        pairs.append(pair)
        scenes += both * labeller_of(settings).needs_clips
        yield

    context.write_table(MATCHES, {"policy": matches})
    context.write_table(PAIRS, vars(Pairs.join(pairs)))
    if scenes:
        context.write_table(SCENES, vars(Scene.join(scenes)))
    return Summary()
