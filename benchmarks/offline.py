"""IQL on the replays of two runs, beside its controls and d3rlpy's: the table of docs/offline.md.

pip install --no-deps d3rlpy gym gym-notices structlog dataclasses-json colorama  # It pins much.
python -m benchmarks.offline [--out offline-results] [--jobs 2]

Each finished run is kept in the folder, so the command goes on where it was stopped.
"""

import argparse
import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import pbrl_api
from benchmarks.stepping import new_run
from orchestrator.datasets import episodes
from orchestrator.spec.reader import read_spec
from pbrl import loop
from pbrl.agents.acting import Policy
from pbrl.settings import Settings

SEEDS, EPISODES = range(3), 20
MIXED = {"preset": "fast-100-labels", "labeller": "none", "seeds": [0]}
# By task: the run whose replay is the data, and the labels.
SETS: dict[str, tuple[dict[str, Any], int]] = {
    "walker-walk": ({"preset": "fast", "name": "walker", "seeds": [0]}, 100),
    "metaworld-door-open": (MIXED | {"name": "door", "steps": 36_000}, 500),
}
COLUMNS: dict[str, dict[str, Any]] = {
    "IQL from labels": {},
    "On the task's reward": {"labeller": "none"},
    "Behaviour cloning": {"agent": "bc"},
    "Inverted labels": {"labeller": "mistake", "teacher.mistake_rate": 1},
    "d3rlpy on the task's reward": {"labeller": "none"},
}


class Job(NamedTuple):
    """One run of the table."""

    task: str
    column: str
    seed: int
    data: Path

    @property
    def changes(self) -> dict[str, Any]:
        """What its spec sets, on top of the preset."""
        own = COLUMNS[self.column]
        asks = "agent" not in own and own.get("labeller") != "none"
        common = {"tasks": [self.task], "data": str(self.data), "eval_episodes": EPISODES}
        pairs = {"rounds.pairs": SETS[self.task][1] // 10} if asks else {}
        return common | {"eval_every": 0} | pairs | own

    def settings(self, *more: str) -> Settings:
        """Those of its one condition."""
        changes = [f"{key}={json.dumps(value)}" for key, value in self.changes.items()]
        return read_spec("offline", changes=[*changes, *more]).all_settings()[0]

    def file(self, folder: Path) -> Path:
        """Where its result is kept."""
        return folder / f"{self.task}-{[*COLUMNS].index(self.column)}-{self.seed}.json"


def replay(task: str, folder: Path) -> Path:
    """Make the task's data set, unless the folder has it."""
    spec, out = SETS[task][0] | {"tasks": [task]}, folder / task
    if not out.exists():
        experiment = pbrl_api.run(spec, store=folder / "store", executor="inline")
        experiment.export(out, replay=True)
    return next(out.rglob("replay.parquet")).resolve()


def theirs(data: Path, settings: Settings, seed: int) -> tuple[Any, Any]:
    """d3rlpy's IQL with our networks, rates and scaling, and its replay buffer."""
    import d3rlpy

    d3rlpy.seed(seed)
    rows, iql = episodes.read_rows(data).dataset.rows, settings.iql
    columns = rows.observation, rows.action, rows.true_reward, rows.terminal, rows.truncated
    buffer = d3rlpy.dataset.MDPDataset(*(each.astype(np.float32) for each in columns))
    network = d3rlpy.models.VectorEncoderFactory([iql.width] * iql.depth)
    deviation = rows.observation.std(0)
    agent = d3rlpy.algos.IQLConfig(
        **{f"{part}_encoder_factory": network for part in ("actor", "critic", "value")},
        actor_learning_rate=iql.lr,
        critic_learning_rate=iql.lr,
        batch_size=iql.batch,
        gamma=iql.discount,
        tau=iql.target_rate,
        expectile=iql.expectile,
        weight_temp=iql.temperature,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(
            rows.observation.mean(0), np.where(deviation > 1e-6, deviation, 1)
        ),
        reward_scaler=d3rlpy.preprocessing.StandardRewardScaler(
            rows.true_reward.mean(), rows.true_reward.std()
        ),
    ).create()
    agent.build_with_dataset(buffer)
    return agent, buffer


class _TheirPolicy(Policy):
    def __init__(self, agent: Any) -> None:
        self._agent = agent

    def sample_noise(self, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
        return np.zeros(shape)

    def act(self, observation: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        return np.asarray(self._agent.predict(observation))


def train(job: Job, file: Path) -> str:
    """Keep the run's final return, any success rate, and the processor's time."""
    torch.set_num_threads(1)
    began = time.process_time()
    if job.column.startswith("d3rlpy"):
        settings = job.settings()
        agent, buffer = theirs(job.data, settings, job.seed)
        for _ in range(settings.steps):
            agent.update(buffer.sample_transition_batch(settings.iql.batch))
        run = new_run(job.task, settings, job.seed)
        with closing(run.rollout) as rollout:  # On the episodes that ours are evaluated on.
            rollout.begin(job.task, settings, run.streams, 0)
            played = [rollout.evaluate(_TheirPolicy(agent), n) for n in range(EPISODES)]
        returns, successes = np.array(played, float).mean(0)
    else:
        metrics = pbrl_api.train({"preset": "offline", **job.changes}, job.seed).metrics
        final = metrics.groupby("metric").value.last()
        returns, successes = final["return/final"], final.get("success/final", np.nan)
    result = {"return": returns, "success": successes, "seconds": time.process_time() - began}
    file.write_text(json.dumps(result))
    return f"{job.task}, {job.column}, seed {job.seed}: {result}"


def update_ratio(job: Job, *changes: str) -> str:
    """The time of an update with its sampling, theirs and ours, taken in turns."""
    settings = job.settings(*changes)
    agent, buffer = theirs(job.data, settings, 0)
    run = new_run(job.task, settings, 0)
    run.dataset = episodes.read_rows(job.data).dataset
    list(loop.begin(run))
    rows = run.new_replay(len(run.dataset.rows), torch.Generator())
    rows.add(run.dataset.rows, torch.tensor(run.dataset.rows.true_reward))
    clock = [time.process_time()]
    for _ in range(6):
        for _ in range(100):
            agent.update(buffer.sample_transition_batch(settings.iql.batch))
        clock.append(time.process_time())
        list(run.agent.update(rows, 100))
        clock.append(time.process_time())
    their_time, our_time = np.median(np.diff(clock).reshape(-1, 2), 0) * 10
    return (
        f"Width {settings.iql.width}, batch {settings.iql.batch}: an update takes {our_time:.1f} "
        f"ms, and d3rlpy's {their_time:.1f} ms, which is {their_time / our_time:.1f} times as long"
    )


def cell(files: list[Path]) -> str:
    """The mean return, its standard error, each seed's, and any mean success rate."""
    results = pd.DataFrame(json.loads(each.read_text()) for each in files)
    returns, success = results["return"], results.success.mean()
    each = ", ".join(f"{value:.0f}" for value in returns)
    text = f"{returns.mean():.0f} ± {returns.sem():.0f} ({each})"
    return text if np.isnan(success) else f"{text}; {success:.0%}"


def main() -> None:
    """Do the runs that are missing, and print the table and the times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("offline-results"))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    asked = parser.parse_args()
    asked.out.mkdir(parents=True, exist_ok=True)
    data = {task: replay(task, asked.out) for task in SETS}
    jobs = [Job(t, column, n, data[t]) for n, column, t in product(SEEDS, COLUMNS, SETS)]
    missing = {job.file(asked.out): job for job in jobs if not job.file(asked.out).exists()}
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(asked.jobs, get_context("spawn")) as pool:
        for line in pool.map(train, missing.values(), missing):
            print(line, flush=True)
    print(f"| | {' | '.join(SETS)} |\n" + "|---" * (1 + len(SETS)) + "|")
    for column in COLUMNS:
        runs = ([job.file(asked.out) for job in jobs if job[:2] == (t, column)] for t in SETS)
        print(f"| {column} | {' | '.join(map(cell, runs))} |")
    ours = (job.file(asked.out) for job in jobs if not job.column.startswith("d3rlpy"))
    longest = max(json.loads(each.read_text())["seconds"] for each in ours)
    print(f"Our longest run took {longest:.0f} s of a core.")
    torch.set_num_threads(1)
    timed = Job("walker-walk", "On the task's reward", 0, data["walker-walk"])
    print(update_ratio(timed), update_ratio(timed, "iql={width: 256, batch: 256}"), sep="\n")


if __name__ == "__main__":
    main()
