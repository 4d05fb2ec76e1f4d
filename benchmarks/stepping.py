"""A run in memory, for benchmarks that take `pbrl.loop` a piece at a time."""

from collections import deque
from collections.abc import Callable
from functools import partial

from pbrl import loop
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.settings import Settings
from pbrl.training.rollout import Rollout
from pbrl.training.run import Run


def new_run(task: str, settings: Settings, seed: int) -> Run:
    """As `pbrl_api.train` makes it."""
    return Run(task, settings, partial(Streams, seed), MetricsLogger(0), Rollout())


def explored(task: str, settings: Settings) -> Run:
    """A run as its first round opens, with a reward learner that is yet to be fitted."""
    run = new_run(task, settings, seed=0)
    deque(loop.explore(run), maxlen=0)
    deque(loop.choose_pairs(run, 1, count=1), maxlen=0)
    run.reward_model = run.learner
    return run


def chunk_trainer(run: Run, chunks: int = 1) -> Callable[[], None]:
    """Each call collects so many chunks, gives them their rewards, and updates the agent."""
    training = loop.improve_policy(run, until=run.settings.steps)

    def train() -> None:
        until = run.logger.step + chunks * run.settings.chunk_steps
        while run.logger.step < until:
            next(training)

    return train
