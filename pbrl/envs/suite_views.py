"""The view of each dm_control task, where a spec names no camera."""

from pbrl.compute.viewpoints import Framing
from pbrl.envs.suite_tasks import TASKS

_ARM_AND_PEG = Framing(("upper_arm", "peg"), 1.5, elevation=-5, centre=(0, 0, 0.45))

# By domain: one of the model's cameras or, where none of those serves, a framing.
_DOMAINS: dict[str, str | Framing] = {
    "acrobot": "fixed",
    "ball_in_cup": Framing(("cup", "ball"), 1.5, elevation=-10, centre=(0, 0, 0.6)),
    "cartpole": Framing(("cart",), 5.5, centre=(0, 0, 1)),
    "cheetah": "side",
    "dog": Framing(("torso",), 2.2, elevation=-20),
    "finger": Framing(("proximal", "spinner"), 1.15, elevation=-10, centre=(-0.06, 0, 0.4)),
    "fish": Framing(("torso",), 0.6, elevation=-40, target="target"),
    "hopper": "cam0",
    "humanoid": "side",
    "humanoid_CMU": "side",
    "lqr": Framing(("body_0",), 3, elevation=-35),
    "manipulator": Framing(("upper_arm", "ball"), 1.5, elevation=-5, centre=(0, 0, 0.45)),
    "pendulum": "fixed",
    "point_mass": "fixed",
    "quadruped": Framing(("torso",), 3.2, elevation=-25),
    "reacher": "fixed",
    "stacker": "fixed",
    "swimmer": Framing(("head",), 1.5, elevation=-80, target="target"),
    "walker": "side",
}

# The tasks that have something else to show than the rest of their domain.
_TASKS: dict[str, str | Framing] = {
    "cartpole-two-poles": Framing(("cart",), 7.5, centre=(0, 0, 1)),
    "cartpole-three-poles": Framing(("cart",), 10, centre=(0, 0, 1)),
    "dog-fetch": Framing(("torso", "ball"), 2.5, elevation=-35, target="target"),
    "fish-upright": Framing(("torso",), 0.5, elevation=-20),
    "manipulator-bring-peg": _ARM_AND_PEG,
    "manipulator-insert-peg": _ARM_AND_PEG,
    "quadruped-escape": Framing(("torso",), 5.5, elevation=-40),  # From above the hills.
    "quadruped-fetch": Framing(("torso", "ball"), 5, elevation=-50, target="target"),
}


def view_of(task: str) -> str | Framing:
    """What `gl.canvas` is given for the task."""
    return _TASKS.get(task) or _DOMAINS[TASKS[task][0]]


def roams_level_ground(task: str) -> bool:
    """Whether its clips get shadows and marks on the ground."""
    walkers = ("cheetah", "dog", "hopper", "humanoid", "humanoid_CMU", "quadruped", "walker")
    return TASKS[task][0] in walkers and task != "quadruped-escape"
