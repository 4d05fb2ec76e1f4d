"""The core time that it takes to walk: `fast` from labels, and the peers from the task's reward.

python -m benchmarks.learning [--seeds 0-2]      (`make bench` installs the peers)
"""

from benchmarks import one_core  # isort: skip

import argparse
import statistics
import time
from collections.abc import Iterator

from benchmarks import peers
from benchmarks.sb3 import policy_of
from benchmarks.stepping import new_run
from benchmarks.timing import processor
from orchestrator.spec.reader import read_spec
from pbrl import loop
from pbrl.agents.acting import Policy
from pbrl.compute.streams import Streams
from pbrl.settings import Settings
from pbrl.training.rollout import Rollout

TASK = "walker-walk"
GOAL = 800
EPISODES = 3  # Behind each look at a policy. They are not timed.
LOOK_EVERY = 6000  # Steps.


def ours(settings: Settings, seed: int) -> Iterator[Policy]:
    """The policy from time to time, labelling and reward learning included."""
    run, look = new_run(TASK, settings, seed), settings.explore.steps + LOOK_EVERY
    for _ in loop.train(run):
        if run.logger.step >= min(look, settings.steps):
            yield run.agent.acting_policy()
            if run.logger.step == settings.steps:
                return
            look += LOOK_EVERY


def theirs(peer: str, settings: Settings, seed: int) -> Iterator[Policy]:
    """A peer's policy, with the best settings that we know for it."""
    model = peers.tuned(peer, TASK, settings, seed)
    while True:
        model.learn(settings.agent_steps(LOOK_EVERY), reset_num_timesteps=False)
        yield policy_of(model)


def seconds_to_goal(
    policies: Iterator[Policy], settings: Settings, seed: int, patience: float
) -> float:
    """Infinity if it has not got there within `patience` seconds, or by its end."""
    rollout = Rollout()
    rollout.begin(TASK, settings, Streams(seed, TASK), 0)
    spent, start = 0.0, time.process_time()
    for policy in policies:
        spent += time.process_time() - start
        returns = (rollout.evaluate(policy, episode).true_return for episode in range(EPISODES))
        if spent > patience:
            break
        if statistics.fmean(returns) >= GOAL:
            return spent
        start = time.process_time()
    return float("inf")


def main() -> None:
    """Print each contender's seconds on each seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0-2")
    parser.add_argument("--patience", type=float, default=180, help="seconds for a run")
    asked = parser.parse_args()
    spec = read_spec("fast", seeds=asked.seeds)
    (settings,) = spec.settings.values()
    print(f"Seconds to a return of {GOAL} on {TASK}, on core {one_core.CORE} of {processor()}")
    print(f"seed      ours       SBX       SB3    (inf: not within {asked.patience:.0f})")
    for seed in spec.seeds:
        runs = ours(settings, seed), theirs("sbx", settings, seed), theirs("sb3", settings, seed)
        seconds = (seconds_to_goal(each, settings, seed, asked.patience) for each in runs)
        print(f"{seed:4}" + "".join(f"{each:10.0f}" for each in seconds), flush=True)


if __name__ == "__main__":
    main()
