"""The rules for a spec as a whole. Each kind of experiment has its own for a condition."""

from collections.abc import Iterable, Mapping

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.spec import sharing
from orchestrator.spec.kinds.base import ExperimentKind
from orchestrator.spec.resolved import Cell, Spec
from orchestrator.spec.usage import affects
from orchestrator.store.redaction import HIDDEN, is_redacted
from pbrl.data.dataset import NO_SIMULATOR
from pbrl.labellers import labeller_of
from pbrl.settings.declaring import Role


def refuse_foreign_keys(
    kind: ExperimentKind, keys: Iterable[str], grid: Mapping[str, object]
) -> None:
    """A setting of another kind of experiment would silently do nothing."""
    foreign = sorted(key for key in keys if not affects(key, kind.stages, *Role))
    if not kind.has_policies:
        foreign += [key for key in ("share_start", "reuse") if grid.get(key)]
    if foreign:
        raise BadInput(f"{foreign[0]}: {kind.foreign_setting}")


def refuse_idle_labels(spec: Spec) -> None:
    """`labeller: none` is easily taken to mean that only the given labels are used."""
    given = [each for each in spec.settings.values() if each.start.labels]
    if given and not any(labeller_of(each).gives_labels for each in given):
        raise BadInput(
            "start.labels: with labeller: none the agent learns from the task's reward; to learn "
            "from these labels alone, leave the labeller out and set rounds.count to 0"
        )


def refuse_nothing_to_learn_from(spec: Spec) -> None:
    """A run needs a simulator or stored episodes, and a shared start is an exploration."""
    for (task, _), settings in spec.settings.items():
        if task == NO_SIMULATOR and not settings.data:
            raise BadInput(f"tasks: {NO_SIMULATOR} has no simulator; set data, or name a task")
        if spec.share_start and settings.data:
            raise BadInput("share_start: with data there is no exploration to share; leave it out")


def refuse_hidden(spec: Spec) -> None:
    """`pbrl spec` prints no secret, and a part must not be given what stands in its place."""
    for settings in spec.settings.values():
        for name in (name for name, value in settings.args.items() if is_redacted(value)):
            raise BadInput(f"args.{name}: has {HIDDEN} in the place of a secret; give its value")


def refuse_mixed_labellers(spec: Spec) -> None:
    """A task cannot name a labeller, but its agent may imply one."""
    first: dict[str, str] = {}
    for (task, name), settings in spec.settings.items():
        if first.setdefault(name, settings.labeller) != settings.labeller:
            raise BadInput(
                f"tasks.{task}: {name} would have the labeller {settings.labeller} here, and "
                f"{first[name]} on {spec.tasks[0]}; make two conditions, or two experiments"
            )


def condition_warnings(kind: ExperimentKind, spec: Spec) -> list[str]:
    """Each warning once, with the conditions that it is about unless that is all of them."""
    about: dict[str, list[Cell]] = {}
    for cell, settings in spec.settings.items():
        for text in kind.warnings(settings):
            about.setdefault(text, []).append(cell)
    return [
        f"warning: {text}"
        + f" (in {', '.join(dict.fromkeys(map(spec.named, cells)))})"
        * (len(cells) < len(spec.settings))
        for text, cells in about.items()
    ]


def check_sharing(spec: Spec) -> None:
    """Refuse a `reuse` or a `rounds.match` that has nothing to share."""
    if spec.reuse and not spec.share_start:
        raise BadInput("reuse: takes over a shared start; set share_start to true")
    if spec.reuse == spec.name:
        raise BadInput("reuse: names this experiment; give this one another --name")
    for (task, name), settings in spec.settings.items():
        if settings.rounds.match and labeller_of(settings).gives_labels:
            _check_match(spec, task, name, settings.rounds.match)


def _check_match(spec: Spec, task: str, name: str, match: str) -> None:
    where = f"conditions.{name}.rounds.match"
    if match not in spec.conditions:
        hint = did_you_mean(match, spec.conditions)
        raise BadInput(f"{where}: no condition {quoted(match)}{hint}")
    ours, theirs = spec.settings[task, name], spec.settings[task, match]
    if labeller_of(ours).gives_votes or theirs.rounds.match or not labeller_of(theirs).gives_labels:
        raise BadInput(f"{where}: is for a teacher, and names a labeller that matches no other")
    if not spec.share_start:
        raise BadInput(f"{where}: needs the same pairs in both; set share_start to true")
    if unlike := sharing.differences(theirs, ours, labels=False):
        raise BadInput(f"{where}: needs the same pairs in both, but for {', '.join(unlike)}")
