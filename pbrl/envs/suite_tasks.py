"""The names of the dm_control suite's tasks, known without the cost of importing it.

Any other task is a Gymnasium environment, named `gym:ID` or by its import path.
"""

GYM = "gym:"

_SUITE = {
    "acrobot": "swingup swingup_sparse",
    "ball_in_cup": "catch",
    "cartpole": "balance balance_sparse swingup swingup_sparse two_poles three_poles",
    "cheetah": "run",
    "dog": "stand walk trot run fetch",
    "finger": "spin turn_easy turn_hard",
    "fish": "upright swim",
    "hopper": "stand hop",
    "humanoid": "stand walk run run_pure_state",
    "humanoid_CMU": "stand walk run",
    "lqr": "lqr_2_1 lqr_6_2",
    "manipulator": "bring_ball bring_peg insert_ball insert_peg",
    "pendulum": "swingup",
    "point_mass": "easy hard",
    "quadruped": "walk run escape fetch",
    "reacher": "easy hard",
    "stacker": "stack_2 stack_4",
    "swimmer": "swimmer6 swimmer15",
    "walker": "stand walk run",
}

# Tasks that differ in their reward alone: the same actions give the same observations.
_BODIES = {
    "acrobot": ["swingup swingup_sparse"],
    "cartpole": ["balance balance_sparse", "swingup swingup_sparse"],
    "hopper": ["stand hop"],
    "humanoid": ["stand walk run"],
    "humanoid_CMU": ["stand walk run"],
    "dog": ["stand walk trot run"],
    "walker": ["stand walk run"],
}


def canonical(name: str) -> str:
    """One spelling for `walker_walk`, `Walker Walk` and `walker/walk`."""
    return "-".join(name.lower().translate(str.maketrans("_/-", "   ")).split())


TASKS: dict[str, tuple[str, str]] = {
    canonical(f"{domain}-{task}"): (domain, task)
    for domain, tasks in _SUITE.items()
    for task in tasks.split()
}
"""Our name for each task, to the suite's (domain, task)."""


def domain_of(task: str) -> str:
    return TASKS[task][0] if task in TASKS else task


def body(task: str) -> list[str]:
    """The tasks that differ from this one in their reward alone, with itself."""
    if task not in TASKS:
        return [task]
    domain, name = TASKS[task]
    group = next((g.split() for g in _BODIES.get(domain, []) if name in g.split()), [name])
    return [canonical(f"{domain}-{each}") for each in group]
