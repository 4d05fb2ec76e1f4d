"""Loading the agent or the reward learner that a stage has saved.

Critics and optimisers are *scratch* files, which are pruned once the next stages have committed.
The second half of this module finds the stages that must be computed again for the sake of those.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from orchestrator.errors import Damaged, Pruned
from orchestrator.experiments.experiment import Experiment
from orchestrator.spec.plan import Plan, Stage
from orchestrator.store import layout, migrations
from orchestrator.store.schemas import LearningSummary
from orchestrator.system.plugin_errors import explained
from orchestrator.system.terminal import counted, duration
from pbrl.data.pictures import Pictures
from pbrl.training.run import Shape

if TYPE_CHECKING:  # Labellers and videos do without torch, whose LLVM can clash with Mesa's.
    from pbrl.agents.base import AgentSetup
    from pbrl.agents.part import AgentPart
    from pbrl.rewards.base import LearnerSetup
    from pbrl.rewards.model import RewardModel


def shape_of(experiment: Experiment, stage: Stage) -> Shape:
    """Return the sizes of the task's observations and actions, as a learning stage noted them."""
    summary = experiment.ledger.summary(stage.id, LearningSummary)
    pictures = Pictures.of(summary.parts, experiment.settings_of(stage).pixels.frames)
    return Shape(summary.sizes[0], summary.sizes[1], bool(summary.discrete), pictures)


def load_agent(setup: "AgentSetup", saved: migrations.Tensors) -> "AgentPart":
    """Make an agent from what `tensors` gives, whichever release has stored that."""
    from pbrl.agents.part import AgentPart

    return AgentPart.load(setup, migrations.agent_tensors(saved, setup.settings))


def read_agent(experiment: Experiment, stage: Stage) -> "AgentPart":
    """The agent of a learning stage, on the CPU. Only its policy is as it was trained."""
    import torch

    shape, settings = shape_of(experiment, stage), experiment.settings_of(stage)
    saved = tensors(experiment, stage, layout.POLICY)
    with explained("agent"):
        return load_agent(shape.agent_setup(torch.device("cpu"), settings), saved)


def load_learner(setup: "LearnerSetup", saved: migrations.Tensors) -> "RewardModel":
    """The same of a reward learner."""
    from pbrl.rewards.model import RewardModel

    return RewardModel.load(setup, migrations.learner_tensors(saved, setup.settings))


def tensors(experiment: Experiment, stage: Stage, *files: str) -> migrations.Tensors:
    """Return those in some of a stage's files. They are safetensors, so no pickled code runs."""
    import safetensors.torch

    found = (_read(experiment, stage, name) for name in files)
    return {key: each for data in found for key, each in safetensors.torch.load(data).items()}


def _read(experiment: Experiment, stage: Stage, name: str) -> bytes:
    """Return a stage's file, or what has been made in its place. Raises Pruned if there is none."""
    try:
        return experiment.ledger.read(stage.id, name)
    except Pruned:
        with suppress(Damaged):
            return experiment.ledger.beside(layout.recomputed).read(stage.id, name)
        raise


def has_scratch(experiment: Experiment, stage: Stage) -> bool:
    """Return whether a committed stage's scratch files are there, or have been made again."""
    ledger = experiment.ledger
    wanted = {ledger.file_key(stage.id, name) for name in ledger.scratch_names(stage.id)}
    if wanted.issubset(experiment.store.keys(f"{ledger.data_folder}/{stage.id}")):
        return True
    try:
        return len(ledger.beside(layout.recomputed).read_all(stage.id)) == len(wanted)
    except Damaged:
        return False


def chain(plan: Plan, needing: Iterable[Stage], is_whole: Callable[[Stage], bool]) -> list[Stage]:
    """Return the stages to compute again for the sake of `needing`, the parents first."""
    whole: dict[str, bool] = {}
    pending = list(needing)
    while pending:
        for source in plan.state_sources(pending.pop()):
            if source.id not in whole:
                whole[source.id] = is_whole(source)
                if not whole[source.id]:
                    pending.append(source)
    return [stage for name, stage in plan.stages.items() if not whole.get(name, True)]


def ahead(
    experiment: Experiment, committed: Collection[str], lost: Collection[str] = ()
) -> list[Stage]:
    """Return those that the rest of the plan will need. The stages `lost` have no scratch."""

    def is_whole(stage: Stage) -> bool:
        if stage.id not in committed:
            return True  # It will be, in its turn.
        return stage.id not in lost and has_scratch(experiment, stage)

    left = (stage for stage in experiment.plan.stages.values() if stage.id not in committed)
    return chain(experiment.plan, left, is_whole)


def seconds_taken(experiment: Experiment, stages: Iterable[Stage]) -> float:
    """Return how long these stages took the first time, as far as their commits can tell."""
    names = {stage.id for stage in stages}
    experiment.ledger.fetch(names)
    commits = (commit for commit in experiment.ledger.known() if commit.stage in names)
    return sum(sum(commit.seconds.values()) for commit in commits)


def recomputing_notice(experiment: Experiment) -> list[str]:
    """Say what it will cost to make pruned files again, if any are needed."""
    stages = ahead(experiment, experiment.ledger.verified())
    if not stages:
        return []
    seconds = seconds_taken(experiment, stages)
    return [
        f"Critics or optimisers have been pruned, and will be recomputed from the stored labels "
        f"first: {counted(len(stages), 'stage')}, which took {duration(seconds)} of one core. "
        "Nobody is asked again."
    ]
