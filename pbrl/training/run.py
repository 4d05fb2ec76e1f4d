"""The state of one run: all that the steps of `pbrl/loop.py` read and change."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.data.dataset import Dataset
from pbrl.data.pairs import LabelledPairs, Pairs
from pbrl.data.pictures import Pictures
from pbrl.data.transitions import Transitions
from pbrl.envs import family_of
from pbrl.envs.actions import ActionSpace
from pbrl.labellers.scale import Scale
from pbrl.plugins import metrics
from pbrl.plugins.part import seed_globals
from pbrl.queries.schedule import recent_window
from pbrl.settings import Settings
from pbrl.training.rollout import Rollout, oldest_first

if TYPE_CHECKING:  # A process that only labels never loads torch.
    import torch

    from pbrl.agents.base import AgentSetup
    from pbrl.agents.part import AgentPart
    from pbrl.agents.replay import Replay
    from pbrl.rewards.base import LearnerSetup
    from pbrl.rewards.model import RewardModel

_Result = TypeVar("_Result")

Working = Generator[None, None, _Result]  # It yields whenever it has made progress.
Accuracy = Sequence[float]  # An `alarms.Predicted`, or as much of one as was stored.


class Shape(NamedTuple):
    """The numbers in a task's observation, and in its action."""

    observation_size: int
    action_size: int
    discrete: bool
    pictures: Pictures | None = None

    @staticmethod
    def of(rows: Transitions, actions: ActionSpace, pictures: Pictures | None) -> "Shape":
        """That of a task which has given these."""
        size = pictures.size if pictures else rows.observation.shape[1]
        return Shape(size, actions.size, actions.discrete, pictures)

    def agent_setup(self, device: "torch.device", settings: Settings) -> "AgentSetup":
        """What an agent for it is made from."""
        from pbrl.agents.base import AgentSetup

        return AgentSetup(*self[:3], device, settings, self.pictures)

    def learner_setup(self, device: "torch.device", settings: Settings) -> "LearnerSetup":
        """The same of a reward learner."""
        from pbrl.rewards.base import LearnerSetup

        return LearnerSetup(*self[:2], settings.feedback, device, settings, self.pictures)


@dataclass
class Experience:
    """The rows of the exploration, or of one interval after it, or of `data`."""

    end: int  # The run's step after the last.
    read: Callable[[], Transitions]
    # A digest of the reward model that it was last relabelled under, and what that predicted.
    predicted: "tuple[str, torch.Tensor] | None" = None


class Run:
    """One task under one condition with one seed, as far as it has come.

    As it stands here, it is all in memory. Each piece of its state is a cached property, so that a
    subclass can load it from a store if and when a step asks for it.
    """

    def __init__(
        self,
        task: str,
        settings: Settings,
        streams_in: Callable[[str], Streams],
        logger: MetricsLogger,
        rollout: Rollout,
    ) -> None:
        self.task = task
        self.settings = settings
        # Conditions share their streams, so that they differ only by what was set.
        self.streams_in = streams_in
        self.streams = streams_in(task)
        # For its start. Tasks that differ only in their reward explore alike.
        self.first_streams = streams_in(family_of(task).domain(task))
        self.logger = logger
        self.rollout = rollout

    @property
    def step(self) -> int:
        """How many steps of the environment it has taken or, offline, how many updates."""
        return self.logger.step

    @property
    def has_fitted(self) -> bool:
        """Whether any round's labels have taken effect."""
        return bool(self.accuracies)

    @cached_property
    def shape(self) -> Shape:
        """The sizes of the task's observations and actions, which the exploration finds."""
        raise AttributeError("the run has not explored yet")

    @cached_property
    def agent(self) -> "AgentPart":
        """The agent, which the exploration makes."""
        raise AttributeError("the run has not explored yet")

    @cached_property
    def learner(self) -> "RewardModel | None":
        """The reward learner, once a round has opened."""
        return None

    @cached_property
    def reward_model(self) -> "RewardModel | None":
        """A copy of the learner from just after the latest fit. It gives the agent's rewards."""
        return None

    @cached_property
    def experience(self) -> list[Experience]:
        """The transitions of the exploration and of each interval since, the oldest first."""
        return []

    @cached_property
    def rounds(self) -> list[LabelledPairs]:
        """The labels that it has taken from each round."""
        return []

    @cached_property
    def accuracies(self) -> list[Accuracy | None]:
        """For each fit, how well the model before it predicted the new labels, if known."""
        return []

    @cached_property
    def alarms(self) -> dict[str, str]:
        """The signs of a wrong reward that stand, by name."""
        return {}

    @cached_property
    def dataset(self) -> Dataset | None:
        """What `data` names."""
        return None

    @cached_property
    def imported(self) -> Experience | None:
        """The transitions of `start.replay`."""
        return None

    @cached_property
    def imported_labels(self) -> Mapping[str, np.ndarray] | None:
        """The columns of `start.labels`."""
        return None

    @cached_property
    def scale(self) -> Scale | None:
        """The scale of true rewards that a synthetic labeller used for its latest labels."""
        return None

    @cached_property
    def device(self) -> "torch.device":
        """Where the networks lie. The first use sets this process up for the run."""
        from pbrl.compute.device import prepare

        return prepare(self.settings)

    def agent_setup(self) -> "AgentSetup":
        """What its agent is made from."""
        return self.shape.agent_setup(self.device, self.settings)

    def learner_setup(self) -> "LearnerSetup":
        """What its reward learner is made from."""
        return self.shape.learner_setup(self.device, self.settings)

    def new_replay(self, capacity: int, generator: "torch.Generator", spare: int = 0) -> "Replay":
        """An empty one for its agent."""
        from pbrl.agents.replay import PictureReplay, Replay

        others = self.shape.action_size, capacity, self.device, generator, spare
        if pictures := self.shape.pictures:
            return PictureReplay(pictures.frames * len(pictures.parts), *others)
        return Replay(self.shape.observation_size, *others)

    def copy_agent(self) -> Any:
        """For another part to read. Nothing that is done to the copy touches the run."""
        return self.agent.copy().agent if self.settings.has_policy else None

    def labels(self) -> list[LabelledPairs]:
        """Any imported labels, with ratings put on this run's scale, and then each round's."""
        if not (imported := self.imported_labels):
            return self.rounds
        label = imported["label"]
        if self.scale and "scale" in imported:
            label = self.scale.convert(label, imported["scale"], self.settings.rating.levels)
        unknown = np.full(imported["action"].shape[:-1], np.nan)  # Their true rewards.
        pairs = Pairs(
            np.zeros(unknown.shape[:2], int), imported["observation"], imported["action"], unknown
        )
        return [LabelledPairs(pairs, label, np.zeros(len(pairs), int)), *self.rounds]

    def held_experience(self) -> list[Experience]:
        """The experience that has not wholly dropped out of the replay."""
        oldest = self.experience[-1].end - self.settings.sac.replay_steps
        return [part for part in self.experience if part.end > oldest]

    def read_recent(self) -> Transitions:
        """The episodes that pairs are cut from."""
        window = recent_window(self.settings)
        if not self.dataset:
            return self.read_replay(*window)
        return self.dataset.rows.random_episodes(*window, self.streams.numpy("episodes", self.step))

    def read_replay(self, episodes: int | None = None, least_rows: int = 1) -> Transitions:
        """The replay's last episodes, or all of it, in the order that they began."""
        if self.dataset:  # None of its episodes is later than another.
            return self.experience[0].read()
        parts: list[Transitions] = []
        found = 0
        for part in reversed(self.held_experience()):
            parts.append(oldest_first(part.read(), self.settings.rollout.envs))
            found += len(np.unique(parts[-1].episode))
            if episodes is not None and found >= episodes and sum(map(len, parts)) >= least_rows:
                break
        rows = Transitions.join(parts[::-1])
        held = self.settings.agent_steps(self.settings.sac.replay_steps)
        if family_of(self.task).draws_from_poses:
            rows = rows[-held:]
        else:  # A clip will need its episode from the start.
            rows = rows.last_episodes(1, held)
        return rows if episodes is None else rows.last_episodes(episodes, least_rows)

    def set_alarm(self, name: str, text: str | None) -> None:
        """Raise an alarm, with a warning if it is new, or without a text take it back."""
        if text is None:
            self.alarms.pop(name, None)
            return
        if name not in self.alarms:
            self.logger.warnings.append(text)
        self.alarms[name] = text

    def log(self, values: Mapping[str, float]) -> None:
        """Log metrics at the current step."""
        for key, value in values.items():
            self.logger.log(key, value)

    @contextmanager
    def doing(self, work: str, streams: Streams | None = None) -> Iterator[None]:
        """Around each step: seed the global generators for it, and log what its parts have logged.

        So a step does the same whether it follows the last in this process or in another.
        """
        seed_globals((streams or self.streams).short(f"globals of {work}", self.step))
        metrics.start_collecting()
        try:
            yield
            self.log(metrics.take_means())
        finally:
            metrics.stop_collecting()
