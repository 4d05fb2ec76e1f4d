"""Environments and parts as users write them, sound and unsound."""

import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Text
from torch import nn


class Counter(gymnasium.Env):
    """It observes its step and the last action, draws the step as a grey, and ends at random."""

    metadata = {"render_fps": 10, "render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = Dict(step=Box(0, 99, ()), last=Box(-9, 9, (2, 1)), side=Discrete(2))
    action_space = Box(np.float32([[0], [-8]]), np.float32([[4], [-2]]))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.length, self.falls = 0, np.random.randint(2, 9), np.random.rand() < 0.5
        return {"step": 0, "last": np.zeros((2, 1)), "side": int(self.falls)}, {}

    def step(self, action):
        assert self.action_space.contains(action) and self.steps < self.length
        self.steps += 1
        over, seen = self.steps == self.length, {"step": self.steps, "last": action}
        ends = over and self.falls, over and not self.falls
        return seen | {"side": int(self.falls)}, self.reward(action), *ends, {}

    def reward(self, action):
        return action[0, 0]

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.full((16, 16, 3), 25 * self.steps, np.uint8)


def _variant(**members):
    return type("Variant", (Counter,), members)


Rewardless = _variant(reward=lambda *_: math.nan)
Blind = _variant(render=lambda _: None)
Dim = _variant(render=lambda _: np.full((16, 16, 3), 0.5))
Slow, Quick = _variant(dt=900.0), _variant(dt=1e-5)
Longer = _variant(
    observation_space=Dict(Counter.observation_space.spaces | {"step": Box(0, 9, (3,))})
)
Buttons = _variant(action_space=Discrete(3))
Whole = _variant(action_space=Box(0, 3, (2,), np.int64))
Pixels = _variant(observation_space=Box(0, 255, (4, 84, 84, 3), np.uint8))
Wordy = _variant(observation_space=Dict(said=Text(9)))
Vast = _variant(observation_space=Box(0, 1, (10_001,)))
Old = _variant(step=lambda *_: (0, 0, False, {}))
Open = _variant(action_space=Box(np.float32([[-np.inf], [3]]), np.inf, (2, 1)))
gymnasium.register("lab/Counter-v3", Counter, max_episode_steps=4)


class Unseeded(Counter):
    def reset(self, **options):
        found = super().reset(**options)
        self.length = np.random.default_rng().integers(2, 9)
        return found


class Goal(Counter):
    def __init__(self):
        self.goal = np.random.rand()
        print("the goal is", self.goal)

    def reward(self, action):
        return self.goal * action[0, 0]


def noisy_and_broken():
    print("loading the simulator")
    return 1 / 0


class Dropping(nn.Module):
    def __init__(self, observations, actions):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(observations, 8), nn.BatchNorm1d(8), nn.Dropout())
        self.head, self.unused = nn.Linear(8, 1), nn.Linear(1, 1)

    def forward(self, observation, action):
        return self.head(self.layers(observation))[:, 0]


class Wide(Dropping):
    def forward(self, observation, action):
        return self.layers(observation)


class Branching(Dropping):
    def forward(self, observation, action):
        return super().forward(observation, action) * (2 if action.abs().max() <= 1 else 1)


class Fours:
    def __call__(self, segments, true_reward, generator):
        segments.observation[:] = 0  # Which must not reach what is stored.
        return 4 + generator.integers(2, size=len(true_reward))


def one_number(*_):
    return 0.5


def by_first_action(segments, predicted, generator):
    assert predicted.shape[1:] == segments.action.shape[:3]
    return segments.action[:, 0, 0, 0]
