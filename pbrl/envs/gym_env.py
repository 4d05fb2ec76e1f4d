"""A Gymnasium environment with flat observations, actions in [-1, 1] and seeded episodes."""

import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, wraps
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageOps

from pbrl import plugins
from pbrl.compute.viewpoints import NO_CAMERAS, camera_index
from pbrl.data.pictures import WHAT_A_PICTURE_IS, as_pieces, first_picture
from pbrl.envs.actions import UNBOUNDED, ActionSpace, action_space
from pbrl.envs.base import Env, Step
from pbrl.envs.scenes import Scene, looks_alike
from pbrl.plugins import Unusable, metrics
from pbrl.plugins.arguments import call_with, fitted
from pbrl.plugins.part import seed_globals

MOST_NUMBERS = 10_000  # In an observation or an action.
MOST_PIXEL_BYTES = 2**20  # In the pictures of one moment.

_COUNTED = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_FRAMES_A_SECOND = 30  # Where the environment does not say.
_SHORTEST_STEP, _LONGEST_STEP = 1e-3, 0.5  # Seconds. Beyond them, nobody watches at true speed.


class GymEnv(Env):
    """Adapts what `make(drawn)` gives. With `pixels`, it is drawn at about that size.

    A Box of bytes with three axes is a picture. So is one with two, with `grey` or if it is too
    large to be taken as numbers.
    """

    def __init__(
        self,
        task: str,
        make: Callable[[bool], Any],
        action_repeat: int,
        pixels: int = 0,
        grey: bool = False,
    ) -> None:
        self._task = task
        self._action_repeat = action_repeat
        seed_globals(0)  # What it draws while it is made must be the same in every stage.
        self._gym = make(pixels > 0)
        if hasattr(self._gym, "num_envs") and not isinstance(self._gym, gymnasium.Env):
            raise Unusable(
                f"{task} gives a vector environment; give a single one, and set rollout.envs to "
                "the number of copies and rollout.workers to the actors that step them"
            )
        if not isinstance(self._gym, gymnasium.Env):
            raise Unusable(
                f"{task} must give a gymnasium.Env; it gave a {type(self._gym).__name__}"
            )
        self._renderer: Any = getattr(self._gym.unwrapped, "mujoco_renderer", None)
        self._observation_space = self._gym.observation_space
        self._action_space = self._gym.action_space
        self.parts = picture_parts(self._observation_space, grey=grey)
        _require_supported(self._observation_space, self._action_space, self.parts)
        if pixels and self._renderer and not self.parts:  # Its own pictures must stay as they are.
            _draw_plainly(self._gym.unwrapped, pixels)
        self.agent_step_seconds = _step_seconds(self._gym) * action_repeat
        self.actions = self._adapt_actions()
        self.has_time_limit = "TimeLimit" in self.wrappers

    def reset(self, seed: int) -> np.ndarray:
        seed_globals(seed)
        self._take_canvas()
        found = self._gym.reset(seed=seed)
        if not isinstance(found, tuple) or len(found) != 2 or not isinstance(found[1], dict):
            raise Unusable(f"reset() of {self._task} must return an observation and a dictionary")
        return self._observe(found[0])

    def step(self, action: np.ndarray) -> Step:
        # Gymnasium flattens a discrete action to one-hot, which is what we have.
        control = action if self.actions.discrete else self.actions.to_task(action)
        total, success = 0.0, None
        self._take_canvas()
        for _ in range(self._action_repeat):
            found = self._gym.step(spaces.unflatten(self._action_space, control))
            if not isinstance(found, tuple | list) or len(found) != 5:
                raise Unusable(f"step() of {self._task} must return five values, as in Gymnasium")
            observation, reward, terminal, truncated, info = found
            total += _read_reward(reward)
            terminal = _read_flag(terminal, "terminated")
            truncated = _read_flag(truncated, "truncated")
            metrics.log_info(info)
            if (solved := _read_success(info)) is not None:
                success = success or solved
            if terminal or truncated:
                break
        return Step(self._observe(observation), total, terminal, truncated, success)

    def pose(self) -> np.ndarray:
        """It has none to give. A moment is drawn again by playing its episode again."""
        return np.zeros(1)

    def input_names(self) -> list[str]:
        observed = ["pixels"] if self.parts else flat_names(self._observation_space, "observation")
        return [*observed, *flat_names(self._action_space, "action")]

    def close(self) -> None:
        self._take_canvas()
        self._gym.close()

    @property
    def model(self) -> Any:
        """MuJoCo's own `MjModel`, if it is one of Gymnasium's MuJoCo tasks, or else None."""
        return self._gym.unwrapped.model if self._renderer else None

    @property
    def wrappers(self) -> list[str]:
        """The names of its wrappers' classes, from the outermost."""
        names, layer = [], self._gym
        while isinstance(layer, gymnasium.Wrapper):
            names.append(type(layer).__name__)
            layer = layer.env
        return names

    def look_through(self, camera: str) -> None:
        """Draw its pictures with this camera of its model."""
        if not self._renderer:
            raise Unusable(NO_CAMERAS)
        self._renderer.camera_id = camera_index(self.model, camera)

    def play_again(self, scene: Scene) -> Iterator[None]:
        """Repeat the scene's actions, and pause at each moment that is shown.

        After a true end it stays as it is, so that the clip holds the last frame.
        """
        for row, action in enumerate(scene.action):
            if scene.begins[row]:
                observation, has_ended = self.reset(int(scene.episode_seed[row])), False
            # Else people would judge one thing, and the reward model learn it of another.
            is_comparable = observation.dtype == scene.observation.dtype  # Not if it was filmed.
            if is_comparable and not looks_alike(observation, scene.observation[row]):
                raise Unusable(
                    "an episode went otherwise when it was played again for its clip; "
                    "the seed of reset() and the actions must decide all that happens"
                )
            if scene.shown[row]:
                yield
            if not has_ended:
                observation, _, has_ended, *_ = self.step(action)

    def picture(self, size: int) -> np.ndarray:
        """This moment as (size, size, 3) bytes."""
        self._take_canvas()
        try:
            frame = np.asarray(self._gym.render())
        except NotImplementedError:
            frame = np.asarray(None)
        if frame.ndim == 0 and self.parts:  # What the agent sees will do.
            frame = first_picture(self.parts, self._latest)
        if frame.shape[2:] not in ((3,), (4,)) or frame.dtype.kind not in "iu":
            raise Unusable(
                f'{self._task} draws no picture; made with render_mode="rgb_array", '
                "its render() must return (height, width, 3) whole numbers from 0 to 255"
            )
        image = Image.fromarray(np.asarray(frame, np.uint8)[..., :3])
        return np.asarray(ImageOps.pad(image, (size, size)))

    def _take_canvas(self) -> None:
        """Gymnasium's MuJoCo tasks draw in whichever OpenGL context is current.

        Once another environment has been closed there is none, and their pictures would be black.
        """
        if viewer := getattr(self._renderer, "viewer", None):
            viewer.make_context_current()

    def _observe(self, value: Any) -> np.ndarray:
        if not self.parts:
            return flat_observation(self._observation_space, value)
        self._latest = pieces_of(self._observation_space, value, self.parts)
        return self._latest

    def _adapt_actions(self) -> ActionSpace:
        space = self._action_space
        if isinstance(space, spaces.Discrete):
            return action_space([[space.start], [space.start + space.n - 1]], discrete=True)
        flat = spaces.flatten_space(space)
        low, high = flat.low.astype(np.float64), flat.high.astype(np.float64)
        no_low, no_high = low < -UNBOUNDED, high > UNBOUNDED
        if (no_low | no_high).any():
            self.warnings = [
                "where an action has no bound it is held to a range of 2; give it bounds"
            ]
        low = np.where(no_low, np.where(no_high, -1, high - 2), low)
        return ActionSpace(low, np.where(no_high, low + 2, high))


def make_gym(name: str, given: Mapping[str, Any], drawn: bool, *, registered: bool) -> Any:
    """Call `module:name`, or with `registered`, make an `ID` or `module:ID` from the registry."""
    # pygame would greet on standard output, and look for a screen and a sound card.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    options = {}
    if drawn:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        options["render_mode"] = "rgb_array"
    module, _, last = name.rpartition(":")
    if module and (not registered or hasattr(plugins.module(module), last)):
        make = plugins.load(name)
        ours = options if _takes_render_mode(make) else {}
        return call_with(make, "task", name, given, ours=ours)
    try:
        return _make_registered(last, given, options)
    except gymnasium.error.Error as error:
        raise Unusable(" ".join(str(error).split())) from None


def _make_registered(name: str, given: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """The arguments are those of the registered class, and `max_episode_steps`."""
    if not given:
        return gymnasium.make(name, disable_env_checker=True, **options)
    spec = gymnasium.spec(name)
    creator = spec.entry_point
    if isinstance(creator, str):
        creator = gymnasium.envs.registration.load_env_creator(creator)

    def make(max_episode_steps: int | None = None, **arguments: Any) -> Any:
        return gymnasium.make(name, max_episode_steps, disable_env_checker=True, **arguments)

    theirs = {key: value for key, value in given.items() if key != "max_episode_steps"}
    ours = {key: value for key, value in given.items() if key == "max_episode_steps"}
    ours = fitted(make, "task", name, ours) | dict(options)
    # With its signature, so that names and types are checked against the class's own.
    checked = wraps(creator, assigned=(), updated=())(partial(make))
    return call_with(checked, "task", name, theirs, ours=ours, optional=spec.kwargs)


def _takes_render_mode(make: Callable[..., Any]) -> bool:
    taken = inspect.signature(make).parameters.values()
    return any(each.name == "render_mode" or each.kind == each.VAR_KEYWORD for each in taken)


def _step_seconds(gym: Any) -> float:
    seconds = getattr(gym.unwrapped, "dt", None)
    if isinstance(seconds, float) and _SHORTEST_STEP <= seconds <= _LONGEST_STEP:
        return seconds
    return max(1 / float(gym.metadata.get("render_fps") or _FRAMES_A_SECOND), _SHORTEST_STEP)


def _draw_plainly(env: Any, pixels: int) -> None:
    """For Gymnasium's MuJoCo tasks, as `gl.Canvas` does for the suite's."""
    model, renderer = env.model, env.mujoco_renderer
    renderer.width = renderer.height = pixels
    model.vis.global_.offwidth = model.vis.global_.offheight = pixels
    model.vis.quality.offsamples = 0
    model.light_castshadow[:] = model.mat_reflectance[:] = 0


def _leaves(space: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for inner in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _leaves(inner)
    else:
        yield space


def picture_parts(space: Any, *, grey: bool) -> tuple[tuple[int, ...], ...]:
    """`Pictures.parts` of an observation space, or nothing if it has no picture."""

    def part(leaf: Any) -> tuple[int, ...]:
        if isinstance(leaf, spaces.Box) and leaf.dtype == np.uint8:
            may_be_grey = grey or math.prod(leaf.shape) > MOST_NUMBERS
            if len(leaf.shape) in ((2, 3) if may_be_grey else (3,)):
                return tuple(leaf.shape)
        return (spaces.flatdim(leaf) if isinstance(leaf, (spaces.Box, *_COUNTED)) else 0,)

    parts = tuple(map(part, _leaves(space)))
    return parts if any(len(each) > 1 for each in parts) else ()


def _require_supported(observations: Any, actions: Any, parts: Sequence[tuple[int, ...]]) -> None:
    for space in () if isinstance(actions, spaces.Discrete) else _leaves(actions):
        if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
            raise Unusable(
                f"its actions are {str(actions)[:80]}; they may be one Discrete, a Box of floats, "
                "or a Dict or Tuple of such Boxes"
            )
    for space in _leaves(observations):
        if not isinstance(space, (spaces.Box, *_COUNTED)):
            raise Unusable(
                f"its observations hold a {type(space).__name__}; they may be Box, Discrete, "
                "MultiDiscrete or MultiBinary, or a Dict or Tuple of those"
            )
    if (pixels := sum(math.prod(each) for each in parts if len(each) > 1)) > MOST_PIXEL_BYTES:
        raise Unusable(
            f"its pictures have {pixels:,} bytes, and the limit is {MOST_PIXEL_BYTES:,}; make them "
            "smaller, as with Gymnasium's ResizeObservation"
        )
    numbers = spaces.flatdim(observations) - pixels
    for kind, size in (("observations", numbers), ("actions", spaces.flatdim(actions))):
        if size > MOST_NUMBERS or not (size or (parts and kind == "observations")):
            raise Unusable(
                f"its {kind} have {size:,} numbers; they may have 1 to {MOST_NUMBERS:,}"
                + f", besides pictures. {WHAT_A_PICTURE_IS}" * (kind == "observations")
            )


# Reading what a Gymnasium environment returns, and refusing what would be misread.


def flat_observation(space: Any, value: Any, where: str = "observation") -> np.ndarray:
    """What `spaces.flatten` gives, as float32. Raises Unusable, naming the part at fault.

    That function casts, wraps and drops whatever does not fit, without a word. So a value that it
    would change is refused. One that is merely beyond a Box's bounds is kept whole, and passes.
    """
    return np.concatenate(list(_flat_leaves(space, value, where)), dtype=np.float32)


def pieces_of(space: Any, value: Any, parts: Sequence[tuple[int, ...]]) -> np.ndarray:
    """The same of an observation with pictures, which stay bytes: a piece for each part."""
    leaves = zip(_flat_leaves(space, value, "observation"), parts, strict=True)
    return as_pieces(*(each if len(part) > 1 else each.astype(np.float32) for each, part in leaves))


def _flat_leaves(space: Any, value: Any, where: str) -> Iterator[np.ndarray]:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        yield _numbers(space, value, where)
        return
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping):
            raise Unusable(f"its {where} is {_described(value)}, and its space is a Dict")
        if missing := [key for key in space.spaces if key not in value]:
            raise Unusable(f"its {where} lacks the key {missing[0]!r}, which its space has")
        parts = [(inner, value[key], f"{where}[{key!r}]") for key, inner in space.spaces.items()]
    elif isinstance(space, spaces.Tuple):
        if not (isinstance(value, tuple | list) or np.ndim(value)) or len(value) != len(space):
            raise Unusable(
                f"its {where} is {_described(value)}, and its space is a Tuple of {len(space)}"
            )
        parts = [(inner, value[at], f"{where}[{at}]") for at, inner in enumerate(space)]
    else:
        choice = _numbers(space, value, where).reshape(space.shape)
        if not space.contains(choice):
            raise Unusable(f"its {where} holds {choice}, which is not in {space}")
        yield np.asarray(spaces.flatten(space, choice))
        return
    for part in parts:
        yield from _flat_leaves(*part)


def _numbers(space: Any, value: Any, where: str) -> np.ndarray:
    """A flat copy in the space's own type, which must hold it."""
    try:
        numbers = np.asarray(value).ravel()
        if numbers.dtype.kind not in "biufc" and value is not None:
            numbers = numbers.astype(np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        numbers = np.asarray(None)
    if numbers.dtype.kind not in "biuf":
        raise Unusable(f"its {where} must be real numbers, and is {_described(value)}")
    if len(numbers) != (size := math.prod(space.shape)):
        raise Unusable(f"its {where} has {len(numbers)} numbers, and its space has {size}")
    is_whole = space.dtype.kind != "f"
    dtype = np.dtype(np.float32) if space.dtype == np.float64 else space.dtype
    with np.errstate(all="ignore"):
        cast = numbers.astype(dtype)
    if not (fits := cast == numbers if is_whole else np.isfinite(cast)).all():
        if not np.isfinite(numbers).all():
            raise Unusable(f"its {where} holds NaN or infinity")
        remedy = "declare a Box of floats" if is_whole else "scale it down"
        raise Unusable(f"its {where} holds {numbers[~fits][0]}, which {dtype} cannot; {remedy}")
    return cast


def flat_names(space: Any, name: str) -> list[str]:
    """For each number that the space is flattened to, such as `observation.goal[2]`."""
    if isinstance(space, spaces.Dict):
        parts = [(inner, f"{name}.{key}") for key, inner in space.items()]
    elif isinstance(space, spaces.Tuple):
        parts = [(inner, f"{name}[{at}]") for at, inner in enumerate(space)]
    else:
        size = spaces.flatdim(space)
        return [name] if size == 1 else [f"{name}[{at}]" for at in range(size)]
    return [each for part in parts for each in flat_names(*part)]


def _read_reward(reward: Any) -> float:
    """As one number, which is NaN for None."""
    if isinstance(reward, float):
        return float(reward)
    if reward is None:
        return math.nan
    try:
        found = np.asarray(reward)
        if found.size == 1 and found.dtype.kind != "c":
            return float(found.astype(np.float64).item())
        several = found.size > 1
    except (TypeError, ValueError, RuntimeError):
        several = False
    if several or isinstance(reward, Mapping):
        remedy = "add its terms up, and put them in info if you need them apart"
    else:
        remedy = "step() returns observation, reward, terminated, truncated, info"
    raise Unusable(f"its reward must be one number, and is {_described(reward)}; {remedy}")


def _read_flag(flag: Any, name: str) -> bool:
    """As one truth value."""
    try:
        return bool(flag)
    except (ValueError, RuntimeError):
        raise Unusable(f"its {name} must be one bool, and is {_described(flag)}") from None


def _read_success(info: Any) -> bool | None:
    """Whether `success` or `is_success` is true in a step's info. None if it has neither."""
    if not isinstance(info, Mapping):
        return None
    given = [info[key] for key in ("success", "is_success") if info.get(key) is not None]
    # An array, of one flag for each goal, is a success when all are.
    return any(bool(np.all(np.asarray(each))) for each in given) if given else None


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size != 1:
        return f"an array of the shape {value.shape}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return " ".join(repr(value).split())[:60]
