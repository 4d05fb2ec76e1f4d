"""pbrl for notebooks: build a spec, run it, and open its results as tables. See docs/python.md."""

# ruff: noqa: E402
import importlib
import inspect
import io
import json
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

# A script's or a notebook's folder comes first on the path, and may have a `pbrl.py` of its own.
sys.path.insert(0, os.path.dirname(__file__))
for _package in ("pbrl", "orchestrator"):
    importlib.import_module(_package)
del sys.path[0]

import pandas as pd

from orchestrator.errors import BadInput
from orchestrator.errors import PbrlError as Error
from orchestrator.experiments import code_notices, code_usage
from orchestrator.experiments.experiment import open_experiment
from orchestrator.lifecycle.forecast import forecast
from orchestrator.lifecycle.submission import draft, handing_on, stored_overrides
from orchestrator.results import frames
from orchestrator.results.export import models
from orchestrator.spec import files
from orchestrator.spec.plan import Run as _PlannedRun
from orchestrator.spec.plan import Stage as _Stage
from orchestrator.spec.reader import read_spec
from orchestrator.spec.resolved import Spec as _ResolvedSpec
from orchestrator.store.base import DEFAULT_STORE, Store, open_store
from pbrl.plugins import Query, RewardNetwork, Segments, Teacher, log
from pbrl.portable.wrapper import LearnedReward
from pbrl.queries.candidates import Candidates

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch.nn import Module

    from orchestrator.lifecycle.in_process import Trained
    from orchestrator.results.report.study import Options
    from pbrl.agents.base import Agent, AgentSetup
    from pbrl.agents.replay import Batch, Replay, Sequences
    from pbrl.agents.sac import Sac
    from pbrl.compute.optimizer import Optimizer
    from pbrl.rewards.base import Labels, LearnerSetup, RewardLearner
    from pbrl.rewards.ensemble import Ensemble
    from pbrl.rewards.losses import LossBatch

__all__ = [
    "Agent",
    "AgentSetup",
    "Batch",
    "Candidates",
    "Ensemble",
    "Error",
    "Experiment",
    "Labels",
    "LearnedReward",
    "LearnerSetup",
    "LossBatch",
    "Optimizer",
    "Query",
    "Replay",
    "RewardLearner",
    "RewardNetwork",
    "Sac",
    "Segments",
    "Sequences",
    "Teacher",
    "Trained",
    "fit",
    "load",
    "log",
    "plan",
    "run",
    "spec",
    "train",
]

# These are loaded on first use, since reading results has no need of torch.
_WITH_TORCH = {
    "Agent": "pbrl.agents.base",
    "AgentSetup": "pbrl.agents.base",
    "Batch": "pbrl.agents.replay",
    "Ensemble": "pbrl.rewards.ensemble",
    "Labels": "pbrl.rewards.base",
    "LearnerSetup": "pbrl.rewards.base",
    "LossBatch": "pbrl.rewards.losses",
    "Optimizer": "pbrl.compute.optimizer",
    "Replay": "pbrl.agents.replay",
    "RewardLearner": "pbrl.rewards.base",
    "Sac": "pbrl.agents.sac",
    "Sequences": "pbrl.agents.replay",
    "Trained": "orchestrator.lifecycle.in_process",
}


def __getattr__(name: str) -> Any:
    if name not in _WITH_TORCH:
        raise AttributeError(f"module 'pbrl_api' has no attribute {name!r}")
    return resolve_name(f"{_WITH_TORCH[name]}:{name}")


_SpecSource = Mapping[str, Any] | str | os.PathLike[str]
_StorePath = str | os.PathLike[str] | None
_Names = str | Iterable[str]
_Run = Any  # An id or a part of one, or a row of `runs`.


class Experiment:
    """What an experiment had stored when it was loaded. Each table is read on first use."""

    def __init__(self, found: frames.Results) -> None:
        self._results = found
        self.name: str = found.experiment.name
        self.state: str = found.status.state

    def __repr__(self) -> str:
        return f"<pbrl experiment {self.name}: {self.state}>"

    @property
    def runs(self) -> pd.DataFrame:
        """One row for each run, with its state, its result and each setting that varies."""
        return self._results.runs_with_settings.copy()

    @property
    def returns(self) -> pd.DataFrame:
        """One row for each training episode, with its returns and whether it succeeded."""
        return self._results.returns.copy()

    @property
    def evaluations(self) -> pd.DataFrame:
        """One row for each evaluation of a run, with its mean return and its success rate."""
        return self._results.evaluations.copy()

    @property
    def metrics(self) -> pd.DataFrame:
        """One row for each point of each metric."""
        return self._results.metrics.copy()

    @property
    def pairs(self) -> pd.DataFrame:
        """One row for each pair of a sealed round, in each condition."""
        return self._results.pairs.copy()

    @property
    def ratings(self) -> pd.DataFrame:
        """One row for each rated segment of a sealed round, in each condition."""
        return self._results.ratings.copy()

    @property
    def votes(self) -> pd.DataFrame:
        """One row for each vote in a sealed round."""
        return self._results.votes.copy()

    @property
    def labels(self) -> pd.DataFrame:
        """One row for each label that a run trained on."""
        return self._results.labels.copy()

    @property
    def standings(self) -> pd.DataFrame:
        """One row for each policy that has been judged, with its strength and its interval."""
        return self._results.standings.copy()

    @property
    def episodes(self) -> pd.DataFrame:
        """For each finished offline run, one row for each episode of its set, the best first."""
        return self._results.episodes.copy()

    def settings(self, run: _Run = "") -> dict[str, Any]:
        """One run's settings, by their dotted keys.

        `run` is a row of `runs`, or enough of an id to tell one, such as "oracle/seed-1".
        """
        found = self._one(run)
        return deepcopy(self._results.settings((found.task, found.condition)))

    def policy(self, run: _Run = "", *, round: int | None = None) -> "Module | None":
        """One run's latest policy, or the one after a round, as `pbrl export` would write it."""
        return _loaded(models.policy_program(self._results.experiment, self._stage(run, round)))

    def reward_model(self, run: _Run = "", *, round: int | None = None) -> "Module | None":
        """The reward model that this policy was learning from, if any, in the same way."""
        return _loaded(models.reward_program(self._results.experiment, self._stage(run, round)))

    def _one(self, run: _Run) -> _PlannedRun:
        runs = self._results.experiment.plan.runs
        if isinstance(run, str):
            found = [each for name, each in runs.items() if not run or f"/{run}/" in f"/{name}/"]
            found = [runs[run]] if run in runs else found
        else:
            row = run._asdict() if hasattr(run, "_asdict") else run
            items = dict(row).items() if isinstance(row, Mapping | pd.Series) else {}.items()
            found = [each for each in runs.values() if vars(each).items() <= items]
        if len(found) != 1:
            raise BadInput(
                f"run: matches {len(found)} of the {len(runs)} runs; give one row of `runs`, or "
                f'one id, such as "{(found or [*runs.values()])[0].id}"'
            )
        return found[0]

    def _stage(self, run: _Run, number: int | None) -> _Stage:
        experiment, found = self._results.experiment, self._one(run)
        models.require_policies(experiment)
        kept = models.policy_stages(experiment, self._results.done[found])
        if not kept:
            raise BadInput(f"{found.id} has no policy yet; one is kept at each round")
        if number is not None and number not in kept:
            raise BadInput(f"round: {found.id} has the policies of rounds {list(kept)}")
        return kept[max(kept) if number is None else number]

    def report(
        self,
        out: str | os.PathLike[str],
        *,
        metric: _Names = (),
        only: _Names = (),
        rename: Mapping[str, str] | None = None,
    ) -> Path:
        """Write the report of all that is stored by now, and return its page.

        The keywords are the options of `pbrl report`.
        """
        store, options = self._results.experiment.store, _report_options(metric, only, rename)
        flags = [f"--metric={key}" for key in options.metrics]
        flags += [f"--only={glob}" for glob in options.only]
        flags += [f"--rename={old}={new}" for old, new in options.rename.items()]
        if _command("report", self.name, store, f"--out={os.fspath(out)}", *flags) != 0:
            raise Error(f"the report of {self.name} was not written; the reason is printed above")
        return Path(out, "report.html")

    def export(
        self,
        out: str | os.PathLike[str],
        *,
        run: str = "",
        replay: bool = False,
        tensorboard: bool = False,
    ) -> dict[str, Any]:
        """Write the models and the data, and return what `export.json` then says.

        The keywords are the options of `pbrl export`.
        """
        flags = [f"--out={os.fspath(out)}", f"--run={run}"]
        flags += ["--replay"] * bool(replay) + ["--tensorboard"] * bool(tensorboard)
        if _command("export", self.name, self._results.experiment.store, *flags) != 0:
            raise Error(f"{self.name} was not exported; the reason is printed above")
        return dict(json.loads(Path(out, "export.json").read_bytes()))

    def figure(
        self,
        name: str = "figure3",
        *,
        metric: _Names = (),
        only: _Names = (),
        rename: Mapping[str, str] | None = None,
    ) -> "Figure":
        """One of the report's figures as matplotlib's object, by the name of its files."""
        from orchestrator.results.report.output import figure

        return figure(self._results, str(name), _report_options(metric, only, rename))


def spec(preset: str | os.PathLike[str] = "laptop", **keys: Any) -> dict[str, Any]:
    """A checked spec, with the keys of a spec file. It is a plain dictionary."""
    made = {"name": files.default_name(os.fspath(preset)), "preset": os.fspath(preset), **keys}
    with _resolved(made):
        return made


def plan(
    spec: _SpecSource, *, store: _StorePath = None, price_per_vote: float | None = None
) -> dict[str, Any]:
    """What `pbrl plan --json` prints."""
    with _resolved(spec) as resolved:
        return forecast(draft(_store(store), resolved), price_per_vote)


def run(
    spec: _SpecSource,
    *,
    store: _StorePath = None,
    extend: bool = False,
    workers: int | None = None,
    executor: str = "ray",
    wait: bool = True,
) -> Experiment:
    """Run it, or go on with it, as `pbrl run` does. A failed run shows in `runs`."""
    flags = [f"--executor={executor}"]
    if not wait:
        flags.append("--no-wait")
    if workers is not None:
        flags.append(f"--workers={workers}")
    with (
        _resolved(spec, _store(store) if extend else None) as resolved,
        handing_on(_store(store), resolved, extend=extend) as experiment,
    ):
        exit_code = _command("resume", experiment.name, experiment.store, *flags)
        if exit_code == BadInput.exit_code:
            raise BadInput(f"{experiment.name} was refused; the reason is printed above")
    found = _open(experiment.name, store)  # The command has given any notice already.
    a_run_failed = exit_code == 1 and "failed" in set(found.runs.state)
    if exit_code != 0 and not a_run_failed:
        raise Error(f"{experiment.name} stopped early; the reason is printed above")
    return found


def train(
    spec: _SpecSource, seed: int = 0, *, task: str | None = None, condition: str | None = None
) -> "Trained":
    """Train one run in this process, to the result that `pbrl run` would give. Nothing is stored.

    `task` and `condition` say which, if the spec has several.
    """
    from orchestrator.lifecycle import in_process

    with _resolved(spec) as resolved:
        return in_process.train(resolved, seed, task, condition)


def fit(
    data: str | os.PathLike[str],
    labels: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] = "reward.pt2",
    seed: int = 0,
    **keys: Any,
) -> dict[str, Any]:
    """Fit a reward model as `pbrl fit` does, and return its JSON. The `keys` are its settings."""
    from orchestrator.results.export import offline_fit
    from pbrl.plugins.part import globals_kept

    changes = [f"{key}={json.dumps(value, default=_plain)}" for key, value in keys.items()]
    file = None if labels is None else Path(labels).expanduser()
    with globals_kept():
        fitted = offline_fit.fit(Path(data).expanduser(), Path(out), changes, seed, file)
    for text in fitted["warnings"]:
        warnings.warn(text, stacklevel=2)
    return fitted


def load(name: str, *, store: _StorePath = None) -> Experiment:
    """Open what an experiment has stored so far, whether or not it is running.

    It warns if your own modules differ from those that made the stored runs.
    """
    experiment = _open(name, store)
    results = experiment._results
    if notice := code_notices.changed(results.experiment, results.status):
        warnings.warn(notice.removeprefix("warning: "), stacklevel=2)
    return experiment


def _open(name: str, store: _StorePath) -> Experiment:
    return Experiment(frames.Results(open_experiment(_store(store), name)))


def _loaded(program: bytes | None) -> "Module | None":
    import torch

    return torch.export.load(io.BytesIO(program)).module() if program else None


def _report_options(metric: _Names, only: _Names, rename: Mapping[str, str] | None) -> "Options":
    from orchestrator.results.report.study import Options  # Matplotlib is slow to import.

    if not isinstance(rename or {}, Mapping):
        raise BadInput('rename: expected a dictionary, such as {"oracle": "Ours"}')
    metrics, globs = (
        list(each) if isinstance(each, Iterable) and not isinstance(each, str) else [each]
        for each in (metric, only)
    )
    return Options(metrics, globs, rename or {})


def _store(store: _StorePath) -> Store:
    return open_store(os.fspath(store or os.environ.get("PBRL_STORE") or DEFAULT_STORE))


@contextmanager
def _resolved(spec: _SpecSource, extending: Store | None = None) -> Iterator[_ResolvedSpec]:
    """Check a spec that is a dictionary, a file or a preset's name, as the command would.

    Within the block, modules are also found beside its file.
    """
    source: str | bytes
    if isinstance(spec, Mapping):  # JSON is YAML.
        source = json.dumps(dict(spec), default=_plain, ensure_ascii=False).encode()
    else:
        source = os.fspath(spec)
    with ExitStack() as stack:
        yield read_spec(
            source,
            before_import=lambda unchecked: stack.enter_context(
                code_usage.looking_beside(unchecked)
            ),
            extending=partial(stored_overrides, extending) if extending else None,
        )


def _plain(value: Any) -> Any:
    """A value that JSON does not know, as one that it does."""
    if isinstance(value, range):
        return list(value[:10_000])  # Past any limit, and quick to refuse.
    if hasattr(value, "tolist") and not inspect.isclass(value):  # NumPy's arrays and numbers.
        return value.tolist()
    if inspect.isclass(value) or inspect.isfunction(value):  # A part, by its import path.
        if not value.__qualname__.isidentifier():
            raise Error(
                f"spec: {value.__qualname__} has no name to be found by; define it with def or "
                "class, at the top level of a module or a notebook"
            )
        return f"{value.__module__}:{value.__qualname__}"
    raise Error(f"spec: cannot hold a {type(value).__name__}; use numbers, text, lists and dicts")


def _command(verb: str, name: str, store: Store, *flags: str) -> int:
    """Run `pbrl VERB`, passing on what it prints, and return its exit code.

    It has a process of its own, so that Ray, OpenGL and our signal handlers stay out of a kernel.
    If this call is interrupted, the command is stopped cleanly.
    """
    with subprocess.Popen(
        [sys.executable, "-P", "-u", "-m", "cli", verb, name, f"--store={store.uri}", *flags],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,  # An interruption must reach it once, and so only through us.
    ) as process:
        try:
            for line in process.stdout or ():
                print(line, end="", flush=True)
        except BaseException:
            process.send_signal(signal.SIGTERM)
            print(process.communicate()[0], end="")
            raise
    return process.returncode
