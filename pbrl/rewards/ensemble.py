"""PEBBLE's reward learner: an ensemble of networks, each fitted with Adam in its own order."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor, nn

from pbrl.compute.device import flushing_denormals
from pbrl.compute.networks import Linear
from pbrl.compute.optimizer import Optimizer, require_scalar
from pbrl.data.pairs import segment_rows, segment_starts
from pbrl.data.pictures import flat
from pbrl.feedback import feedback_of
from pbrl.plugins import Part, Unusable
from pbrl.plugins.part import stepwise
from pbrl.rewards import losses
from pbrl.rewards.base import Labels, LearnerSetup, ReadRows, segment_inputs
from pbrl.rewards.losses import LossBatch
from pbrl.rewards.networks import Members, RewardCnn, RewardMlp, SteadyStandardiser
from pbrl.rewards.reed import Reed


class _LossState(nn.Module):
    """Holds `batch.state`, so that it is in the ensemble's `state_dict()`."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[str, Tensor] = {}

    def get_extra_state(self) -> dict[str, Tensor]:
        return self.tensors

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self.tensors = state


class Ensemble(nn.Module):
    """Under the `reward` and `reed` settings. Each round's fit goes on from the last one's.

    To change it, subclass it and override `make_network`, `loss` or `fit`, or add `observe` or a
    `history`. Modules, parameters and buffers that a subclass adds, on `setup.device`, are stored
    with the rest. To be trained, they need an `Optimizer`.
    """

    training_only = ("optimizer", "reed", "loss_state")

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__()
        self.setup = setup
        self.settings = settings = setup.settings.reward
        self.log = setup.log
        scales = settings.standardise and not setup.pictures
        self.standardise = SteadyStandardiser(setup.observation_size) if scales else None
        self.networks: nn.Module
        self.reed: Reed | None = None
        if (first := self.make_network()) is None:
            self.networks = RewardCnn(setup) if setup.pictures else RewardMlp(setup)
            self.reed = Reed(setup) if setup.settings.reed.objective != "none" else None
            # In turn, so that no member depends on how many follow it.
            for member in range(settings.members):
                for layer in (each for each in self.modules() if isinstance(each, Linear)):
                    layer.initialise_uniform(member)
        else:
            others: list[Any] = [self.make_network() for _ in range(settings.members - 1)]
            key = "reward.network" if settings.network else "reward.learner"
            self.networks = Members([first, *others], Part(key, setup.settings))
        self.to(setup.device)
        self.optimizer = Optimizer(self.networks.named_parameters(), settings.lr)
        self.loss_state = _LossState()
        self.named_loss: losses.Loss | None = None  # `reward.loss`, once it has been called.
        self._latest: dict[str, float] = {}

    def make_network(self) -> nn.Module | None:
        """One member, from what `predict` is given to (rows,); or None for ours, all in one."""
        if not self.settings.network:
            return None
        part = Part("reward.network", self.setup.settings)
        made = part.make(self.setup.observation_size, self.setup.action_size)
        if made is None:
            raise part.fault("must give a torch.nn.Module")
        return cast(nn.Module, made)

    def predict(self, *inputs: Tensor) -> Tensor:
        """From an observation and an action, (rows, size), and any mask, to (members, rows)."""
        members = self.settings.members
        return self.member_rewards(*(each.expand(members, *each.shape) for each in inputs))

    def member_rewards(self, observation: Tensor, *others: Tensor) -> Tensor:
        """The same where each member has its own rows, (members, rows, size)."""
        if len(others) > 1 and not isinstance(self.networks, Members):
            raise Unusable(
                "our network sees one step at a time. With a history, override make_network() to "
                "give a module that takes (observation, action, mask)"
            )
        if self.standardise:
            observation = self.standardise(observation)
        elif not isinstance(self.networks, RewardCnn):  # That takes bytes, a block at a time.
            observation = observation.float()
        rewards: Tensor = self.networks(observation, *others)
        return rewards

    def segment_rewards(self, *inputs: Tensor) -> Tensor:
        """From (members, pairs, sides, length, ...) to (members, pairs, sides, length)."""
        rewards = self.member_rewards(*(each.flatten(1, 3) for each in inputs))
        return rewards.view(inputs[0].shape[:4])

    def loss(self, batch: LossBatch) -> Tensor:
        """The sum of the members' losses: `reward.loss`, or else that of the kind of feedback."""
        if not self.settings.loss:
            return losses.LOSSES[self.setup.feedback](batch)
        if not self.named_loss:
            self.named_loss = losses.checked(Part("reward.loss", self.setup.settings))
        return self.named_loss(batch)

    @stepwise
    def before_round(self, replay: ReadRows) -> Iterator[None]:
        """Before a round: scale the observations, and with REED learn to predict the next one."""
        if self.standardise:
            self.standardise.adapt(torch.tensor(replay().observation))
        if self.reed and isinstance(self.networks, RewardMlp):
            steps = self.reed.pretrain(self.networks, self.standardise or nn.Identity(), replay())
            self._latest["reed/loss"] = yield from steps

    @stepwise
    def fit(self, labels: Labels) -> Iterator[None]:
        """Train for `reward.epochs`, or until the accuracy is above `reward.stop_accuracy`."""
        settings, count = self.settings, len(labels.label)
        self.named_loss = None  # A loss that is a class keeps nothing from one fit to the next.
        if self.standardise:
            seen = labels.observation if labels.mask is None else labels.observation[..., -1, :]
            self.standardise.adapt(seen)
        is_comparison = feedback_of(self.setup.settings).is_comparison
        decided = int((labels.label != 0.5).sum()) * settings.members if is_comparison else 0
        unlabelled = cache(lambda: self._unlabelled_pairs(labels))
        for epoch in range(1, settings.epochs + 1):
            orders = torch.stack([torch.randperm(count) for _ in range(settings.members)])
            summed_loss, ordered = torch.zeros(2, device=self.setup.device)
            for index in orders.to(self.setup.device).split(settings.batch, 1):
                with flushing_denormals():
                    rewards = self.segment_rewards(*(each[index] for each in labels.inputs))
                    state = self.loss_state.tensors
                    batch = LossBatch(rewards, labels.label[index], index, labels, state, settings)
                    batch = losses.augmented(batch)
                    loss = require_scalar(self.loss(batch), "the loss")
                    summed_loss += loss.detach() * index.shape[1]
                    if decided:
                        ordered += (batch.gap * (batch.label - 0.5) > 0).sum() / (
                            settings.crops or 1
                        )
                    if settings.unlabelled:
                        rewards = unlabelled()(index.shape[1] * settings.unlabelled)
                        loss = loss + losses.pseudo_label_loss(batch, rewards)
                    self.optimizer.minimise(loss)
                yield
            self._latest["reward/epochs"] = epoch
            self._latest["reward/loss"] = float(summed_loss) / (count * settings.members)
            if decided:
                self._latest["reward/train_accuracy"] = accuracy = float(ordered) / decided
                if accuracy > settings.stop_accuracy:
                    break

    def latest_metrics(self) -> dict[str, float]:
        """Of the last epoch."""
        latest, self._latest = self._latest, {}
        return latest

    def _unlabelled_pairs(self, labels: Labels) -> Callable[[int], Tensor]:
        """A function that draws so many recent pairs for each member, and gives their rewards."""
        rows, length = labels.recent(), labels.action.shape[2]
        starts, steps = segment_starts(rows, length), rows.with_rests()
        history = None if labels.mask is None else labels.mask.shape[-1]

        def rewards(pairs: int) -> Tensor:
            chosen = torch.randint(len(starts), (self.settings.members, pairs, 2))
            inside = segment_rows(rows, starts[chosen.numpy()], length)
            observation = labels.observation.new_tensor(flat(steps.observation[inside]))
            action = labels.action.new_tensor(steps.action[inside])
            return self.segment_rewards(*segment_inputs(observation, action, history))

        return rewards
