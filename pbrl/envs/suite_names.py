"""Names for the numbers in the observations and the actions of dm_control's tasks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

# The root of the walker, the cheetah and the hopper has these three joints.
_ROOT = {
    "position": {"rootx": "torso position", "rootz": "torso height", "rooty": "torso pitch"},
    "velocity": {"rootx": "forward speed", "rootz": "upward speed", "rooty": "pitch rate"},
}


def input_names(observation: Mapping[str, Any], model: Any) -> list[str]:
    """Of each number of the suite's own observation, flattened, and then of an action."""
    names = []
    for key, value in observation.items():
        names += _names_within(key, np.size(value), model)
    actuators = (model.actuator(each).name or str(each) for each in range(model.nu))
    return [name.replace("_", " ") for name in [*names, *(f"{a} action" for a in actuators)]]


def _names_within(key: str, size: int, model: Any) -> list[str]:
    joints = [model.joint(each).name for each in range(model.njnt)]
    if key == "height":  # The walker's.
        return ["torso height"]
    if key == "orientations":  # The walker's: the cosine and the sine of each body's pitch.
        bodies = (model.body(each).name for each in range(1, model.nbody))
        return [f"{body} {part}" for body in bodies for part in ("uprightness", "lean")]
    if key == "position" and joints[:1] == ["rootx"]:  # How far it has come is not observed.
        joints = joints[1:]
    if key in _ROOT and size == len(joints) and model.nq == model.njnt:  # One for each joint.
        return [_ROOT[key].get(joint, f"{joint} {key}") for joint in joints]
    return [key] if size == 1 else [f"{key}[{place}]" for place in range(size)]
