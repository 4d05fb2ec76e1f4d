"""What annotators are told to look for."""

from pbrl.envs.suite_tasks import TASKS
from pbrl.settings import Settings

_OURS = {
    "walker-stand": (
        "The robot should stand upright and stay that way, with its body as high as it can be. "
        "Choose the clip in which it does so for longer. If it stands in neither, choose the one "
        "in which it comes closer to getting up."
    ),
    "walker-walk": (
        "The robot should walk to the right: upright, on its feet, at a steady pace. Choose the "
        "clip that is closer to that. If it walks in neither, being upright is better than being "
        "on the ground, and moving right is better than staying still or moving left."
    ),
    "walker-run": (
        "The robot should run to the right as fast as it can while staying upright. If it is "
        "upright in both clips, choose the faster one. Otherwise, being upright is better than "
        "being on the ground, and moving right is better than staying still or moving left."
    ),
}
_FOR_RATINGS = {
    "walker-stand": (
        "The robot should stand upright and stay that way. Give the lowest rating if it lies on "
        "the ground throughout, and the highest if it stands tall throughout."
    ),
    "walker-walk": (
        "The robot should walk to the right: upright, on its feet, at a steady pace. Give the "
        "lowest rating if it lies on the ground, a low one if it only stands, and the highest if "
        "it walks throughout."
    ),
    "walker-run": (
        "The robot should run to the right as fast as it can while staying upright. Give the "
        "lowest rating if it lies on the ground, a low one if it stands or walks, and the highest "
        "for a sprint."
    ),
}


def instructions(task: str, settings: Settings) -> str:
    given = settings.instructions
    text = given.get(task) if isinstance(given, dict) else given
    name = task.replace("-", " ") if task in TASKS else task.rpartition(":")[2]
    who = "robot" if task in TASKS else "agent"
    general = f'Choose the clip in which the {who} does better at "{name}".'
    if settings.rates:
        general = f'Rate how well the {who} does at "{name}".'
        return text or _FOR_RATINGS.get(task, general)
    return text or _OURS.get(task, general)
