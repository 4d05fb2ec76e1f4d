"""Where things lie in a store. `folder` is always the key of an experiment's folder."""

import re

from orchestrator.store.envelope import checksum

EXPERIMENTS = "experiments"

ATTEMPT_PREFIX = "attempt-"  # Begins the id of an attempt, which is the name of its folder.
SCRATCH = "scratch/"  # In an attempt's folder: files that only the stage's children need.

# In the folder of a coordinator session.
LEASE = "lease.json"
STOP_REQUEST = "stop.json"
POSTED_STATUS = "status.json"
FAILURES = "failures"

_PRIVATE = re.compile(rf"{EXPERIMENTS}/[^/]+/(backup/|set-aside/\d+/)*(votes|people/\w+)/.+")


def experiment_folder(name: str) -> str:
    """Return the folder that holds all of an experiment."""
    return f"{EXPERIMENTS}/{name}"


def name_lease(name: str, number: int) -> str:
    """Return the key of a lease on a name. It lies beside the folder, which need not exist."""
    return f"{EXPERIMENTS}/.{name}.{number}.lease"


def backup(key: str) -> str:
    """Return where the backup of one of an experiment's files or folders is."""
    parts = key.split("/")
    return "/".join([*parts[:2], "backup", *parts[2:]])


def original(backup_key: str) -> str:
    """Return the key of the file that has this backup."""
    parts = backup_key.split("/")
    return "/".join([*parts[:2], *parts[3:]])


def is_private(key: str) -> bool:
    """Return whether the file, or what it is a copy of, holds a link's secret or people's names."""
    return bool(_PRIVATE.fullmatch(key))


def experiment_record(folder: str) -> str:
    """Return the key of the spec and the plan."""
    return f"{folder}/experiment.json"


def run_id(task: str, condition: str, seed: int, replicate: int) -> str:
    """Return the name of a run, which begins the ids of the run's own stages."""
    return f"{task}/{condition}/seed-{seed}{replicate_part(replicate)}"


def replicate_part(replicate: int) -> str:
    """Return the replicate's part of an id. The first has none, so adding more renames nothing."""
    return f"/replicate-{replicate}" if replicate else ""


def commits(folder: str) -> str:
    """Return the folder that has `STAGE.json` for each finished stage."""
    return f"{folder}/commits"


def data(folder: str) -> str:
    """Return the folder that has each attempt's files under `STAGE/ATTEMPT/`."""
    return f"{folder}/data"


def copies(folder: str) -> str:
    """Return the folder with the copies of the files that the spec names."""
    return f"{folder}/start"


def given(folder: str, content: str) -> str:
    """Return the key of one of those."""
    return f"{copies(folder)}/{content}"


def recomputed(folder: str) -> str:
    """Return the folder with `commits` and `data` for scratch files that have been made again."""
    return f"{folder}/recomputed"


def answered(folder: str) -> str:
    """Return the same for what people have seen and said, in stages that are to be done again."""
    return f"{folder}/answered"


def set_aside(folder: str) -> str:
    """Return the folder that has, for each repair, a folder of the files that it has removed."""
    return f"{folder}/set-aside"


def repairs(folder: str) -> str:
    """Return the folder that has a record of each repair."""
    return f"{folder}/repairs"


def unfinished(folder: str) -> str:
    """Return the key of the mark that stands in a new folder until all has been copied."""
    return f"{folder}/forking"


def code(folder: str) -> str:
    """Return the folder that has the copies of the user's code."""
    return f"{folder}/code"


def code_copy(folder: str, version: str) -> str:
    """Return the folder that has the files of one version of the user's code."""
    return f"{code(folder)}/{version}"


def code_record(folder: str, version: str) -> str:
    """Return the key of the list of those files."""
    return f"{code_copy(folder, version)}.json"


def sessions(folder: str) -> str:
    """Return the folder that has a numbered folder for each coordinator session."""
    return f"{folder}/terms"


def session(folder: str, number: int) -> str:
    """Return the folder of one coordinator session."""
    return f"{sessions(folder)}/{number:06d}"


def votes(folder: str, label_stage: str = "") -> str:
    """Return the folder of one round's batches of votes, or that of all rounds'."""
    return f"{folder}/votes/{label_stage}".removesuffix("/")


def vote_batch(folder: str, label_stage: str, content: bytes) -> str:
    """Return the key of a batch of votes. It is named for its content, so no two collide."""
    return f"{votes(folder, label_stage)}/{checksum(content)[:32]}.json"


def people(folder: str) -> str:
    """Return the folder of all that is known of annotators, apart from their votes."""
    return f"{folder}/people"


def links(folder: str) -> str:
    """Return the folder of the links to the labelling pages."""
    return f"{people(folder)}/links"


def link(folder: str, token: str) -> str:
    """Return the key of a link. The token is hashed, since it is secret and comes from outside."""
    return f"{links(folder)}/{checksum(token.encode())}.json"


def exclusions(folder: str) -> str:
    """Return the folder that says whose votes do not count."""
    return f"{people(folder)}/excluded"


def exclusion(folder: str, annotator: str) -> str:
    """Return the key of an exclusion. The name is hashed, since it can be any text."""
    return f"{exclusions(folder)}/{checksum(annotator.encode())}.json"


def completions(folder: str) -> str:
    """Return the folder that says who has been given a completion code."""
    return f"{people(folder)}/completed"


def completion(folder: str, annotator: str, study: str = "") -> str:
    """Return the key of a participant's completion of a study. Older keys name no study."""
    of_study = study and f"-{checksum(study.encode())[:16]}"
    return f"{completions(folder)}/{checksum(annotator.encode())}{of_study}.json"


def losses(folder: str) -> str:
    """Return the folder that says what repairs could not recover of people's records."""
    return f"{people(folder)}/lost"


def loss(folder: str, lost_key: str) -> str:
    """Return the key of the note on one such record."""
    return f"{losses(folder)}/{checksum(lost_key.removeprefix(folder).encode())}.json"


def report_page(folder: str) -> str:
    """Return the key of the latest report."""
    return f"{folder}/report.html"


def report_checksum(folder: str) -> str:
    """Return the key of the latest report's checksum."""
    return f"{folder}/report.json"


# The names of the files that stages write. docs/architecture.md says which stage writes which.

REPLAY = "replay.parquet"  # The transitions that a learning stage collected.
PAIRS = "pairs.parquet"  # The segments that a round asks about.
SCENES = "scenes.parquet"  # What it takes to draw those.
VOTES = "votes.parquet"  # Every vote on them when the round closed, and whether it counted.
LABELS = "labels.parquet"  # One for each pair, NaN where there is none.
DRAWN = "drawn.parquet"  # Which of a round's labels one run took.
INPUTS = "inputs.parquet"  # What the numbers of an observation and of an action are called.
EFFECTS = "effects.parquet"  # How a fitted reward depends on each of those.
MATCHES = "matches.parquet"  # Whose policies each pair of a round of judging shows.
EPISODES = "episodes.parquet"  # Those of `data`, ranked by the run's last reward model.
METRICS = "metrics.parquet"
TRIALS = "trials.parquet"  # The outcome of each of a bandit's trials.

# What runs start from is stored apart from any stage, and goes by the name of its setting.
GIVEN_DATA = "data"
GIVEN_DATA_NOTE = "data.note"  # What belongs to a setting's copy has its name and a dot in front.
GIVEN_LABELS = "start.labels"
GIVEN_REPLAY = "start.replay"
GIVEN_EXAMPLE = "page.example"

POLICY = "policy.safetensors"
REWARD = "reward.safetensors"
TRAINING = "training.safetensors"  # Critics, optimisers and the like, which only training needs.


def given_video(number: int) -> str:
    """One of the videos of `data`."""
    return f"{GIVEN_DATA}.video-{number}"


def clip_name(pair: int, side: str) -> str:
    """The video of one side of a pair."""
    return f"{pair:04d}-{side}.mp4"
