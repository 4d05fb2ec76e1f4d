"""The stages. Each loads its parents' files, calls the science, and writes its own files.

A stage is a generator function of a `context.StageContext`: it yields whenever it has made
progress, and returns its summary. This folder imports nothing else of `workers`.
"""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from pkgutil import resolve_name

from orchestrator.store.schemas import Summary
from orchestrator.system import processes
from pbrl.settings.declaring import StageKind
from pbrl.training.run import Working
from workers.stages.context import StageContext

StageFunction = Callable[[StageContext], Working[Summary]]

# By import path, so that a Labeller never loads torch.
STAGES: dict[StageKind, str] = {
    "explore": "workers.stages.training:explore",
    "policy": "workers.stages.training:policy",
    "propose": "workers.stages.training:propose",
    "reward": "workers.stages.training:reward",
    "gather": "workers.stages.pairs:gather",
    "render": "workers.stages.pairs:render",
    "label": "workers.stages.labelling:label",
    "play": "workers.stages.judging:play",
    "simulate": "workers.stages.bandit:simulate",
}


def stage_function(kind: StageKind) -> StageFunction:
    """Import the function that does a kind of stage."""
    is_loaded = STAGES[kind].partition(":")[0] in sys.modules
    with nullcontext() if is_loaded else processes.loading():
        function: StageFunction = resolve_name(STAGES[kind])
    return function
