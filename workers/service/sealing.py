"""What the owner can do to open rounds, from the command line or from the overview page."""

from orchestrator.errors import BadInput, PbrlError, did_you_mean, quoted
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.ledger import new_attempt_id
from orchestrator.labelling import annotators
from orchestrator.labelling.annotators import PARTICIPANT, name_key, spellings
from orchestrator.labelling.rounds import read_rounds
from orchestrator.scheduling.executor import Ended
from pbrl.training.rollout import Rollout
from workers.stages.attempts import attempt_stage


def close(experiment: Experiment, run: str = "", number: int | None = None) -> list[str]:
    """Seal the open rounds of the runs that match, here and now. Returns a line for each.

    A round without a vote is sealed only when its run is named, since a seal cannot be undone.
    """
    runs = experiment.plan.matching(run)
    excluded = annotators.excluded(experiment)
    rounds = [each for each in read_rounds(experiment) if runs.intersection(each.stage.runs)]
    rounds = [each for each in rounds if number in (None, each.stage.round)]
    lines = []
    any_sealed = False
    for each in rounds:
        tally = each.tally(excluded)
        name = each.stage.round_name
        named_by_owner = bool(run) and runs.issubset(each.stage.runs)
        if not tally.sealable:
            lines.append(f"{name}: stays open, since a first round needs a usable label")
        elif not tally.counted and not named_by_owner:
            lines.append(f"{name}: stays open, since it has no vote; name its run to seal it")
        else:
            *_, ended = attempt_stage(experiment, each.stage.id, new_attempt_id(), Rollout())
            if isinstance(ended, Ended) and ended.reason:
                raise PbrlError(f"{name}: {ended.reason}")
            any_sealed = True
            lines.append(f"{name}: sealed with {len(tally.counted):,} votes")
    if not any_sealed:
        raise BadInput("\n".join(lines) or f"{experiment.name} has no such round open")
    return lines


def exclude(experiment: Experiment, name: str, *, undo: bool) -> str:
    """Set an annotator's votes aside in the unsealed rounds, or with `undo` count them again.

    A participant goes by the platform's id too. Returns the annotator's name as it is stored.
    """
    known = set(annotators.excluded(experiment))
    known |= {link.name for link in annotators.links(experiment) if link.kind == "personal"}
    for each in read_rounds(experiment, sealed_too=True):
        known |= {vote.annotator for vote in each.raw}
    by_key = spellings(known)
    spelling = by_key.get(name_key(name)) or by_key.get(PARTICIPANT + name_key(name))
    if spelling is None:
        hint = did_you_mean(name, known | {each.removeprefix(PARTICIPANT) for each in known})
        raise BadInput(f"no {quoted(name)} has voted or been invited{hint}")
    annotators.set_excluded(experiment, spelling, not undo)
    return spelling
