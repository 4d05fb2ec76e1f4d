"""Control experiments: an agent learns a task from a reward that is learned from labels."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate
from typing import Any

from orchestrator.spec.kinds.base import Estimate, ExperimentKind, PlanBuilder
from orchestrator.spec.kinds.control import checks, stages
from orchestrator.spec.plan import Run
from orchestrator.spec.usage import uses
from orchestrator.store.export_schemas import REPLAY_METADATA
from orchestrator.system.plugin_errors import explained
from pbrl.agents import agent_kind
from pbrl.envs import FAMILIES, family_of
from pbrl.envs.base import TaskCost
from pbrl.feedback import feedback_of
from pbrl.labellers import condition_name, labeller_of
from pbrl.queries.schedule import round_sizes
from pbrl.settings import Settings

# On a core of the machine in docs/performance.md.
_PRODUCT_SECONDS = 3e-11  # Of one multiplication and addition within a matrix product.
_UPDATE_SECONDS = 7e-4  # Of a gradient step, besides its products.


class Control(ExperimentKind):
    """Exploration, and then rounds of feedback with training between them."""

    stages = ("explore", "propose", "gather", "render", "label", "reward", "policy", "play")
    has_policies = True
    return_decimals = 1
    report = "orchestrator.results.report.control:REPORT"
    foreign_setting = "is for bandits; start from the preset bandit"

    def has(self, task: str) -> bool:
        return any(family.has(task) for family in FAMILIES.values())

    def condition_name(self, settings: Settings) -> str:
        needs_reward = agent_kind(settings).needs_reward
        return condition_name(settings.labeller) if needs_reward else settings.agent

    def implied(self, task: str, settings: Settings) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if repeat := settings.data and _recorded_repeat(settings.data.replace("{task}", task)):
            found["action_repeat"] = repeat
        only_judges = labeller_of(settings).gives_labels and not agent_kind(settings).needs_reward
        if only_judges and settings.judging.pairs and not settings.judging.labeller:
            found["judging.labeller"] = settings.labeller
        return found

    def fixed(self, settings: Settings) -> dict[str, Any]:
        if not agent_kind(settings).needs_reward:
            return {"labeller": "none", "start.labels": None}
        rounds = settings.rounds
        is_listed = not isinstance(rounds.schedule, str)
        if settings.has_policy or not (is_listed or rounds.schedule == "constant"):
            return {}
        # A step for each fit, and with a lag as many more as let `--extend` add any rounds.
        fits = (len(rounds.schedule) if is_listed else rounds.count) + bool(settings.start.labels)
        return {"eval_every": 0, "rounds.every": 1, "steps": max(1, fits) * (1 + rounds.lag)}

    def problems(self, settings: Settings) -> Iterator[str]:
        return checks.problems(settings)

    def warnings(self, settings: Settings) -> Iterator[str]:
        return checks.warnings(settings)

    def count_stages(self, settings: Settings) -> int:
        return stages.count_stages(settings)

    def add_stages(self, builder: PlanBuilder, runs: Sequence[Run]) -> None:
        if builder.spec.of(runs[0]).rounds.pairs_from == "own":
            for run in runs:
                stages.Cohort(builder, [run]).add_stages()
        else:
            stages.Cohort(builder, runs).add_stages()

    def estimate(self, task: str, settings: Settings) -> Estimate:
        """Counts steps, updates and the rows that a reward model is fitted to, and nothing else."""
        env = _task_cost(task, settings.action_repeat, json.dumps(settings.args))
        pixels, seen, frame = settings.pixels, env.observation_size, 0  # Numbers, and bytes.
        if env.has_pictures or settings.observation == "pixels":
            seen, frame = 0, seen if env.has_pictures else 3 * pixels.size**2
        convolved = frame / 3 / 4 * 9 * pixels.channels**2 * pixels.layers  # Products, for a row.
        inputs, ppo = seen + env.action_size, settings.ppo

        def weights(network: Any) -> int:
            return int(
                network.width * (inputs + (getattr(network, "depth", 2) - 1) * network.width)
            )

        # A step's updates, and in each the passes through one network, forwards or half backwards.
        own: Any
        passes: float
        own, updates, passes = {
            "ppo": (ppo, ppo.epochs / ppo.batch, 6),
            "drq": (settings.drq, 1 / settings.drq.update_every, 15),
            "iql": (settings.iql, 1, 15),
            "bc": (settings.bc, 1, 3),
            "none": (settings.bc, 0, 0),
        }.get(settings.agent, (settings.sac, settings.sac.updates, 14))
        agent, passes = weights(own), passes * own.batch
        passes += 4 * own.batch * convolved / agent
        collected = 0 if settings.data else settings.steps
        transitions = settings.steps if settings.data else settings.agent_steps(collected)
        seconds = collected * env.step_microseconds * 1e-6
        seconds += transitions * updates * (_UPDATE_SECONDS + passes * agent * _PRODUCT_SECONDS)

        labels, reward = round_sizes(settings), settings.reward
        pair = feedback_of(settings).sides * settings.agent_steps(settings.rounds.segment_steps)
        model = reward.members * weights(reward) if settings.has_ensemble else 0
        fitted = sum(accumulate(labels)) * pair * reward.epochs
        seconds += fitted * 3 * (model + reward.members * convolved) * _PRODUCT_SECONDS

        replay = settings.agent_steps(collected) * (inputs + seen + 2 * env.pose_size)
        numbers = replay + sum(labels) * pair * inputs + len(labels) * (agent + model) + 11 * agent
        numbers += (
            frame * (settings.agent_steps(collected) + sum(labels) * pair * pixels.frames) // 4
        )
        filmed = sum(labels) * pair * settings.page.clip_size**2
        clips = filmed / 100 if labeller_of(settings).needs_clips else 0
        return Estimate(seconds, 4 * numbers + clips)

    def parts(self, settings: Settings) -> dict[str, str]:
        learner = settings.reward.learner
        if uses(settings, "reed.epochs"):
            learner += " with REED"
        has_only_given_labels = labeller_of(settings).gives_labels and not round_sizes(settings)
        named = {
            "agent": settings.agent,
            "reward.learner": learner,
            "rounds.query": settings.rounds.query,
            "labeller": "of start.labels" if has_only_given_labels else settings.labeller,
        }
        return {key.rpartition(".")[2]: name for key, name in named.items() if uses(settings, key)}


def _recorded_repeat(data: str) -> int | None:
    """The `action_repeat` of an exported replay. Any fault of the file is named when it is read."""
    import pyarrow.parquet as pq

    if not os.path.isfile(path := os.path.expanduser(data)):  # Arrow would open a URL too.
        return None
    with suppress(OSError, ValueError, KeyError, TypeError):
        repeat = int(pq.read_schema(path).metadata[REPLAY_METADATA["action_repeat"].encode()])
        return repeat if 1 <= repeat <= 100 else None
    return None


@cache  # A user's task is made and timed, so this is not done again for each condition.
def _task_cost(task: str, action_repeat: int, args_as_json: str) -> TaskCost:
    settings = Settings(action_repeat=action_repeat, args=json.loads(args_as_json))
    with explained(f"tasks: {task}"):
        return family_of(task).cost(task, settings)
