"""What the system costs around the learning, through the real command. Linux only.

python -m benchmarks.system start [OTHER_TREE] | overhead | demo
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.timing import processor
from orchestrator.experiments.experiment import open_experiment
from orchestrator.experiments.metrics import phase_seconds
from orchestrator.experiments.status import read_status
from orchestrator.store.base import LocalStore

_ROOT = Path(__file__).parent.parent
_TURN_SECONDS = 4
_FIRST_TURN_SECONDS = 30  # Ray gives up if it is stopped while it starts.


class _Command:
    """Python with all its descendants, timed only while it has the machine."""

    def __init__(self, *arguments: str) -> None:
        self._arguments = arguments
        self._process: psutil.Popen | None = None
        self.seconds, self.peak_bytes = 0.0, 0

    def take_turn(self) -> bool:
        """Run for a while and then stand still. False once it has ended."""
        start = time.perf_counter()
        if self._process is None:
            self._process = psutil.Popen(
                [sys.executable, *self._arguments], stdout=subprocess.DEVNULL
            )
        self._for_each(psutil.Process.resume)
        with suppress(psutil.TimeoutExpired):
            if self._process.wait(_TURN_SECONDS if self.seconds else _FIRST_TURN_SECONDS):
                sys.exit(f"{' '.join(self._arguments)} failed")
        self._for_each(psutil.Process.suspend)
        self.seconds += time.perf_counter() - start
        shares = self._for_each(lambda member: member.memory_full_info().pss)  # Shared pages once.
        self.peak_bytes = max(self.peak_bytes, sum(shares))
        return bool(shares)

    def end(self) -> None:
        """Leave nothing standing still."""
        if self._process:
            self._for_each(psutil.Process.kill)

    def _for_each(self, action: Callable[[psutil.Process], Any]) -> list[Any]:
        assert self._process
        results = []
        with suppress(psutil.Error):
            for member in [self._process, *self._process.children(recursive=True)]:
                with suppress(psutil.Error):
                    results.append(action(member))
        return results


class _Experiment(_Command):
    def __init__(self, preset: str, *changes: str) -> None:
        self._preset, self._folder = preset, tempfile.TemporaryDirectory()
        options = ["--store", self._folder.name, *(f"--set={change}" for change in changes)]
        super().__init__("-m", "cli", "run", preset, *options)

    def figures(self) -> dict[str, Any]:
        experiment = open_experiment(LocalStore(store := Path(self._folder.name)), self._preset)
        phases = phase_seconds(experiment, next(iter(experiment.plan.stages_of.values()))[-1])
        return {
            "seconds": round(self.seconds, 1),
            "peak_memory_mb": round(self.peak_bytes / 1e6),
            "final_returns": [run.final_return for run in read_status(experiment).runs],
            "store_mb": round(sum(path.stat().st_size for path in store.rglob("*.*")) / 1e6),
            "phase_seconds": {name: round(seconds, 2) for name, seconds in phases.items()},
        }


def _bare(preset: str) -> _Command:
    """Its seed 0 as a bare loop, with no Ray, store or MLflow."""
    return _Command("-c", f"import pbrl_api; pbrl_api.train(pbrl_api.spec({preset!r}))")


def _in_turns(*commands: _Command) -> None:
    """Each has the whole machine while the others stand still, so its drift falls on all alike."""
    going = list(commands)
    try:
        while going := [command for command in going if command.take_turn()]:
            pass
    finally:
        for command in going:
            command.end()


def _smoke_seconds(tree: Path, executor: str) -> float:
    """Of the pbrl in that folder, on a new store, so that MLflow's database is made too."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", "cli", "run", "smoke", "--executor", executor]
        environment = os.environ | {"PYTHONPATH": str(tree), "PBRL_STORE": f"{folder}/store"}
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began


def start(other: Path | None) -> dict[str, Any]:
    """The median seconds of `pbrl run smoke`, in turns with any other version's."""
    trees = {"ours": _ROOT} | ({"other": other.resolve()} if other else {})
    for tree in trees.values():  # As `make setup` does.
        compileall.compile_file(tree / "cli.py", quiet=1)
        for package in ("pbrl", "orchestrator", "workers"):
            compileall.compile_dir(tree / package, quiet=1)
    found = {}
    for executor in ("ray", "inline"):
        turns = [[_smoke_seconds(tree, executor) for tree in trees.values()] for _ in range(3)]
        medians = dict(zip(trees, map(statistics.median, zip(*turns, strict=True)), strict=True))
        ratio = {"ratio": medians["ours"] / medians["other"]} if other else {}
        found[executor] = {name: round(value, 2) for name, value in (medians | ratio).items()}
    return found


def overhead() -> dict[str, Any]:
    """One seed of `fast`, with its start and its video, against the bare loop."""
    _in_turns(whole := _Experiment("fast", "seeds=[0]"), bare := _bare("fast"))
    ratio = whole.seconds / bare.seconds
    return whole.figures() | {"bare_seconds": round(bare.seconds, 1), "ratio": round(ratio, 3)}


def demo() -> dict[str, Any]:
    """`pbrl run fast`."""
    _in_turns(experiment := _Experiment("fast"))
    return experiment.figures()


def main() -> None:
    """Print one measure's figures as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["start", "overhead", "demo"])
    parser.add_argument("other", nargs="?", type=Path, help="for start: another version's folder")
    asked = parser.parse_args()
    if asked.other and not (asked.other / "cli.py").exists():
        parser.error(f"{asked.other} has no cli.py; fill it with `git archive`")
    found: dict[str, Callable[[], dict[str, Any]]]
    found = {"start": partial(start, asked.other), "overhead": overhead, "demo": demo}
    print(json.dumps({"processor": processor(), **found[asked.measure]()}, indent=2))


if __name__ == "__main__":
    main()
