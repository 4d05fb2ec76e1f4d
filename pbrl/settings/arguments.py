"""`args.KIND.NAME`: the keyword arguments of a condition's parts, by the kind of part."""

from operator import attrgetter

from pbrl.settings.declaring import FITTING, LEARNING, Declaration, Feature, Role, StageKind

PREFIX = "args."


def _of_plugin(key: str, *affects: StageKind, labels: bool = True) -> Declaration:
    """Our own parts have settings instead, so only a user's takes arguments."""
    needs = [Feature.LABELS] if labels else []
    return Declaration(affects, needs, lambda s: ":" in (attrgetter(key)(s) or ""), Role.RESULT, {})


KINDS = {
    "task": Declaration([*LEARNING, "render"], (), None, Role.RESULT, {}),
    "agent": _of_plugin("agent", *LEARNING, labels=False),
    "learner": _of_plugin("reward.learner", *FITTING),
    "loss": _of_plugin("reward.loss", "reward"),
    "network": _of_plugin("reward.network", *FITTING),
    "query": _of_plugin("rounds.query", "propose"),
    "labeller": _of_plugin("labeller", "label"),
}
