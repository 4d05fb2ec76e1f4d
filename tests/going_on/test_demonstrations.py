"""Demonstrations reach the replay in the task's order and units, with their ends, or not at all."""

import warnings

import gymnasium
import h5py
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from minari.data_collector import EpisodeBuffer

from orchestrator.datasets import episodes
from orchestrator.datasets.recorded import Simulator
from orchestrator.errors import BadInput
from tests.support import tiny_spec

PENDULUM = "gym:Pendulum-v1"
STEPS = 3
COUNT = np.float32([[1], [2], [3], [4]])  # A number for each observation of an episode.


class Hands(gymnasium.Env):
    """Its keys are not in alphabetical order, which is what a plain dict would be given."""

    observation_space = Dict(place=Box(0, 9, (1,)), gear=Discrete(2))
    action_space = Dict(right=Box(-4, 4, (1,)), left=Box(-8, 8, (1,)))

    def reset(self, *, seed=None, options=None):
        return {"place": [0], "gear": 0}, {}

    def step(self, action):
        return self.reset()[0], 0, False, False, {}


class Feet(Hands):
    action_space = Tuple([Box(-4, 4, (1,)), Box(-4, 4, (1,))])


def read(path, task):
    (settings,) = tiny_spec(f"tasks={task}", "action_repeat=1").settings.values()
    return episodes.start_replay(path, Simulator.of(task, settings), settings)


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Writes a Minari set of two equal episodes, by default of the pendulum at full torque."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def write(observations=None, actions=None, reward=1.0, **source):
        episode = EpisodeBuffer(
            observations=np.zeros((4, 3), np.float32) if observations is None else observations,
            actions=np.full((STEPS, 1), 2, np.float32) if actions is None else actions,
            rewards=[reward] * STEPS,
            terminations=[False] * STEPS,
            truncations=[False, False, True],
        )
        if "env" not in source:
            source = {"observation_space": Box(-8, 8, (3,)), "action_space": Box(-2, 2)} | source
        with warnings.catch_warnings(action="ignore"):  # Of the author that it has not been told.
            minari.create_dataset_from_buffers("demos-v0", [episode] * 2, **source)
        return tmp_path / "demos-v0"

    return write


def record_hands(record, **changes):
    given = {
        "observations": {"gear": np.array([0, 1, 1, 0]), "place": COUNT},
        "actions": {"left": -COUNT[:STEPS], "right": COUNT[:STEPS]},
        "observation_space": Dict(sorted(Hands.observation_space.items())),
        "action_space": Dict(sorted(Hands.action_space.items())),
    }
    return record(**given | changes)


@pytest.mark.parametrize("layout", ["hdf5", "arrow"])
def test_dicts_are_flattened_in_the_task_s_order(record, layout):
    found = read(record_hands(record, data_format=layout), f"{__name__}:Hands")
    assert found["observation"].tolist() == [[1, 1, 0], [2, 0, 1], [3, 0, 1]] * 2
    assert found["next_observation"][2].tolist() == [4, 1, 0]
    assert (found["action"] * [4, 8]).tolist() == [[1, -1], [2, -2], [3, -3]] * 2


def test_the_parts_of_a_tuple_action_stay_with_their_step(record):
    actions = (COUNT[:STEPS], -COUNT[:STEPS])
    path = record_hands(record, actions=actions, action_space=Feet.action_space)
    found = read(path, f"{__name__}:Feet")
    assert (found["action"] * 4).tolist() == [[1, -1], [2, -2], [3, -3]] * 2


@pytest.mark.parametrize(
    ("sizes", "said"),
    [({"place": 1, "speed": 2}, "has observation.speed"), ({"place": 1}, "lacks observation.gear")],
)
def test_a_dict_with_other_keys_is_refused(record, sizes, said):
    path = record_hands(
        record,
        observations={key: COUNT.repeat(size, 1) for key, size in sizes.items()},
        observation_space=Dict({key: Box(0, 9, (size,)) for key, size in sizes.items()}),
    )
    with pytest.raises(BadInput, match=said):
        read(path, f"{__name__}:Hands")


def test_actions_with_other_bounds_are_refused(record):
    path = record(actions=np.ones((STEPS, 1), np.float32), action_space=Box(-1, 1))
    with pytest.raises(BadInput, match="from -1 to 1, and the task from -2 to 2"):
        read(path, PENDULUM)


def test_a_set_from_logs_may_state_no_bounds_and_no_reward(record):
    found = read(record(action_space=Box(-np.inf, np.inf), reward=np.nan), PENDULUM)
    assert found["action"].tolist() == [[1]] * 6


def test_observations_that_a_wrapper_has_changed_are_refused(record):
    env = gymnasium.wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1"))
    with pytest.raises(BadInput, match="through NormalizeObservation"):
        read(record(env=env), PENDULUM)


@pytest.mark.parametrize(
    ("column", "left"), [("observations", 3), ("actions", 2), ("terminations", 2)]
)
def test_an_episode_that_is_cut_short_is_named(record, column, left):
    path = record()
    with h5py.File(path / "data" / "main_data.hdf5", "r+") as file:
        file[f"episode_1/{column}"] = file.pop(f"episode_1/{column}")[:-1]
    with pytest.raises(BadInput, match=f"episode 1 has {left} {column}"):
        read(path, PENDULUM)


def read_ends(folder, ends):
    """Of three rows, the second is a true end and the third a time limit."""
    states = [[0.0] * 3] * 3
    columns = {"observation": states, "action": 0, "nextObservation": states, "next.reward": 7}
    pd.DataFrame(columns | ends).to_parquet(folder / "demos.parquet")
    return read(folder / "demos.parquet", PENDULUM)


@pytest.mark.parametrize(
    "ends",
    [
        {"next.terminated": [0, 1, 0], "next.truncated": [0, 0, 1], "next.done": [0, 1, 1]},
        {"next.done": [0, 1, 1], "next.truncated": [0, 0, 1]},
        {"Dones": [0, 1, 0], "timeouts": [0, 0, 1]},
    ],
)
def test_ends_are_read_as_other_tools_name_them(tmp_path, ends):
    found = read_ends(tmp_path, ends)
    assert found["terminal"].tolist() == [False, True, False]
    assert found["truncated"].tolist() == [False, False, True]
    assert found["true_reward"].tolist() == [7] * 3


@pytest.mark.parametrize("name", ["next.done", "is_terminal", "not_done", "masks", "episode end"])
def test_a_column_that_may_mark_ends_is_never_passed_over(tmp_path, name):
    with pytest.raises(BadInput, match=f'cannot tell from "{name}"'):
        read_ends(tmp_path, {name: [0, 1, 1]})


def test_two_columns_of_true_ends_are_refused(tmp_path):
    with pytest.raises(BadInput, match="the same column"):
        read_ends(tmp_path, {"terminated": [0, 0, 0], "next.terminated": [0, 1, 0]})
