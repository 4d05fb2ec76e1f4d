"""The rules for a spec as a whole. Each kind of experiment has its own for a condition."""

from collections.abc import Iterable, Mapping

from orchestrator.errors import BadInput, did_you_mean, quoted
from orchestrator.kinds.base import ExperimentKind
from orchestrator.plan import sharing
from orchestrator.plan.effects import keys_affecting
from orchestrator.plan.spec import Spec
from pbrl.labellers import labeller_of
from pbrl.settings.declaring import Role


def refuse_foreign_keys(
    kind: ExperimentKind, keys: Iterable[str], grid: Mapping[str, object]
) -> None:
    """A setting of another kind of experiment would silently do nothing."""
    foreign = sorted(set(keys).difference(keys_affecting(kind.stages, *Role)))
    if not kind.has_policies:
        foreign += [key for key in ("share_start", "reuse") if grid.get(key)]
    if foreign:
        raise BadInput(f"{foreign[0]}: {kind.foreign_setting}")


def check_sharing(spec: Spec) -> None:
    """Refuse a `reuse` or a `rounds.match` that has nothing to share."""
    if spec.reuse and not spec.share_start:
        raise BadInput("reuse: takes over a shared start; set share_start to true")
    if spec.reuse == spec.name:
        raise BadInput("reuse: names this experiment; give this one another --name")
    for name, settings in spec.conditions.items():
        if settings.rounds.match and labeller_of(settings).gives_labels:
            _check_match(spec, name, settings.rounds.match)


def _check_match(spec: Spec, name: str, match: str) -> None:
    where = f"conditions.{name}.rounds.match"
    if match not in spec.conditions:
        hint = did_you_mean(match, spec.conditions)
        raise BadInput(f"{where}: no condition {quoted(match)}{hint}")
    ours, theirs = spec.conditions[name], spec.conditions[match]
    if labeller_of(ours).gives_votes or theirs.rounds.match or not labeller_of(theirs).gives_labels:
        raise BadInput(f"{where}: is for a teacher, and names a labeller that matches no other")
    if not spec.share_start:
        raise BadInput(f"{where}: needs the same pairs in both; set share_start to true")
    if unlike := sharing.differences(theirs, ours, labels=False):
        raise BadInput(f"{where}: needs the same pairs in both, but for {', '.join(unlike)}")
