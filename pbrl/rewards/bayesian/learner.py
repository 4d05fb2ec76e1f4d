"""The Bayesian reward learner."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pbrl.data.effects import Effects
from pbrl.data.pairs import Pairs, random_starts
from pbrl.feedback import feedback_of
from pbrl.feedback.likelihoods import Likelihood
from pbrl.rewards.base import Labels, LearnerSetup, ReadRows
from pbrl.rewards.bayesian.distances import best_distances, possible_distances
from pbrl.rewards.bayesian.features import NO_PAIRS, PER_INPUT, ZERO, Features
from pbrl.rewards.bayesian.posterior import (
    Posterior,
    expected_relevance,
    fit_posterior,
    open_posterior,
)

_TYPICAL_SEGMENTS = 256  # Of the replay, and as many of the labelled ones at most.
_BELIEF_DRAWS = 128  # From the posterior, for queries.
_REWARD_DRAWS = 8  # The first of those, for the reward's uncertainty.
_MOST_SPREADS = 3.5  # The reward stops growing this far above the replay's mean score.
_CURVE_POINTS = 25
_FEW_TELLING_LABELS = 10  # With fewer, among mostly ties, it is still searching for the reward.
_NOISIER_NATS = 3  # Labels are taken to be noisy only if that makes them 20 times as likely.
_DISTANCE_COST = 0.3  # Of the nats that it takes to name a distance among all the possible ones.


@dataclass(frozen=True)
class _Model:
    """The *score* of a row is its features times the weights."""

    features: Features
    weights: Tensor  # (features,): the posterior's mean, or while it searches a draw near that
    deviations: Tensor  # (features, draws): draws from the posterior, less the weights
    score_centre: Tensor  # Over the replay.
    score_scale: Tensor


class BayesianLearner:
    """Each round's fit starts from nothing, so that an early mistake leaves no trace."""

    training_only = ("replay_segments",)

    def __init__(self, setup: LearnerSetup) -> None:
        self.setup = setup
        self._settings = setup.settings.bayesian
        self._likelihood = feedback_of(setup.settings).likelihood
        self._length = setup.settings.agent_steps(setup.settings.rounds.segment_steps)
        self.effects: Effects | None = None
        self._latest: dict[str, float] = {}
        size = setup.observation_size + setup.action_size
        self.load_state_dict(  # Until it is fitted, its reward is the same everywhere.
            {
                "pairs": NO_PAIRS,
                "centre": torch.zeros(size),
                "scale": torch.ones(size),
                "weights": torch.zeros(PER_INPUT * size),
                "deviations": torch.zeros(PER_INPUT * size, _BELIEF_DRAWS),
                "score_centre": torch.zeros(()),
                "score_scale": torch.ones(()),
                "replay_segments": torch.zeros(0, self._length, size),
            }
        )

    def before_round(self, replay: ReadRows) -> None:
        """Keep some random segments, on which the next fit standardises."""
        rows = replay()
        choices = np.random.default_rng(torch.initial_seed())
        starts = random_starts(rows, _TYPICAL_SEGMENTS, self._length, choices, sides=1)
        segments = Pairs.cut(rows, starts, self._length)
        joined = np.concatenate([segments.observation, segments.action], -1)
        self.replay_segments = torch.tensor(joined[:, 0], dtype=torch.float32)

    def fit(self, labels: Labels) -> Iterator[None]:
        """On the CPU, and in float64 where it matters."""
        labelled = torch.cat([labels.observation, labels.action], -1).cpu()
        answers = labels.label.double().cpu().numpy()
        typical = self._typical_segments(labelled)
        features = Features.standardised_on(typical)
        posterior = self._fit_weights(
            features, labelled, answers, typical, self._likelihood.starts()
        )
        yield
        if self._settings.distances:
            features, posterior = self._with_distances(features, posterior, labelled, typical)

        weights, deviations = posterior.mean, posterior.sample_deviations(_BELIEF_DRAWS)
        if self._is_searching(answers) and len(self.replay_segments):  # Else no agent would try it.
            guess = deviations[:, 0] / 2  # Thompson sampling.
            weights, deviations = weights + guess, deviations - guess[:, None]
        scores = features(typical) @ weights.float()
        self._model = _Model(
            features,
            weights=weights.float(),
            deviations=deviations.float(),
            score_centre=scores.mean(),
            score_scale=scores.std(correction=0).clamp(min=1e-6),
        )
        self.effects = _effects_of(self._model, typical.flatten(0, 1))
        self.load_state_dict(self.state_dict())  # Onto the device.
        self._latest = {
            "reward/loss": -posterior.log_likelihood / len(answers),
            "reward/parameters": float(posterior.decided.sum()),
        }

    def predict(self, observation: Tensor, action: Tensor) -> Tensor:
        """The reward under the model's weights, with the spread of some draws around it."""
        model = self._model
        features = model.features(torch.cat([observation, action], -1))
        scores = features @ model.weights
        draws = self._bent(scores + (features @ model.deviations[:, :_REWARD_DRAWS]).T)
        return self._bent(scores) + (draws - draws.mean(0))

    def predict_for_queries(self, observation: Tensor, action: Tensor) -> Tensor:
        """For queries: draws of the score, whose sums over segments predict the labels."""
        model = self._model
        weights = (model.weights[:, None] + model.deviations) / self._length
        return (model.features(torch.cat([observation, action], -1)) @ weights).T

    def latest_metrics(self) -> dict[str, float]:
        """Of the latest fit."""
        latest, self._latest = self._latest, {}
        return latest

    def state_dict(self) -> dict[str, Tensor]:
        """The model's tensors, and the segments for the next fit."""
        tensors = vars(self._model.features) | vars(self._model)
        del tensors["features"]
        return tensors | {"replay_segments": self.replay_segments}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Take those back."""

        def here(*names: str) -> list[Tensor]:
            return [state[name].to(self.setup.device).contiguous() for name in names]

        features = Features(*here("pairs", "centre", "scale"))
        self._model = _Model(
            features, *here("weights", "deviations", "score_centre", "score_scale")
        )
        self.replay_segments = state["replay_segments"].cpu()

    def _typical_segments(self, labelled: Tensor) -> Tensor:
        """Those of the replay, and labelled ones, which may show what is rare there."""
        segments = labelled.flatten(0, 1)
        spaced = segments[:: -(-len(segments) // _TYPICAL_SEGMENTS)]
        # With no rounds, `start.labels` may have segments of another length than the replay's.
        steps, length = self.replay_segments.flatten(0, 1), segments.shape[1]
        replayed = steps[: len(steps) // length * length].view(-1, *segments.shape[1:])
        return torch.cat([replayed, spaced]) if len(replayed) else spaced

    def _is_searching(self, labels: np.ndarray) -> bool:
        return self._likelihood.telling(labels) < min(_FEW_TELLING_LABELS, len(labels) / 2)

    def _fit_weights(
        self,
        features: Features,
        labelled: Tensor,
        labels: np.ndarray,
        typical: Tensor,
        starts: Sequence[Likelihood],
    ) -> Posterior:
        """The best of the fits from these levels of noise, of which the lowest comes first."""
        design = torch.tensor(self._likelihood.contrast(features.segment_means(labelled).numpy()))
        if self._is_searching(labels):
            return open_posterior(design, labels, starts[0])
        relevance = expected_relevance(features.segment_means(typical))
        fits = [fit_posterior(design, labels, each, relevance) for each in starts]
        return max(fits, key=lambda fit: fit.log_evidence - _NOISIER_NATS * (fit is not fits[0]))

    def _with_distances(
        self, features: Features, plain: Posterior, labelled: Tensor, typical: Tensor
    ) -> tuple[Features, Posterior]:
        """The fit with the best distances as further inputs, if the labels bear them out."""
        observations = labelled[..., : self.setup.observation_size]
        if not len(possible := possible_distances(observations, plain)):
            return features, plain
        pairs = best_distances(observations, plain, possible, self._settings.distances)
        if not len(pairs):
            return features, plain
        richer = Features.standardised_on(typical, pairs)
        fit = self._fit_weights(richer, labelled, plain.labels, typical, [plain.likelihood])
        used = fit.decided.view(PER_INPUT, -1).sum(0)[-len(pairs) :].clamp(max=1).sum()
        cost = _DISTANCE_COST * math.log(len(possible)) * float(used)
        return (richer, fit) if fit.log_evidence - cost > plain.log_evidence else (features, plain)

    def _bent(self, scores: Tensor) -> Tensor:
        """Control rewards are mostly products of terms, and the exponential of a sum is one."""
        model, bend = self._model, self._settings.bend
        spreads = ((scores - model.score_centre) / model.score_scale).clamp(max=_MOST_SPREADS)
        return 0.5 + 0.25 * (torch.expm1(bend * spreads) / bend if bend else spreads)


def _effects_of(model: _Model, rows: Tensor) -> Effects:
    features = model.features
    inputs = features.inputs(rows)
    low, high = torch.tensor(np.percentile(inputs.numpy(), [1, 99], axis=0), dtype=torch.float32)
    values = low + (high - low) * torch.linspace(0, 1, _CURVE_POINTS)[:, None]

    met = features.of_inputs(inputs)  # (rows, PER_INPUT, inputs)
    along = (features.of_inputs(values) - met.mean(0)) / model.score_scale
    weights = model.weights.view(PER_INPUT, -1)
    deviations = model.deviations.view(PER_INPUT, -1, _BELIEF_DRAWS)
    variance = (met * weights).sum(1).var(0, correction=0)

    places = torch.arange(rows.shape[1])
    columns = {
        "first": torch.cat([places, features.pairs[:, 0, 0]]),
        "second": torch.cat([torch.full_like(places, ZERO), features.pairs[:, 1, 0]]),
        "axes": torch.cat([torch.zeros_like(places), (features.pairs[:, 0] != ZERO).sum(1)]),
        "share": variance / variance.sum().clamp(min=1e-30),
        "value": values.T,
        "effect": (along * weights).sum(1).T,
        "spread": torch.einsum("pfi,fid->ipd", along, deviations).std(-1),
    }
    order = variance.argsort(descending=True, stable=True)
    return Effects(**{name: column[order].numpy() for name, column in columns.items()})
