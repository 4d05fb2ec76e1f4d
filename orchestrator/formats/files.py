"""The names of the files that stages write. docs/architecture.md says which stage writes which."""

REPLAY = "replay.parquet"  # The transitions that a learning stage collected.
PAIRS = "pairs.parquet"  # The segments that a round asks about.
SCENES = "scenes.parquet"  # What it takes to draw those.
VOTES = "votes.parquet"  # Every vote on them when the round closed, and whether it counted.
LABELS = "labels.parquet"  # One for each pair, NaN where there is none.
DRAWN = "drawn.parquet"  # Which of a round's labels one run took.
INPUTS = "inputs.parquet"  # What the numbers of an observation and of an action are called.
EFFECTS = "effects.parquet"  # How a fitted reward depends on each of those.
METRICS = "metrics.parquet"
TRIALS = "trials.parquet"  # The outcome of each of a bandit's trials.

# What runs start from is stored apart from any stage, and goes by the name of its setting.
GIVEN_LABELS = "start.labels"
GIVEN_REPLAY = "start.replay"
GIVEN_EXAMPLE = "page.example"

POLICY = "policy.safetensors"
REWARD = "reward.safetensors"
TRAINING = "training.safetensors"  # Critics, optimisers and the like, which only training needs.


def clip_name(pair: int, side: str) -> str:
    """The video of one side of a pair."""
    return f"{pair:04d}-{side}.mp4"
