"""What a run costs on one CPU core, and on disk: counted operations times measured rates.

The rates are those of the machine in docs/performance.md. Other cores differ by a factor of two.
"""

from typing import NamedTuple

from orchestrator.submitting import plugin_trials
from pbrl.envs.suite_tasks import TASKS
from pbrl.settings import Settings
from pbrl.settings.bandit import TASK as BANDIT


class _Body(NamedTuple):
    observations: int
    actions: int
    pose: int
    microseconds: int  # For one step.


# The largest task of each of the suite's domains.
BODIES = {
    "acrobot": _Body(6, 1, 2, 110),
    "ball_in_cup": _Body(8, 2, 4, 190),
    "cartpole": _Body(11, 1, 4, 140),
    "cheetah": _Body(17, 6, 9, 70),
    "dog": _Body(232, 38, 87, 1000),
    "finger": _Body(12, 2, 3, 110),
    "fish": _Body(24, 5, 14, 150),
    "hopper": _Body(15, 4, 7, 110),
    "humanoid": _Body(67, 21, 28, 370),
    "humanoid_CMU": _Body(137, 56, 63, 1100),
    "lqr": _Body(12, 2, 6, 40),
    "manipulator": _Body(44, 5, 11, 400),
    "pendulum": _Body(3, 1, 1, 50),
    "point_mass": _Body(4, 2, 2, 110),
    "quadruped": _Body(101, 12, 30, 350),
    "reacher": _Body(6, 2, 2, 110),
    "stacker": _Body(63, 5, 20, 640),
    "swimmer": _Body(61, 14, 17, 230),
    "walker": _Body(24, 6, 9, 210),
}

_MULTIPLY_ADD = 2.2e-11  # Seconds, within a matrix product.
_SAC_OVERHEAD, _REED_OVERHEAD, _CHUNK_OVERHEAD, _STAGE_OVERHEAD = 8e-4, 1.5e-3, 2e-3, 0.1
_PIXEL, _PIXEL_BYTES, _VOTE_BYTES = 8.5e-8, 0.01, 4096  # A vote is a file: one block.
_DISTANCE, _STORED_BYTE = 4e-8, 8e-9  # Seconds to compare two states; to load or save a byte.
_TRIAL, _RATING, _SOLVE, _SOLVED_PAIR = 2e-4, 8e-8, 3e-3, 8e-6


class _Amounts:
    def __init__(self, task: str, settings: Settings, cohort: int) -> None:
        sac, reward, rounds = settings.sac, settings.reward, settings.rounds
        self.body = body = (
            BODIES[TASKS[task][0]] if task in TASKS else _Body(*plugin_trials.measure(task))
        )
        inputs = body.observations + body.actions
        self.sac_weights = sac.width * (inputs + (sac.depth - 1) * sac.width + body.actions)
        self.reward_weights = (
            reward.members * reward.width * (inputs + (reward.depth - 1) * reward.width)
        )
        self.row_bytes = 4 * (inputs + body.observations) + 8 * (body.pose + 2)
        self.rounds, self.segment = (
            len(settings.round_steps),
            settings.decisions(rounds.segment_steps),
        )
        self.pair_bytes = settings.sides * self.segment * (4 * inputs + 8) / cohort
        self.shown = self.rounds * rounds.pairs * (settings.labeller == "human") / cohort
        self.pixels = self.shown * settings.sides * self.segment * settings.page.clip_size**2
        self.learning_stages = 1 + max(self.rounds, settings.steps / settings.checkpoint_steps)


def run_seconds(task: str, settings: Settings, cohort: int = 1) -> dict[str, float]:
    """By phase, as a run's `time_share` metrics name them."""
    if task == BANDIT:
        return {"simulate": sum(_trial_seconds(settings, n) for n in settings.bandit.n)}
    has = _Amounts(task, settings, cohort)
    sac, reed, rounds = settings.sac, settings.reed, settings.rounds
    decisions, physics = settings.decisions(settings.steps), has.body.microseconds * 1e-6
    trained = decisions - settings.decisions(settings.explore.random_steps)
    chunks = trained / settings.decisions(settings.chunk_steps)
    # In passes through one network: nine for the critics' step, and seven for the policy's.
    passes = 9 + 7 / sac.policy_every
    update = _SAC_OVERHEAD + passes * sac.batch * has.sac_weights * _MULTIPLY_ADD
    acting = has.sac_weights * 10 * _MULTIPLY_ADD / settings.action_repeat
    held = [settings.decisions(min(step, sac.replay_steps)) for step in settings.round_steps]
    reloaded = has.learning_stages * settings.decisions(min(settings.steps // 2, sac.replay_steps))
    predict = has.reward_weights * _MULTIPLY_ADD * 1.5 * bool(has.rounds)
    labels = (rounds.labels or rounds.pairs) * has.rounds * (has.rounds + 1) / 2
    reed_steps = (
        sum(held) * reed.replay_share * reed.epochs / reed.batch * (reed.objective != "none")
    )
    # Fitting to preferences stops early, after about a third of its epochs.
    epochs = settings.reward.epochs / (1 if settings.rates else 3)
    recent = settings.decisions(rounds.recent_episodes * settings.episode_steps)
    entropy = settings.decisions(settings.explore.steps) * bool(settings.explore.entropy_steps)
    return {
        "update": (trained + sac.reset_updates) * update,
        "rollout": settings.steps * (physics + acting) + chunks * _CHUNK_OVERHEAD,
        "evaluate": settings.eval_episodes * settings.episode_steps * (physics + acting),
        "neighbours": entropy**2 / 2 * _DISTANCE,
        "relabel": (decisions + reloaded) * predict + chunks * _SAC_OVERHEAD / 2,
        "reward": labels
        * settings.sides
        * has.segment
        * 3
        * predict
        * epochs
        * (1 + settings.reward.unlabelled),
        "reed": reed_steps * (_REED_OVERHEAD + 3 * reed.batch * predict),
        "render": has.pixels * _PIXEL,
        "queries": sum(min(rows, recent) for rows in held) * predict,
        "load": reloaded * has.row_bytes * _STORED_BYTE + has.learning_stages * _STAGE_OVERHEAD,
        "save": (run_bytes(task, settings, cohort) + has.learning_stages * 44 * has.sac_weights)
        * _STORED_BYTE,
    }


def _trial_seconds(settings: Settings, n: int) -> float:
    """Of all the trials at one n. The search for a policy makes comparisons hard to foresee."""
    bandit = settings.bandit
    if settings.rates:
        return _STAGE_OVERHEAD + bandit.trials * (_TRIAL + n * _RATING)
    states, actions = bandit.shape(n)
    solved = min(bandit.trials, 3 * n**0.5) if states * actions == 2 else bandit.trials
    solves = 2 if bandit.stochastic else min(actions**states, 300) + 2
    each = solves * (_SOLVE + states * actions**2 * _SOLVED_PAIR)
    return float(_STAGE_OVERHEAD + bandit.trials * _TRIAL + solved * each)


def run_bytes(task: str, settings: Settings, cohort: int = 1) -> float:
    """The replay, each round's pairs, policy and reward model, and the last whole checkpoint."""
    if task == BANDIT:
        return len(settings.bandit.n) * (3 * _VOTE_BYTES + 32 * settings.bandit.trials)
    has = _Amounts(task, settings, cohort)
    each_round = settings.rounds.pairs * has.pair_bytes + 4 * (has.sac_weights + has.reward_weights)
    replay = settings.decisions(settings.steps) * has.row_bytes
    people = has.pixels * _PIXEL_BYTES + has.shown * settings.votes_per_pair * _VOTE_BYTES
    return replay + people + has.rounds * each_round + 44 * has.sac_weights
