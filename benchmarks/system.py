"""What the system costs around the learning, through the real command. Linux only.

python -m benchmarks.system quickstart | overhead | seeds | growth | paper
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.timing import processor
from orchestrator import costs
from orchestrator.experiment import open_experiment
from orchestrator.metrics import phase_seconds
from orchestrator.spec_reader import read_spec
from orchestrator.status import read_status
from orchestrator.store import LocalStore

_SWAP_SECONDS = 5


def _watch(*arguments: str, cores: Sequence[int] = ()) -> dict[str, Any]:
    """Wall time and peak memory of `python -m ...` with all its descendants.

    With `cores`, it is held to one of them at a time, in turn by the clock: two commands that are
    given them in opposite orders then meet the same drift and the same unequal cores.
    """
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen([sys.executable, "-m", *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error, ProcessLookupError):
            family = [root := psutil.Process(process.pid), *root.children(recursive=True)]
            if cores:
                core = cores[round(time.time() / _SWAP_SECONDS) % len(cores)]
                for thread in (thread for member in family for thread in member.threads()):
                    os.sched_setaffinity(thread.id, [core])
            else:  # Shared pages are counted once.
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SWAP_SECONDS - time.time() % _SWAP_SECONDS)
    if process.returncode:
        sys.exit(f"{' '.join(arguments)} failed")
    seconds = {"seconds": round(time.perf_counter() - start, 1)}
    return seconds if cores else seconds | {"peak_memory_mb": round(peak / 1e6)}


def _run(preset: str, *changes: str, cores: Sequence[int] = ()) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--store", folder, *(f"--set={change}" for change in changes)]
        found = _watch("cli", "run", preset, *options, cores=cores)
        experiment = open_experiment(LocalStore(Path(folder)), preset)
        phases = phase_seconds(experiment, next(iter(experiment.plan.stages_of.values()))[-1])
        sizes = {path: path.stat().st_size for path in Path(folder).rglob("*.*")}
        return found | {
            "final_returns": [run.final_return for run in read_status(experiment).runs],
            "store_mb": sum(sizes.values()) / 1e6,
            "replay_mb": sum(n for path, n in sizes.items() if path.stem == "replay") / 1e6,
            "phase_seconds": {name: round(seconds, 2) for name, seconds in phases.items()},
        }


def _shares(seconds: Mapping[str, float]) -> dict[str, float]:
    return {name: round(100 * spent / sum(seconds.values()), 2) for name, spent in seconds.items()}


def quickstart() -> dict[str, Any]:
    """Start-up by `smoke`; then return, time, memory and phases of `quickstart`."""
    smoke, found = _run("smoke"), _run("quickstart")
    return {"smoke_seconds": smoke["seconds"], **found, "percent": _shares(found["phase_seconds"])}


def overhead() -> dict[str, Any]:
    """One `laptop` seed with everything on one core, beside the bare loop on another."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    with ThreadPoolExecutor() as pool:
        beside = pool.submit(_watch, "benchmarks.bare", "laptop", cores=cores)
        whole, bare = _run("laptop", "seeds=[0]", cores=cores[::-1]), beside.result()
    return {"product": whole, "bare": bare, "ratio": round(whole["seconds"] / bare["seconds"], 3)}


def seeds() -> dict[str, Any]:
    """A third of `quickstart` on one seed, two, two and one: an order that cancels steady drift."""
    short = ("steps=46000", "rounds.count=6")
    times = [_run("quickstart", *short, f"seeds=0-{last}")["seconds"] for last in (0, 1, 1, 0)]
    return {"seconds": times, "ratio": round((times[1] + times[2]) / (times[0] + times[3]), 3)}


def growth() -> dict[str, Any]:
    """Tiny networks, so that what grows stands out, at 30,000 steps and at ten times as many."""
    found = {}
    for steps in (30_000, 300_000):
        sizes = (f"steps={steps}", f"rounds.every={steps // 2}", "checkpoint_steps=10000")
        found[str(steps)] = _run("smoke", "seeds=[0]", "episode_steps=1000", *sizes)
    return found


def paper() -> dict[str, Any]:
    """A short run with the paper's networks, each phase scaled by the work of a whole one."""
    changes = ["tasks=walker-walk", "seeds=[0]", "conditions={oracle: {}}", "device=cpu"]
    short = ["steps=10200", "rounds.count=1", "explore={random_steps: 9900, entropy_steps: 100}"]
    measured = _run("paper", *changes, *short)["phase_seconds"]
    whole, part = (
        costs.run_seconds("walker-walk", read_spec("paper", changes=each).conditions["oracle"])
        for each in (changes, changes + short)
    )
    seconds = {name: measured[name] * whole[name] / part[name] for name in whole}
    hours = {"hours": sum(seconds.values()) / 3600, "planned_hours": sum(whole.values()) / 3600}
    return hours | {"percent": _shares(seconds), "measured_seconds": measured}


def main() -> None:
    measures = {each.__name__: each for each in (quickstart, overhead, seeds, growth, paper)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    found = measures[parser.parse_args().measure]()
    print(json.dumps({"processor": processor(), **found}, indent=2))


if __name__ == "__main__":
    main()
