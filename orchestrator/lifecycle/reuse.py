"""Taking over another experiment's commits: a fork's past, or the start that `reuse` names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.errors import BadInput
from orchestrator.experiments import code_history
from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.spec import sharing
from orchestrator.spec.plan import SHARED, Stage
from orchestrator.spec.resolved import Spec
from orchestrator.store import backups, layout, records
from orchestrator.store.base import Store, overlapped
from orchestrator.store.schemas import Exclusion, Record, VoteBatch
from pbrl.labellers import labeller_of


@dataclass(frozen=True)
class Inheritance:
    """The stages of an earlier experiment that a new one begins with."""

    source: Experiment
    stages: Sequence[Stage]  # One that has no commit there may still have votes.
    renamed: Callable[[str], str] = str  # From the id of a stage or of given data to the new one.

    def committed(self) -> set[str]:
        """Return those that are done, by the ids that they will have."""
        done = self.source.ledger.committed()
        return {self.renamed(stage.id) for stage in self.stages if stage.id in done}

    def copy_into(self, new: Experiment) -> None:
        """All is copied, so that `new` outlives the source. Links are not: each has its own."""
        source, store = self.source, new.store
        committed = source.ledger.committed()

        def copy_stage(name: str) -> None:
            commit, files = source.ledger.commit(name), source.ledger.read_all(name)
            new.ledger.take_over(self.renamed(name), commit, files)

        def copy_records(folder: str, target: str, schema: type[Record]) -> None:
            def copy(key: str) -> None:
                record = backups.load(store, key, schema)
                records.save(store, target + key.removeprefix(folder), record)

            overlapped(store, copy, backups.keys(store, folder))

        for stage in filter(source.stores_votes, self.stages):
            target = layout.votes(new.folder, self.renamed(stage.id))
            copy_records(layout.votes(source.folder, stage.id), target, VoteBatch)
        if new.forked_from:
            copy_records(layout.exclusions(source.folder), layout.exclusions(new.folder), Exclusion)
        overlapped(store, copy_stage, [stage.id for stage in self.stages if stage.id in committed])
        for version in code_history.stored(source):
            code_history.take_over(new, source, version)
        for name, file in source.given.items():
            if self.renamed(name) in new.given:
                store.write(layout.given(new.folder, file["content"]), source.read_given(name))
        # A deletion begins with the commits.
        if not committed or not committed <= source.ledger.listed():
            raise BadInput(f"{source.name} has been deleted or repaired meanwhile")


def reused_experiment(store: Store, spec: Spec) -> Experiment:
    """The one that the spec's `reuse` names."""
    assert spec.reuse
    try:
        earlier = open_experiment(store, spec.reuse)
    except BadInput as error:
        raise BadInput(f"reuse: {error}") from None
    if not earlier.spec.share_start:
        raise BadInput(
            f"reuse: {earlier.name} has no `share_start`, so its pairs suit no other run"
        )
    return earlier


def inheritance(experiment: Experiment) -> Inheritance | None:
    """Our stages that the spec's `reuse` has done already. Refuses to ask its crowd again."""
    if not experiment.spec.reuse:
        return None
    earlier = reused_experiment(experiment.store, experiment.spec)
    done = earlier.ledger.committed()
    shared = [stage for stage in experiment.plan.stages.values() if stage.id.startswith(SHARED)]
    for stage in shared:
        has_votes = labeller_of(experiment.settings_of(stage)).gives_votes
        if stage.kind == "label" and has_votes and stage.id not in done:
            raise BadInput(f"reuse: {earlier.name} {_why_not(earlier, experiment, stage)}")
    found = [earlier.plan.stages[stage.id] for stage in shared if stage.id in done]
    if not found:
        raise BadInput(f"reuse: {earlier.name} {_why_not(earlier, experiment, shared[0])}")
    return Inheritance(earlier, found)


def _why_not(earlier: Experiment, experiment: Experiment, stage: Stage) -> str:
    run = experiment.run_of(stage)
    ours = experiment.settings_of(stage)
    labels = stage.kind == "label"
    if stage.id in earlier.plan.stages:
        return f"has not yet sealed the first round of {run.task}"
    if run.task not in earlier.spec.tasks or run.replicate >= earlier.spec.replicates:
        return f"has no run like {run.id}"
    others = earlier.spec.on(run.task).values()
    nearest = min((sharing.differences(each, ours, labels=labels) for each in others), key=len)
    return f"began otherwise than {run.condition} (there -> here):\n  " + "\n  ".join(nearest)
