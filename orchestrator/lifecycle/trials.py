"""Trying a spec's own environments and parts before any training.

Environments, cameras and teachers need no torch, and are here. `learning_trials` has the rest.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.spec.kinds.control.checks import of_pictures
from orchestrator.spec.resolved import Spec
from orchestrator.system.plugin_errors import explained
from pbrl.compute.streams import Streams
from pbrl.compute.viewpoints import NO_CAMERAS, camera_index
from pbrl.data.dataset import NO_SIMULATOR, Dataset
from pbrl.data.pairs import Pairs
from pbrl.data.pictures import WHAT_A_PICTURE_IS, Pictures, flat, newest
from pbrl.data.transitions import Transitions
from pbrl.envs import family_of, make_env
from pbrl.envs.actions import ActionSpace, action_space
from pbrl.envs.base import Env
from pbrl.envs.clips import cut_scene, stills
from pbrl.envs.scenes import looks_alike
from pbrl.feedback import feedback_of
from pbrl.labellers import labeller_of
from pbrl.labellers.base import RoundSetup
from pbrl.parts import plugin_paths
from pbrl.plugins import Unusable, metrics
from pbrl.rewards import learner_kind
from pbrl.settings import Settings
from pbrl.training.rollout import Rollout

_STEPS, _LEAST_ROWS = 300, 30
_LONGEST_EPISODE = 1000  # Steps, of the episode that makes an environment a used one.
_OTHER_SEEDS = 20  # So many that a task with only two starts shows both.
_OPENING = 10  # The rows that are compared under each of those seeds.
_SHORTEST_CLIP = 0.5  # Seconds.
_PAIRS = 3  # For a teacher.


class Sample(NamedTuple):
    """Some rows of a task or of a data set, and what they are made of."""

    rows: Transitions
    actions: ActionSpace
    pictures: Pictures | None


def check(spec: Spec, *, is_stored: bool = False) -> list[str]:
    """Gives warnings. Raises BadInput, naming the part, for one that cannot work.

    A setting that a part leaves idle is refused too, unless the spec `is_stored` and cannot change.
    """

    def one_for_each(task: str, case: Callable[[Settings], object]) -> Iterable[Settings]:
        """Conditions that are the same case share one trial, so that a sweep takes no longer."""
        return (alike[-1] for alike in cases(task, case))

    def cases(task: str, case: Callable[[Settings], object]) -> Iterable[list[Settings]]:
        found: dict[str, list[Settings]] = {}
        for settings in spec.on(task).values():
            found.setdefault(repr(case(settings)), []).append(settings)
        return found.values()

    warnings = []
    for task in (each for each in spec.families if each != NO_SIMULATOR):  # Nor is a bandit one.
        for each in one_for_each(task, lambda s: s.observation == "pixels" and s.pixels.camera):
            if each.observation == "pixels":
                _try_camera(task, each, "pixels.camera", each.pixels.camera)
        for alike in cases(task, _what_tasks_depend_on):
            warnings += [f"warning: {task}: {text}" for text in _try_task(task, alike)]
        for each in one_for_each(task, lambda s: s.page.camera):
            if not each.data:  # There it may be the camera of a video.
                _try_camera(task, each, "page.camera", each.page.camera)
        for each in one_for_each(task, what_parts_depend_on):
            if not each.data and (idle := _try_parts(task, each)) and not is_stored:
                raise BadInput(idle[0])
        labellers = {each.labeller for each in spec.on(task).values()}
        for each in one_for_each(task, lambda s: s.judging):
            if each.judging.pairs and each.judging.labeller not in (None, *labellers):
                warnings += [f"warning: {task}: {k}" for k in _try_judge(task, each.of_judge())]
    return list(dict.fromkeys(warnings))


def check_on_data(task: str, settings: Settings, dataset: Dataset) -> None:
    """The same for the parts of a condition with `data`, once that has been read."""
    actions = action_space(dataset.bounds, discrete=dataset.discrete)
    place = np.arange(_STEPS) % len(dataset.rows)
    columns = ("observation", "action", "next_observation", "true_reward", "terminal", "truncated")
    rows = Transitions.of_episodes(**{k: getattr(dataset.rows[place], k) for k in columns})
    _require_suited_parts("data", settings, sample := Sample(rows, actions, dataset.pictures))
    if idle := _try_parts(task, settings, sample):
        raise BadInput(idle[0])


def random_rows(task: str, settings: Settings) -> Sample:
    """A few hundred steps of a new environment, with the same seeds and actions at each call."""
    with closing(Rollout()) as rollout:
        actions = rollout.begin(task, settings, Streams(0, "trial"), 0)
        rows = rollout.collect(None, max(settings.agent_steps(_STEPS), _LEAST_ROWS))
        return Sample(rows, actions, rollout.pictures)


@contextmanager
def _trying(key: str) -> Iterator[None]:
    """What goes wrong inside is bad input under this key, a wrong call of `log` too."""
    metrics.start_collecting()
    try:
        with explained(key):
            yield
    finally:
        metrics.stop_collecting()


def _what_tasks_depend_on(settings: Settings) -> object:
    clips = labeller_of(settings).needs_clips
    return (
        settings.arguments("task"),
        settings.labeller,
        clips,
        settings.reward.learner,
        settings.agent,
        settings.observation == "pixels" and (settings.pixels.size, settings.pixels.camera),
    )


def what_parts_depend_on(settings: Settings) -> object:
    """Conditions that agree in this need only one trial of their parts."""
    named = settings.labeller, settings.feedback, settings.reward.learner, settings.rounds.query
    seen = settings.data, settings.observation, settings.pixels
    return plugin_paths(settings), settings.args, named, bool(settings.reward.bonus), seen


def _try_parts(task: str, settings: Settings, stored: Sample | None = None) -> list[str]:
    """Gives the problems of settings that they leave idle."""
    if not (paths := plugin_paths(replace(settings, judging=Settings().judging))):
        return []
    with _trying(f"tasks: {task}"):
        sample = stored or random_rows(task, settings)
    if paths.pop("labeller", None):
        with _trying("labeller"):
            _try_teacher(settings, sample.rows)
    if not paths:
        return []
    from orchestrator.lifecycle.learning_trials import try_learning

    with _trying(", ".join(paths)):
        return try_learning(task, settings, *sample)


def _try_judge(task: str, judge: Settings) -> list[str]:
    """Of one that labels for no condition. Gives warnings."""
    with _trying("judging.labeller"):
        rows = random_rows(task, judge).rows
        if "labeller" in plugin_paths(judge):
            _try_teacher(judge, rows)
        return [] if family_of(task).is_built_in else list(_try_environment(task, judge, rows))


def _try_teacher(settings: Settings, rows: Transitions) -> None:
    """One call, with grey frames if it wants any."""
    sides, size = feedback_of(settings).sides, settings.page.clip_size

    def grey(pair: int, count: int) -> np.ndarray:
        return np.full((sides, count, size, size, 3), 128, np.uint8)

    generator = np.random.default_rng(0)
    setup = RoundSetup(settings, generator, partial(Streams, 0), rows.last_episodes, frames=grey)
    length = min(settings.agent_steps(settings.rounds.segment_steps), len(rows) - 1)
    starts = generator.integers(len(rows) - length + 1, size=(_PAIRS, sides))
    labeller_of(settings).answer(Pairs.cut(rows, starts, length), setup)


def _try_camera(task: str, settings: Settings, key: str, camera: str | None) -> None:
    """Refuse a camera that the task lacks. It draws nothing, and so needs no OpenGL."""
    if not camera:
        return
    unfilmed = replace(settings, observation="state")
    with _trying(f"{key}: {task}"), closing(make_env(task, unfilmed)) as env:
        if (model := getattr(env, "model", None)) is None:
            raise Unusable(NO_CAMERAS)
        camera_index(model, camera)


def _try_task(task: str, alike: Sequence[Settings]) -> list[str]:
    """Gives warnings. One of ours needs only its arguments tried."""
    is_ours, settings = family_of(task).is_built_in, alike[-1]
    # Ours are not filmed here, since Mesa can clash with a torch that this process may load.
    is_plain = not settings.arguments("task") and settings.agent != "drq"
    if is_ours and (is_plain or settings.observation == "pixels"):
        return []
    with _trying(f"tasks: {task}"):
        sample = random_rows(task, settings)
        warnings = [] if is_ours else list(_try_environment(task, settings, sample.rows))
    for each in alike:
        _require_suited_parts(task, each, sample)
    return warnings


def _require_suited_parts(source: str, settings: Settings, sample: Sample) -> None:
    """Refuse those of ours that cannot take such observations."""
    rows, _, pictures = sample
    if pictures:
        if problem := next(of_pictures(settings, pictures.shortest_side), None):
            raise BadInput(f"{problem} ({source} has pictures)")
    elif settings.agent == "drq":
        raise BadInput(
            f"agent: drq learns from pictures, and {source} has none; set observation to pixels "
            f"for its camera. {WHAT_A_PICTURE_IS}"
        )
    most = learner_kind(settings).most_inputs
    inputs = rows.observation.shape[1] + rows.action.shape[1]
    if most and inputs > most and labeller_of(settings).gives_labels:
        raise BadInput(
            f"reward.learner: {settings.reward.learner} takes at most {most:,} numbers in an "
            f"observation and an action, and {source} has {inputs:,}; use ensemble"
        )


def _try_environment(task: str, settings: Settings, rows: Transitions) -> Iterator[str]:
    if settings.data:  # It is only evaluated in.
        settings = replace(settings, labeller="none")
    labeller = labeller_of(settings)
    yield from _try_seeding(task, settings, rows)
    with closing(make_env(task, settings)) as env:
        yield from env.warnings
        seconds = settings.agent_steps(settings.rounds.segment_steps) * env.agent_step_seconds
    if labeller.needs_clips and seconds < _SHORTEST_CLIP:
        yield f"a clip lasts {seconds:.2g} s, which is hard to judge; raise rounds.segment_steps"
    if labeller.needs_task_reward and not settings.data and not rows.true_reward.any():
        yield "its reward was 0 all through a short trial; if it has none, set labeller to human"
    if labeller.needs_clips:
        stills(task, settings, 32, cut_scene(task, rows, 1, 1), count=1, apart=1)


class _Difference(IntEnum):
    """How far episodes that were played again are from the first time."""

    NONE = 0
    UNSEEN = 1  # In their rewards or their last digits, which no clip shows.
    VISIBLE = 2


def _try_seeding(task: str, settings: Settings, rows: Transitions) -> Iterator[str]:
    """Whether the seed and the actions decide an episode, and whether the seed matters at all.

    Gymnasium's `check_env` compares only a first step, and refuses environments that work here.
    """
    needs_clips = labeller_of(settings).needs_clips
    again = random_rows(task, settings).rows
    columns = zip(vars(rows).values(), vars(again).values(), strict=True)
    if not all(np.array_equal(flat(a), flat(b), equal_nan=True) for a, b in columns):
        fault = "the same seed and actions gave another episode"
        remedy = "call super().reset(seed=seed) in reset(), and draw only on self.np_random"
        if needs_clips:
            raise Unusable(f"{fault}, so clips cannot be drawn; {remedy}")
        yield f"{fault}, so a resumed run will differ from an unbroken one; {remedy}"
        return
    with closing(make_env(task, settings)) as env:
        _play_an_episode(env, settings)
        difference = _play_again(env, settings, rows)
        if not difference:
            if not _seeds_matter(env, settings, rows):
                yield (
                    "every seed gave the same episode; unless it is meant to have a fixed start, "
                    "draw on self.np_random after super().reset(seed=seed)"
                )
            return
        normaliser = _normaliser(env)
    fault = "an episode depends on those before it"
    cause = _cause(task, settings, rows, normaliser)
    if needs_clips and difference is _Difference.VISIBLE:
        raise Unusable(f"{fault}, so clips cannot be drawn; {cause}")
    yield f"{fault}, so each stage starts afresh and `pbrl play` may give other returns; {cause}"


def _play_an_episode(env: Env, settings: Settings) -> None:
    """To its end, since that is where a curriculum moves on."""
    limit = settings.time_limit(env.has_time_limit)
    agent_steps = settings.agent_steps(min(limit, _LONGEST_EPISODE))
    env.reset(0)
    for action in env.actions.sample(agent_steps, np.random.default_rng(0)):
        step = env.step(action)
        if step.terminal or step.truncated:
            break


def _play_again(env: Env, settings: Settings, rows: Transitions, shift: int = 0) -> _Difference:
    """Repeat the actions of `rows`, with `shift` added to each episode's seed."""
    worst = _Difference.NONE
    last = settings.agent_steps(settings.time_limit(env.has_time_limit)) - 1
    for row, age in enumerate(rows.row - rows.episode):
        if age == 0:
            start = env.reset(int(rows.episode_seed[row]) + shift)
            worst = max(worst, _compared(start, rows.observation[row]))
        step = env.step(rows.action[row])
        worst = max(worst, _compared(step.observation, rows.next_observation[row]))
        ends = step.terminal, step.truncated or age == last
        if worst is _Difference.VISIBLE or ends != (rows.terminal[row], rows.truncated[row]):
            return _Difference.VISIBLE
        if np.isfinite(step.reward) and step.reward != rows.true_reward[row]:
            worst = _Difference.UNSEEN
    return worst


def _compared(observation: np.ndarray, before: np.ndarray) -> _Difference:
    if np.array_equal(flat(observation), newest(before, observation)):
        return _Difference.NONE
    return _Difference.UNSEEN if looks_alike(observation, before) else _Difference.VISIBLE


def _seeds_matter(env: Env, settings: Settings, rows: Transitions) -> bool:
    stretches = [rows[:_OPENING]] * _OTHER_SEEDS + [rows]
    return any(_play_again(env, settings, each, shift) for shift, each in enumerate(stretches, 1))


def _normaliser(env: Env) -> str | None:
    """The name of a wrapper of it that keeps running statistics, as Gymnasium names those."""
    return next((name for name in getattr(env, "wrappers", ()) if "Normalize" in name), None)


def _cause(task: str, settings: Settings, rows: Transitions, normaliser: str | None) -> str:
    """The likeliest reason that a used environment acts otherwise than a new one."""
    if normaliser:
        return f"{normaliser} keeps its statistics across resets: scale by constants instead"
    with closing(make_env(task, settings)) as env:
        if _play_again(env, settings, rows, shift=1):
            return "it seems to keep state across resets: set all of that anew in reset()"
    return (
        "it seems to ignore the seed of reset(): draw on self.np_random after "
        "super().reset(seed=seed), and set all other state anew there"
    )
