"""A simulated crowd, for rehearsing a study. Like a teacher, it sees the true reward only."""

from typing import Any

import numpy as np

from pbrl.feedback.ratings import on_scale
from pbrl.feedback.votes import CANNOT_TELL, CHOICES, EQUAL, LEFT, RIGHT, choices, mirrored
from pbrl.settings import CrowdSettings, Settings

_SPREAD = 0.5  # Of the logarithm of each trait, between annotators.


class SimulatedCrowd:
    def __init__(self, settings: CrowdSettings, generator: np.random.Generator) -> None:
        size = settings.annotators
        typical = np.array([[settings.noise], [settings.ties], [settings.abstentions]])
        self._noise, self._ties, self._abstains = typical * generator.lognormal(
            0, _SPREAD, (3, size)
        )
        self._bias = generator.normal(0, settings.bias, size)  # Towards what is shown on the left.
        self.careless = generator.permutation(size) < round(settings.careless * size)

    def vote(
        self, gaps: np.ndarray, each: int, generator: np.random.Generator
    ) -> list[tuple[int, str, str]]:
        """(pair, annotator, choice), `each` to a pair. A gap is in mean true reward per step."""
        rows = []
        for pair, gap in enumerate(gaps):
            who = generator.choice(len(self._bias), each, replace=False)
            swapped = generator.random(each) < 0.5
            seen = generator.normal(
                np.where(swapped, -gap, gap) + self._bias[who], self._noise[who]
            )
            cases: list[tuple[np.ndarray, Any]] = [
                (self.careless[who], generator.integers(len(CHOICES), size=each)),
                (generator.random(each) < self._abstains[who], CANNOT_TELL),
                (np.abs(seen) <= self._ties[who], EQUAL),
                (seen > 0, LEFT),
            ]
            said = np.select([when for when, _ in cases], [what for _, what in cases], RIGHT)
            for number, choice, swap in zip(who, said, swapped, strict=True):
                word = CHOICES[choice]
                rows.append((pair, f"simulated-{number}", mirrored(word) if swap else word))
        return rows

    def rate(
        self, qualities: np.ndarray, settings: Settings, generator: np.random.Generator
    ) -> list[tuple[int, str, str]]:
        """(segment, annotator, choice). A leaning to one side is here one to higher ratings."""
        rows, each, words = [], settings.votes_per_pair, choices(settings)
        for segment, quality in enumerate(qualities):
            who = generator.choice(len(self._bias), each, replace=False)
            # A gap's error is that of two segments.
            error = generator.normal(self._bias[who], self._noise[who] / np.sqrt(2))
            said = on_scale(quality + error / settings.rating.top, settings.rating).astype(int) - 1
            said[generator.random(each) < self._abstains[who]] = len(words) - 1
            said = np.where(self.careless[who], generator.integers(len(words), size=each), said)
            rows += [(segment, f"simulated-{n}", words[k]) for n, k in zip(who, said, strict=True)]
        return rows
