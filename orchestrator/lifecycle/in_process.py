"""`pbrl_api.train`: one run of a spec in the caller's process, with no Ray, store or MLflow."""

from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import pandas as pd
import torch

from orchestrator.datasets import stored
from orchestrator.errors import BadInput, quoted
from orchestrator.experiments.snapshot import run_digest
from orchestrator.lifecycle import start_files, trials
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.resolved import Spec
from orchestrator.store import tables
from orchestrator.store.layout import GIVEN_LABELS, GIVEN_REPLAY
from pbrl import loop
from pbrl.compute.logger import MetricsLogger
from pbrl.compute.streams import Streams
from pbrl.compute.tensors import digest
from pbrl.data.transitions import Transitions
from pbrl.labellers import labeller_of
from pbrl.plugins import Unusable
from pbrl.plugins.loading import IN_THIS_PROCESS
from pbrl.plugins.part import globals_kept
from pbrl.training.rollout import Rollout
from pbrl.training.run import Experience, Run


@dataclass(frozen=True)
class Trained:
    """A finished run."""

    final_return: float | None  # None if the task has no reward.
    digest: str  # Of its policy and its reward model, as `pbrl status` shows it.
    warnings: list[str]
    agent: Any = field(repr=False)  # None under `agent: none`.
    learner: Any = field(repr=False)  # None if it has learned no reward.
    metrics: pd.DataFrame = field(repr=False)  # A row for each point: metric, step and value.


def train(spec: Spec, seed: int, task: str | None, condition: str | None) -> Trained:
    """The caller's global random generators and torch's threads are left as they were."""
    if not isinstance(seed, Integral) or isinstance(seed, bool) or seed < 0:
        raise BadInput(f"seed: must be a whole number from 0; got {quoted(seed)}")
    if not kind_of(spec).has_policies:
        raise BadInput(f"tasks: {spec.tasks[0]} has no policy to train; use run()")
    task, condition = _one(spec.tasks, task, "task"), _one(spec.conditions, condition, "condition")
    spec = spec.only([task], [condition])
    _require_trainable_alone(spec)
    with ExitStack() as stack:
        stack.callback(IN_THIS_PROCESS.reset, IN_THIS_PROCESS.set(True))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.enter_context(globals_kept())
        logger, rollout = MetricsLogger(0), stack.enter_context(closing(Rollout()))
        logger.warnings += (text.removeprefix("warning: ") for text in trials.check(spec))
        run = Run(
            task, spec.settings[task, condition], lambda s: Streams(int(seed), s), logger, rollout
        )
        _give_start(run, spec)
        try:
            for _ in loop.train(run):
                pass
        except (Unusable, FloatingPointError) as error:
            raise BadInput(str(error)) from error  # With the user's own frames, for a debugger.

    reward_digest = digest(run.learner.model_state()) if run.learner else None
    return Trained(
        final_return=logger.latest.get("return/final"),
        digest=run_digest(digest(run.agent.policy_state()), reward_digest),
        warnings=logger.warnings,
        agent=run.agent.agent if run.settings.has_policy else None,
        learner=run.learner and run.learner.learner,
        metrics=pd.DataFrame(
            [each[:3] for each in logger.points], columns=["metric", "step", "value"]
        ),
    )


def _one(names: Collection[str], chosen: str | None, what: str) -> str:
    if chosen is None and len(names) == 1:
        return next(iter(names))
    if chosen is None or chosen not in names:
        raise BadInput(f"{what}: train() does one run; give {what}= as one of {', '.join(names)}")
    return chosen


def _require_trainable_alone(spec: Spec) -> None:
    (settings,) = spec.settings.values()
    if missing := spec.families[spec.tasks[0]].missing():
        raise BadInput(f"tasks: {spec.tasks[0]}: {missing}")
    labeller = labeller_of(settings)
    if labeller.stores_votes:
        raise BadInput(f"labeller: the votes of {settings.labeller} need a store; use run()")
    shares_pairs = labeller.gives_labels and settings.rounds.pairs_from != "own"
    if spec.share_start or shares_pairs:
        raise BadInput(
            f"{'share_start' if spec.share_start else 'rounds.pairs_from'}: train() does one run, "
            "and this spec's runs depend on each other; set share_start to false and "
            "rounds.pairs_from to own, or use run()"
        )


def _give_start(run: Run, spec: Spec) -> None:
    copies = start_files.read(spec, None)
    run.logger.warnings += (text.removeprefix("warning: ") for text in start_files.warnings(copies))
    read, settings = start_files.in_memory(copies, run.task, *spec.conditions), run.settings
    given = {each.key for each in start_files.wanted(spec)}
    if settings.data:
        run.dataset = stored.load(read)
    if GIVEN_LABELS in given:
        run.imported_labels = tables.decode(read(GIVEN_LABELS))
    if GIVEN_REPLAY in given:
        rows = Transitions.of_episodes(**tables.decode(read(GIVEN_REPLAY)))
        run.imported = Experience(0, lambda: rows)
