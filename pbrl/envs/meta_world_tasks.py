"""What is known of Meta-World's tasks without it: their names, and what annotators are told."""

PREFIX = "metaworld-"

NAMES = """
    assembly basketball bin-picking box-close button-press button-press-topdown
    button-press-topdown-wall button-press-wall coffee-button coffee-pull coffee-push dial-turn
    disassemble door-close door-lock door-open door-unlock drawer-close drawer-open
    faucet-close faucet-open hammer hand-insert handle-press handle-press-side handle-pull
    handle-pull-side lever-pull peg-insert-side peg-unplug-side pick-out-of-hole pick-place
    pick-place-wall plate-slide plate-slide-back plate-slide-back-side plate-slide-side push
    push-back push-wall reach reach-wall shelf-place soccer stick-pull stick-push sweep
    sweep-into window-close window-open
""".split()  # noqa: SIM905

_OBJECT = [*"xyz", *(f"rotation[{place}]" for place in range(4))]
_MOMENT = [
    *(f"hand {axis}" for axis in "xyz"),
    "gripper opening",
    *(f"{thing} {part}" for thing in ("object", "second object") for part in _OBJECT),
]
INPUT_NAMES = [  # Of an observation, and then of an action.
    *_MOMENT,
    *(f"previous {name}" for name in _MOMENT),
    *(f"goal {axis}" for axis in "xyz"),
    *(f"{part} action" for part in (*"xyz", "gripper")),
]

# Of the tasks that papers on preference-based RL use.
GOALS = {
    "button-press": "push the red button all the way in",
    "door-close": "push the door shut",
    "door-lock": "turn the lock's lever down",
    "door-open": "hook the handle and swing the door wide open",
    "door-unlock": "turn the lock's lever up",
    "drawer-close": "push the drawer shut",
    "drawer-open": "hook the handle and pull the drawer all the way out",
    "hammer": "pick up the hammer and drive the nail in",
    "plate-slide": "slide the plate into the goal",
    "soccer": "push the ball into the goal",
    "sweep-into": "move the block into the hole in the table, which the blue dot marks",
    "window-close": "slide the window shut by its handle",
    "window-open": "slide the window open by its handle",
}

# What follows the goal in the instructions, by kind of feedback.
HOW_TO_JUDGE = {
    "preference": (
        "Choose the clip in which more of that is done, or stays done for longer. If none of it is "
        "done in either, choose the one in which the gripper is nearer to what it must move."
    ),
    "rating": (
        "Give the lowest rating if the gripper stays far from what it must move, a low one if it "
        "only gets there, and the highest if the job is done throughout."
    ),
}
