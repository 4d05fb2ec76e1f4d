"""The rules that hold between a control condition's settings."""

from collections.abc import Iterator
from operator import attrgetter

from orchestrator.spec.kinds.control.stages import longest_policy_stage
from orchestrator.spec.usage import uses
from pbrl.agents import AGENTS, agent_kind
from pbrl.feedback import feedback_of
from pbrl.labellers import LABELLERS, labeller_of
from pbrl.parts import displaced_switches, plugin_paths, query_lacks_model
from pbrl.queries import query_of
from pbrl.queries.schedule import fitting_steps, openings, round_sizes
from pbrl.rewards import learner_kind
from pbrl.settings import Settings
from pbrl.settings.labelling import MOST_PAIRS

MOST_VOTES = 100_000  # In a round, as is the next.
MOST_FRAME_BYTES = 2 * 10**9

_COMPARING_MEMBERS = ("disagreement", "k-centre-disagreement", "information")  # Queries.


def problems(settings: Settings) -> Iterator[str]:
    """Each names the key at fault first."""
    labeller = labeller_of(settings)
    if settings.rollout.workers > settings.rollout.envs:
        yield (
            f"rollout.workers: each steps at least one copy of the environment, and there are "
            f"{settings.rollout.envs:,}; raise rollout.envs to {settings.rollout.workers:,}"
        )
    if settings.observation == "pixels":
        yield from of_pictures(settings, settings.pixels.size)
    of_run = _of_offline(settings) if settings.data else _of_online(settings)
    if not labeller.gives_labels:
        yield from of_run
        return
    if not settings.data and settings.rounds.segment_steps > settings.time_limit():
        yield (
            f"rounds.segment_steps: a segment of {settings.rounds.segment_steps:,} steps is longer "
            f"than an episode (episode_steps is {settings.time_limit():,})"
        )
    yield from of_run
    yield from _of_rounds(settings)
    yield from _of_reward(settings)
    if not labeller.can_give(settings.feedback):
        able = [k for k, v in LABELLERS.items() if v.gives_labels and v.can_give(settings.feedback)]
        yield (
            f"labeller: {settings.labeller} gives no {settings.feedback}s; those come from "
            f"{', '.join(able[:-1])} or {able[-1]}"
        )
    yield from query_of(settings).problems(settings)
    yield from feedback_of(settings).problems(settings)
    yield from labeller.problems(settings)
    yield from _of_labels(settings)


def of_pictures(settings: Settings, side: int) -> Iterator[str]:
    """The problems that there are if observations hold pictures with sides so short."""
    if not agent_kind(settings).takes_pictures or settings.has_sac:
        yield f"agent: {settings.agent} has no convolutions; set agent to drq"
    if settings.pixels.layers > (most := (side + 1) // 4):
        yield f"pixels.layers: pictures of {side} pixels have room for {most} convolutions"
    if not labeller_of(settings).gives_labels:
        return
    if learner_kind(settings).most_inputs:
        yield f"reward.learner: {settings.reward.learner} takes no pictures; set it to ensemble"
    if uses(settings, "reed.epochs"):
        yield "reed.objective: our REED takes no pictures; set it to none"
    if uses(settings, "rounds.query") and settings.rounds.query.startswith("k-centre"):
        yield "rounds.query: k-centre compares states, and not pictures; set it to disagreement"


def warnings(settings: Settings) -> Iterator[str]:
    """Of settings that can run, but are hardly what was meant."""
    if settings.data and settings.agent in ("sac", "drq"):
        yield (
            f"agent: {settings.agent} overrates the actions that stored episodes lack, since it "
            "can never try them; iql is made for data"
        )
    copies, episode = settings.rollout.envs, settings.time_limit()
    longest = longest_policy_stage(settings) // copies
    if longest < episode and not settings.data:
        when = "after exploration" if settings.explore.steps >= copies * episode else "at all"
        each = f" for each of the {copies:,} rollout.envs" if copies > 1 else ""
        yield (
            f"episode_steps: a stage's end ends the episode, and no stage of training has more "
            f"than {longest:,} of its {episode:,} steps{each}. Unless the task ends "
            f"episodes sooner, no training return will be logged {when}; lower episode_steps, or "
            "raise checkpoint_steps, rounds.every or steps"
        )
    elif (each_copy := _between_rounds(settings)) and each_copy < episode:
        fitting = max(1, each_copy * copies // episode)
        yield (
            f"rollout.envs: a round ends the episode of every copy, and between two rounds each "
            f"plays only {each_copy:,} of its {episode:,} steps. Unless the task ends episodes "
            "sooner, the agent will not see the rest of one, and no training return will be "
            f"logged, until the last round; lower rollout.envs to {fitting:,}, or have fewer "
            f"rounds that are {settings.whole_episodes():,} steps apart"
        )


def _between_rounds(settings: Settings) -> int | None:
    """The steps that each of several copies plays without a break, if there is a second round."""
    if settings.rollout.envs == 1 or len(round_sizes(settings)) < 2:
        return None
    return min(settings.rounds.every, settings.checkpoint_steps) // settings.rollout.envs


def _not_whole_agent_steps(settings: Settings, *keys: str) -> Iterator[str]:
    for key in keys:
        steps = attrgetter(key)(settings)
        if steps and steps % settings.action_repeat:
            yield f"{key}: {steps} is no multiple of action_repeat ({settings.action_repeat})"


def _of_offline(settings: Settings) -> Iterator[str]:
    yield from _not_whole_agent_steps(settings, "episode_steps")
    if not agent_kind(settings).is_offline:
        yield (
            f"agent: {settings.agent} learns only from what its own policy has done; with data, "
            f"use {', '.join(name for name, kind in AGENTS.items() if kind.is_offline)} or your own"
        )
    learns_reward = labeller_of(settings).gives_labels and learner_kind(settings).path
    if not (settings.has_policy or learns_reward):
        yield "agent: with none, only a reward is learned; that takes labels and a reward.learner"


def _of_online(settings: Settings) -> Iterator[str]:
    if not agent_kind(settings).is_online:
        yield f"agent: {settings.agent} is for stored episodes; set data, or use the preset offline"
    yield from _not_whole_agent_steps(settings, "steps", "episode_steps", "checkpoint_steps")
    yield from _not_whole_agent_steps(settings, "explore.random_steps", "explore.entropy_steps")
    explored = settings.explore.steps
    if settings.steps <= explored:
        yield (
            f"steps: {settings.steps:,} leaves nothing after exploration, which takes {explored:,} "
            "(explore.random_steps + explore.entropy_steps)"
        )
    if settings.sac.replay_steps < explored:
        yield f"sac.replay_steps: must hold at least the {explored:,} steps of exploration"
    if uses(settings, "ppo.rollout_steps"):
        if settings.start.replay:
            yield "start.replay: PPO learns only from what its own policy has done; use agent: sac"
        most = min(settings.steps - settings.explore.random_steps, settings.sac.replay_steps)
        if settings.ppo.rollout_steps > most:
            yield (
                f"ppo.rollout_steps: PPO would never have {settings.ppo.rollout_steps:,} steps to "
                f"learn from; lower it to {most:,}, or raise steps and sac.replay_steps"
            )


def _of_rounds(settings: Settings) -> Iterator[str]:
    if not settings.data:
        yield from _not_whole_agent_steps(settings, "rounds.every")
    yield from _not_whole_agent_steps(settings, "rounds.segment_steps")
    rounds, explored = settings.rounds, settings.explored
    yield from _of_schedule(settings)
    if (last := max(fitting_steps(settings), default=0)) >= settings.steps and rounds.lag:
        yield (
            f"rounds.lag: the last labels would take effect at step {last:,}, but training ends at "
            f"step {settings.steps:,}; raise steps, or lower rounds.lag or rounds.count"
        )
    copies = settings.rollout.envs
    if explored < max(2, copies) * rounds.segment_steps and not settings.data:
        wanted = "two segments" if copies == 1 else f"a segment for each of {copies:,} rollout.envs"
        yield (
            f"rounds.segment_steps: the {explored:,} steps of exploration must hold {wanted}; "
            "shorten the segments or raise explore.random_steps"
        )
    elif (each_copy := _between_rounds(settings)) is not None and each_copy < rounds.segment_steps:
        yield (  # A segment would run on from one copy into the next.
            f"rollout.envs: a round or a checkpoint ends the episode of every copy after "
            f"{each_copy:,} steps, and a segment has {rounds.segment_steps:,}; lower rollout.envs "
            "or rounds.segment_steps, or raise rounds.every and checkpoint_steps"
        )


def _of_schedule(settings: Settings) -> Iterator[str]:
    rounds, sizes = settings.rounds, round_sizes(settings)
    past, free = settings.earlier.rounds if settings.earlier else 0, openings(settings)
    fitting = past + len(free)
    budget = rounds.count * rounds.pairs

    def too_late(number: int) -> str:
        step = free.start + (number - past - 1) * rounds.every
        return (
            f"round {number} would open at step {step:,}, but training ends at "
            f"step {settings.steps:,}"
        )

    if not isinstance(rounds.schedule, str):
        if len(sizes) > fitting:
            yield (
                f"rounds.schedule: {too_late(len(sizes))}; list {fitting} rounds at most, "
                "lower rounds.every, or raise steps"
            )
    elif not rounds.count:
        if not settings.start.labels:
            yield "rounds.count: without a round there is no label; raise it, or set start.labels"
    elif rounds.schedule == "constant":
        if rounds.count > fitting:
            yield (
                f"rounds.count: {too_late(rounds.count)}; lower rounds.count to {fitting}, "
                "lower rounds.every, or raise steps"
            )
    elif sum(sizes) < budget:
        yield (
            f"rounds.schedule: {rounds.schedule} asks only {sum(sizes):,} of the {budget:,} pairs "
            "(rounds.count x rounds.pairs) before training ends; lower rounds.count or "
            "rounds.every, or raise steps"
        )
    elif max(sizes) > MOST_PAIRS:
        yield (
            f"rounds.schedule: {rounds.schedule} would ask {max(sizes):,} pairs in one round, and "
            f"the limit is {MOST_PAIRS:,}; lower rounds.pairs"
        )


def _of_reward(settings: Settings) -> Iterator[str]:
    for key, switch in displaced_switches(settings):
        yield f"{key}: cannot go with {switch.name}; set {switch.key} to {switch.off}"
    paths, learner = plugin_paths(settings), learner_kind(settings)
    for key in ("reward.network", "reward.loss"):
        if key in paths and not settings.has_ensemble:
            yield f"{key}: is of our ensemble, which reward.learner replaces; set one of them only"
    if not learner.path and "agent" not in paths:
        yield (
            f"reward.learner: with none, {settings.agent} would have no reward to learn from; it "
            "is for an agent of your own that learns straight from replay.labels"
        )
    if query_lacks_model(settings) and uses(settings, "rounds.query"):
        yield (
            f"rounds.query: {settings.rounds.query} asks the reward model, and reward.learner is "
            "none; set rounds.query to uniform, k-centre or your own"
        )
    candidates = max(round_sizes(settings), default=0) * settings.rounds.candidates
    if learner.most_candidates and candidates > learner.most_candidates:
        yield (
            f"rounds.candidates: times a round's pairs it is {candidates:,}, and the limit of "
            f"reward.learner: {settings.reward.learner} is {learner.most_candidates:,}"
        )
    bottom, top = settings.rating.bottom, settings.rating.top
    if bottom is not None and top is not None and top <= bottom:
        yield f"rating.top: must be above rating.bottom ({bottom:g})"
    if uses(settings, "reward.members") and settings.reward.members == 1:
        yield from of_one_member(settings, "set reward.members to 2 or more")


def of_one_member(settings: Settings, remedy: str) -> Iterator[str]:
    """The problems of a reward model with one member. `remedy` says how to get more."""
    if settings.reward.bonus:
        yield f"reward.bonus: is the spread of the members, and there is only one; {remedy}"
    query = settings.rounds.query
    if query in _COMPARING_MEMBERS and uses(settings, "rounds.query"):
        yield (
            f"rounds.query: {query} compares the reward model's members, and it has only one; "
            f"{remedy}, or set rounds.query to uniform"
        )


def _of_labels(settings: Settings) -> Iterator[str]:
    rounds, votes = settings.rounds, settings.votes_per_pair
    has_votes = labeller_of(settings).gives_votes
    pairs = max(round_sizes(settings), default=rounds.pairs)
    source = "rounds.pairs" if rounds.schedule == "constant" else "the largest round's pairs"
    if has_votes and votes * pairs > MOST_VOTES:
        yield f"votes_per_pair: times {source}, it is above the limit of {MOST_VOTES:,} a round"
    if has_votes and round_sizes(settings) and settings.aggregation == "dawid-skene" and votes < 3:
        yield "aggregation: dawid-skene compares annotators; set votes_per_pair to 3 or more"
    frames = pairs * feedback_of(settings).sides * settings.teacher.frames
    if (
        uses(settings, "teacher.frames")
        and 3 * frames * settings.page.clip_size**2 > MOST_FRAME_BYTES
    ):
        yield "teacher.frames: a round's frames come to over 2 GB; lower it, or page.clip_size"
    if rounds.labels is not None and rounds.labels > pairs:
        yield f"rounds.labels: {rounds.labels} is more than the {pairs} of {source}"
    if rounds.pick != "random" and not (has_votes and votes > 1 and rounds.labels):
        yield "rounds.pick: needs a crowd, votes_per_pair above 1, and rounds.labels"
