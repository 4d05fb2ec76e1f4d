"""The stages of a shared start, and which runs can share them.

Such a stage's id is made from the settings that it and the stages before it use. So runs that agree
in those share it, and it has the same id in any experiment that could use it.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.spec.plan import SHARED, Plan, Run
from orchestrator.spec.resolved import Spec
from orchestrator.spec.usage import affects, changes, uses
from orchestrator.store.envelope import checksum
from orchestrator.store.layout import replicate_part
from orchestrator.store.migrations import stored_settings
from pbrl.envs import family_of
from pbrl.queries.schedule import round_sizes
from pbrl.settings import Settings
from pbrl.settings.declaring import Role, StageKind
from pbrl.settings.keys import flatten

_DEFAULTS = flatten(stored_settings({}))

_UP_TO_EXPLORE: list[StageKind] = ["explore"]
_UP_TO_PAIRS: list[StageKind] = [*_UP_TO_EXPLORE, "gather"]
_UP_TO_LABELS: list[StageKind] = [*_UP_TO_PAIRS, "render", "label"]


def _as_of_the_start(settings: Settings) -> Settings:
    """All that a shared start feels of a schedule is the size of its first round."""
    sizes, settings = round_sizes(settings), replace(settings, judging=Settings().judging)
    if not sizes:
        return settings
    return replace(settings, rounds=replace(settings.rounds, pairs=sizes[0], schedule="constant"))


def _mark(
    settings: Settings, stages: Sequence[StageKind], earlier: Sequence[StageKind] = ()
) -> str:
    """Stands for the settings that `stages` use, but for those that the path has already.

    The stored format's defaults are left out, so that a setting that is added changes no id.
    """
    settings = _as_of_the_start(settings)
    own = {
        key: value
        for key, value in flatten(settings).items()
        if (key, value) not in _DEFAULTS.items()
        and key != "labeller"
        and affects(key, stages, Role.RESULT)
        and not affects(key, earlier, Role.RESULT)
        and uses(settings, key)
    }
    return checksum(json.dumps(own, sort_keys=True).encode())[:10]


class SharedFolders:
    """Names the folders of a shared start's stages.

    A stage that an `earlier` plan has keeps its name, even if that was made from more settings.
    """

    def __init__(self, earlier: tuple[Spec, Plan] | None) -> None:
        self._stored: dict[tuple[str, str | None], str] = {}  # By today's name, and by condition.
        if not earlier:
            return
        spec, plan = earlier
        for stage in plan.stages.values():
            if stage.id.startswith(SHARED) and stage.kind != "render":
                folder = stage.id.rpartition("/")[0]
                runs = map(plan.runs.__getitem__, stage.runs)
                for run in {(run.task, run.condition): run for run in runs}.values():
                    name = self._name(stage.kind, run, spec.of(run))
                    self._stored.setdefault((name, run.condition), folder)
                    self._stored.setdefault((name, None), folder)

    def of(self, kind: StageKind, run: Run, settings: Settings) -> str:
        """The folder of the run's explore stage, or of its first round's gather or label stage."""
        name = self._name(kind, run, settings)
        return self._stored.get((name, run.condition)) or self._stored.get((name, None), name)

    def _name(self, kind: StageKind, run: Run, settings: Settings) -> str:
        if kind == "explore":  # Tasks that differ in reward alone share it.
            task = family_of(run.task).variants(run.task)[0]
            mark = _mark(settings.at_step(0), _UP_TO_EXPLORE)
            return f"{SHARED}{task}-{mark}{replicate_part(run.replicate)}"
        if kind == "gather":
            mark = _mark(settings.of_round(1), _UP_TO_PAIRS, _UP_TO_EXPLORE)
            return f"{self.of('explore', run, settings)}/pairs-{mark}"
        settings = settings.of_round(1)
        mark = _mark(settings, _UP_TO_LABELS, _UP_TO_PAIRS)
        return f"{self.of('gather', run, settings)}/{run.task}/{settings.labeller}-{mark}"


def clips_folder(settings: Settings) -> str:
    """Within the folder of a shared start's pairs: that of the stages which draw them."""
    camera = settings.page.camera  # Any text, so it cannot stand in a path.
    view = f"-{checksum(camera.encode())[:10]}" if camera else ""
    return f"clips-{settings.page.clip_size}{view}"


def differences(theirs: Settings, ours: Settings, *, labels: bool) -> list[str]:
    """What keeps the two from sharing their first pairs, or those pairs' labels too."""
    stages = _UP_TO_LABELS if labels else _UP_TO_PAIRS
    theirs, ours = _as_of_the_start(theirs), _as_of_the_start(ours)
    return changes(theirs, ours, lambda key: affects(key, stages, Role.RESULT))
