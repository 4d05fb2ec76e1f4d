"""The columns of each Parquet table. The comments give the shape and type of a whole column."""

from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.store import layout

# This column alone depends on the task, and tasks of one domain can share a table. So it is stored
# once for each task, as `true_reward/TASK`.
TRUE_REWARD = "true_reward"


@dataclass(frozen=True)
class Schema:
    """The names of one table's columns."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()


SCHEMAS = {
    layout.REPLAY: Schema(  # A row for each agent step.
        (
            "row",  # (n,) int64, counted from the start of the run
            "episode",  # (n,) int64, the row on which the episode began
            "episode_seed",  # (n,) int64
            "observation",  # (n, observation size) float32
            "action",  # (n, action size) float32
            "next_observation",  # (n, observation size) float32
            TRUE_REWARD,  # (n,) float64
            "terminal",  # (n,) bool, the task ended
            "truncated",  # (n,) bool, a time limit ended the episode
            "pose",  # (n, joint positions) float64
        )
    ),
    layout.PAIRS: Schema(  # A row for each pair. A segment to be rated has one side.
        (
            "row",  # (pairs, sides) int64, where each segment begins in the replay
            "observation",  # (pairs, sides, length, observation size) float32
            "action",  # (pairs, sides, length, action size) float32
            TRUE_REWARD,  # (pairs, sides, length) float64
        )
    ),
    # A row for each agent step of each segment, after any that lead up to it.
    layout.SCENES: Schema(
        (
            "begins",  # (n,) bool, the environment is reset here
            "shown",  # (n,) bool, it is in the clip
            "episode_seed",  # (n,) int64
            "pose",  # (n, joint positions) float64
            "observation",  # (n, observation size) float32
            "action",  # (n, action size) float32
        )
    ),
    layout.VOTES: Schema(  # A row for each vote.
        (
            "pair",  # (votes,) int64
            "annotator",  # (votes,) text
            "choice",  # (votes,) text
            "counted",  # (votes,) bool, it went into the pair's label
        ),
        # The rest of `schemas.Vote`, which a simulated crowd does not have.
        optional=("time", "source", "swapped", "seconds", "check", "revision", "reply"),
    ),
    layout.LABELS: Schema(("label",)),  # (pairs,) float64, NaN where there is none
    layout.DRAWN: Schema(  # A row for each label that a run took.
        (
            "pair",  # (labels,) int64
            "label",  # (labels,) float64
        )
    ),
    # (pairs, 2) int64, the place of each side's policy among the play stage's parents
    layout.MATCHES: Schema(("policy",)),
    layout.INPUTS: Schema(("name",)),  # (observation size + action size,) text
    # A row for each input, the most important first: see `pbrl.data.effects`.
    layout.EFFECTS: Schema(
        (
            "name",  # (inputs,) text
            "share",  # (inputs,) float32
            "value",  # (inputs, points) float32
            "effect",  # (inputs, points) float32
            "spread",  # (inputs, points) float32
        )
    ),
    layout.EPISODES: Schema(  # A row for each episode, the best first.
        (
            "episode",  # (episodes,) text
            "first_row",  # (episodes,) int64, in the user's file
            "rows",  # (episodes,) int64
            "learned_return",  # (episodes,) float64
            "learned_reward",  # (episodes,) float64, the mean of a row
            "true_return",  # (episodes,) float64, NaN if the set has no reward
        )
    ),
    layout.METRICS: Schema(  # A row for each logged value.
        (
            "key",  # (points,) text
            "step",  # (points,) int64
            "value",  # (points,) float64
            "time",  # (points,) float64
        )
    ),
    # Each is (trials,) float64.
    layout.TRIALS: Schema(("value", "suboptimality", "error_rate", "greedy_suboptimality")),
    layout.GIVEN_LABELS: Schema(  # A row for each labelled pair.
        (
            "observation",  # (pairs, sides, length, observation size) float32
            "action",  # (pairs, sides, length, action size) float32
            "label",  # (pairs,) float64
        ),
        # (pairs, 2) float64, the ends of a rating scale that the run takes over
        optional=("scale",),
    ),
    layout.GIVEN_REPLAY: Schema(  # A row for each agent step, as in REPLAY.
        ("observation", "action", "next_observation", TRUE_REWARD, "terminal", "truncated")
    ),
}


def check(file: str, columns: Iterable[str]) -> None:
    """Raise ValueError unless these are the columns that the table `file` is stored with."""
    schema = SCHEMAS[file]
    names = {column.partition("/")[0] for column in columns}
    missing = sorted(set(schema.required) - names)
    unknown = sorted(names - {*schema.required, *schema.optional})
    if missing or unknown:
        raise ValueError(f"{file} differs from its schema: missing {missing}, unknown {unknown}")
