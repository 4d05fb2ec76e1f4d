"""People as a labeller. `orchestrator.labelling` collects their votes."""

from pbrl.envs import family_of
from pbrl.feedback import feedback_of
from pbrl.labellers.base import Labeller
from pbrl.settings import Settings


class People(Labeller):
    """They watch clips and vote in their own time, on the page or through files."""

    gives_votes = True
    is_waited_for = True
    stores_votes = True
    needs_clips = True
    needs_task_reward = False


def instructions(task: str, settings: Settings) -> str:
    """What annotators are told: the spec's text, or ours for the task, or a general question."""
    given = settings.instructions
    family = family_of(task)
    return (
        (given.get(task) if isinstance(given, dict) else given)
        or family.instructions(task, settings.feedback)
        or feedback_of(settings).question(family.performer, family.title(task))
    )
