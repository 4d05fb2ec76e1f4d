"""What `data` and `start.replay` name: read in any format, and checked against the task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from orchestrator.datasets import lerobot_sets, minari_sets, parquet_sets, picture_sets, video_files
from orchestrator.datasets.recorded import Recorded, Simulator, numbered, require_small
from orchestrator.errors import BadInput, quoted
from orchestrator.spec.usage import features
from pbrl.agents import agent_kind
from pbrl.data.dataset import Dataset
from pbrl.data.transitions import Transitions
from pbrl.envs import family_of, listed_tasks
from pbrl.envs.actions import UNBOUNDED, ActionSpace, action_space
from pbrl.labellers import labeller_of
from pbrl.plugins import is_plugin
from pbrl.settings import Settings
from pbrl.settings.declaring import Feature

_SLACK = 1e-4  # Of an action's range: what rounding may have put beyond its bounds.
_MOST_CHOICES = 100  # Whole numbers over a wider range are a motor's setting, not a choice.


@dataclass(frozen=True)
class Episodes:
    """A set that has been read and checked."""

    path: Path
    dataset: Dataset  # Its `shown_by` is a task, or None. Videos are yet to be stored.
    actions: ActionSpace
    file_rows: np.ndarray  # (rows,): the number of each in the set, which labels refer to
    videos: video_files.VideoFiles | None = None
    camera: str | None = None
    why_unseen: str | None = None  # Why no clips can be made of it.
    warnings: Sequence[str] = ()


def is_there(path: Path) -> bool:
    """Whether the path names a file, a folder or a local Minari data set."""
    return path.exists() or minari_sets.locate(path) is not None


def read(path: Path, simulator: Simulator | None, settings: Settings) -> Episodes:
    """The set of `data`. Raises BadInput unless it is whole episodes, and suits any simulator."""
    found = _recorded(path, simulator, settings)
    _require_whole_episodes(path, found)
    if settings.observation == "pixels" and not found.pictures:
        if not found.video:
            raise BadInput(f"{path}: has neither pictures nor videos; set observation to state")
        files = video_files.locate(
            _folder(path), found, np.roll(np.logical_or(*_ends(found)), 1).cumsum()
        )
        found = picture_sets.from_videos(path, found, files, settings.pixels.size)
    return _with_footage(_checked(path, found, simulator, settings), found, simulator)


def read_rows(path: Path) -> Episodes:
    """The same for a fit alone, which has no task, shows no clips and holds no action."""
    found = _recorded(path, None, None)
    _require_whole_episodes(path, found)
    return _checked(path, found, None, Settings())


def require_suited(
    path: Path, dataset: Dataset, why_unseen: str | None, settings: Settings
) -> list[str]:
    """Refuse a condition that needs more of its `data` than that has. Gives warnings."""
    rows, has, warnings = dataset.rows, features(settings), []
    if np.isnan(rows.true_reward[0]) and Feature.TASK_REWARD in has:
        if Feature.ROUNDS in has:
            raise BadInput(
                f"{path}: has no column reward, which the labeller {settings.labeller} judges by; "
                "set labeller to human or model, or give start.labels and set rounds.count to 0"
            )
        if Feature.LABELS not in has and agent_kind(settings).needs_reward:
            if settings.has_sac or not is_plugin(settings.agent):
                raise BadInput(_no_reward(path))
            # It may only imitate.
            warnings.append(f"{path}: has no column reward, so {settings.agent} gets rewards of 0")
    if Feature.CLIPS in has and why_unseen:
        raise BadInput(f"{path}: the labeller {settings.labeller} needs clips, but {why_unseen}")
    if Feature.ROUNDS in has:
        # Else segments would run on into the next episode. After a true end they have its rest.
        lasts = np.flatnonzero(np.diff(rows.episode, append=-1))
        lengths = np.where(rows.terminal[lasts], len(rows), np.diff(lasts, prepend=-1))
        most = np.sort(lengths.repeat(np.diff(lasts, prepend=-1)))[len(rows) // 2]
        most = min(most, len(rows) - 1)
        if settings.agent_steps(settings.rounds.segment_steps) > most:
            raise BadInput(
                f"{path}: most of its episodes are shorter than a segment; set "
                f"rounds.segment_steps to {most * settings.action_repeat:,} or fewer"
            )
    return warnings


def start_replay(path: Path, simulator: Simulator, settings: Settings) -> dict[str, np.ndarray]:
    """The columns of `GIVEN_REPLAY`. Raises BadInput unless the transitions suit this run."""
    found = _recorded(path, simulator, settings)
    if found.next_observation is None:
        _require_whole_episodes(path, found)
    rows = _checked(path, found, simulator, settings).dataset.transitions()
    if len(rows) + settings.agent_steps(settings.explore.steps) > settings.agent_steps(
        settings.sac.replay_steps
    ):
        raise BadInput(
            f"{path}: its {len(rows):,} rows and the exploration overfill the replay; raise "
            f"sac.replay_steps to {len(rows) * settings.action_repeat + settings.steps:,}"
        )
    if found.reward is None and not labeller_of(settings).gives_labels:
        raise BadInput(_no_reward(path))
    if found.next_observation is not None:  # A stored copy has the file's own last flag.
        rows.truncated[-1] = found.truncated is not None and found.truncated[-1]
    return {
        "observation": rows.observation,
        "action": rows.action,
        "next_observation": rows.next_observation,
        "true_reward": np.nan_to_num(rows.true_reward),
        "terminal": rows.terminal,
        "truncated": rows.truncated,
    }


def _no_reward(path: Path) -> str:
    return f"{path}: has no column reward, which a run with labeller: none learns from"


def _recorded(path: Path, simulator: Simulator | None, settings: Settings | None) -> Recorded:
    if lerobot_sets.is_one(path):
        found = lerobot_sets.read(
            path, settings.page.camera if settings and settings.data else None
        )
    elif path.suffix != ".parquet" and (folder := minari_sets.locate(path)):
        if simulator and settings and settings.action_repeat != 1:
            raise BadInput(f"{path}: Minari has an action for every step; set action_repeat to 1")
        found = minari_sets.read(folder, simulator)
    elif path.is_file():
        found = parquet_sets.read(path, simulator.task if simulator else None)
    else:
        raise BadInput(
            f"{quoted(path)} is no Parquet file, no LeRobot folder with meta/info.json, and no "
            "Minari data set on this machine"
        )
    if simulator and found.task not in (None, simulator.task):
        raise BadInput(f"{path} is a replay of {quoted(found.task)}, and not of {simulator.task}")
    if settings and found.action_repeat not in (None, settings.action_repeat):
        raise BadInput(
            f"{path} was recorded with action_repeat: {found.action_repeat}, and this spec has "
            f"{settings.action_repeat}"
        )
    if found.reward is not None and np.isnan(found.reward).all():  # As a task without one gives.
        return replace(found, reward=None)
    return found


def _ends(found: Recorded) -> tuple[np.ndarray, np.ndarray]:
    """Where the task ended, and where an episode stops for any other reason."""
    never = np.zeros(len(found.row), bool)
    terminal = never if found.terminated is None else found.terminated
    stops = np.append(np.diff(found.episode.number) != 0 if found.episode else never[1:], True)
    return terminal, (stops & ~terminal) | (never if found.truncated is None else found.truncated)


def _require_whole_episodes(path: Path, found: Recorded) -> None:
    """Rows are not sorted here, since labels refer to their places in the file."""
    if not found.episode and found.terminated is None and found.truncated is None:
        raise BadInput(
            f"{path}: does not say where its episodes end; add a column episode, or terminated "
            "and truncated"
        )
    goes_on = ~np.logical_or(*_ends(found))[:-1]
    if found.episode:
        number, text = found.episode.number, found.episode.text
        if (number < 0).any():
            raise BadInput(f"{path}: episode is empty in row {found.row[number.argmin()]:,}")
        for wrong, fault in (
            (np.diff(number) < 0, "comes back in row {:,}; sort the rows by episode and by time"),
            ((np.diff(number) == 0) & ~goes_on, "goes on in row {:,}, after a row that ends it"),
        ):
            if wrong.any():
                place = wrong.argmax() + 1
                name = quoted(text[number[place]])
                raise BadInput(f"{path}: episode {name} {fault.format(found.row[place])}")
    if found.step is not None and (back := goes_on & (np.diff(found.step) < 0)).any():
        raise BadInput(
            f"{path}: the count of steps goes back within an episode, in row "
            f"{found.row[back.argmax() + 1]:,}; sort the rows by time, and mark each episode's end"
        )


def _checked(
    path: Path, found: Recorded, simulator: Simulator | None, settings: Settings
) -> Episodes:
    if simulator and not simulator.parts:
        found = _in_task_s_order(found, simulator)
    if bool(found.pictures) != bool(simulator.parts if simulator else found.pictures):
        has = (
            "has pictures, and the task has none" if found.pictures else "lacks the task's pictures"
        )
        raise BadInput(f"{path}: {has}; see the setting observation")
    # Every preset but `offline` names a task, which the user may never have thought of.
    remedy = "; name its own task in `tasks`, or none with the preset offline"
    _require_sound(path, found, simulator, remedy if simulator and settings.data else "")
    actions = simulator.actions if simulator else _own_actions(path, found)
    terminal, truncated = _ends(found)
    following = found.next_observation
    if following is None:
        if (settings.data or simulator) and (truncated & ~terminal).all():
            raise BadInput(
                f"{path}: each episode is cut off after one row, so nothing says what an action "
                "led to; add a column next_observation, or terminated"
            )
        following = found.observation[np.arange(len(terminal)) + ~(terminal | truncated)]
    reward = np.full(len(terminal), np.nan) if found.reward is None else found.reward
    rows = Transitions.of_episodes(
        observation=found.observation,
        action=_scaled(path, found, actions),
        next_observation=following,
        true_reward=reward.astype(float),
        terminal=terminal,
        truncated=truncated,
    )
    firsts, size = np.unique(rows.episode), found.observation.shape[1]
    names = found.input_names
    if actions.discrete:
        names = [*names[:size], *numbered(names[size], actions.size)]
    pictures = None
    if found.pictures:
        rows, pictures = picture_sets.stacked(path, found, rows, simulator, settings.pixels.frames)
        names = ["pixels", *names[size:]]
    dataset = Dataset(
        rows,
        actions.bounds,
        actions.discrete,
        input_names=simulator.input_names if simulator else names,
        episode_names=(
            [found.episode.text[each] for each in found.episode.number[firsts] if each >= 0]
            if found.episode
            else [*map(str, range(len(firsts)))]
        ),
        has_last_observations=found.next_observation is not None,
        pictures=pictures,
    )
    return Episodes(path, dataset, actions, found.row)


def _in_task_s_order(found: Recorded, simulator: Simulator) -> Recorded:
    """Columns that are named for the keys of the task's Dict may come in any order."""
    size, following = found.observation.shape[1], found.next_observation
    for part, columns in (
        (slice(size), {"observation": found.observation, "next_observation": following}),
        (slice(size, None), {"action": found.action}),
    ):
        theirs, ours = list(found.input_names[part]), list(simulator.input_names[part])
        if theirs != ours and sorted(theirs) == sorted(ours):
            order = [theirs.index(name) for name in ours]
            fitting = {k: v for k, v in columns.items() if v is not None and len(v.T) == len(order)}
            found = replace(found, **{k: v[:, order] for k, v in fitting.items()})  # type: ignore[arg-type]
    return found


def _require_sound(path: Path, found: Recorded, simulator: Simulator | None, remedy: str) -> None:
    """Each column has the size that it must have, and holds only numbers."""
    size, there = found.observation.shape[1], "an observation has"
    sizes = {"next_observation": size}
    if simulator:
        actions, there = simulator.actions, f"in {simulator.task} it has"
        sizes = dict.fromkeys(["observation", "next_observation"], simulator.observation_size)
        sizes["action"] = 1 if actions.discrete else actions.size
    for name in ("observation", "next_observation", "action", "reward", "pose"):
        if (column := getattr(found, name)) is None:
            continue
        if name in sizes and column.shape[1] != sizes[name]:
            raise BadInput(
                f"{path}: each {name} has {column.shape[1]} numbers, and {there} {sizes[name]}"
                + remedy * (name == "observation")
            )
        if not (is_sound := np.isfinite(column).all(tuple(range(1, column.ndim)))).all():
            row = found.row[is_sound.argmin()]
            raise BadInput(f"{path}: {name} has an empty cell, NaN or infinity in row {row:,}")


def _own_actions(path: Path, found: Recorded) -> ActionSpace:
    """With no simulator: the bounds that the set declares, or else those of what it holds."""
    given = found.action
    bounds = np.stack([given.min(0), given.max(0)]).astype(float)
    if found.bounds is not None and found.bounds.shape == bounds.shape:
        bounds = np.where(abs(found.bounds) < UNBOUNDED, found.bounds, bounds)
    discrete = found.discrete
    if discrete is None:
        is_whole = given.shape[1] == 1 and (given == given.round()).all()
        discrete = bool(is_whole and np.ptp(bounds) < _MOST_CHOICES)
    if discrete:
        require_small(path, len(given) * int(np.ptp(bounds) + 1))
    return action_space(bounds, discrete=discrete)


def _scaled(path: Path, found: Recorded, actions: ActionSpace) -> np.ndarray:
    """From the task's units to an agent's."""
    given, slack = found.action, _SLACK * (actions.high - actions.low)
    wrong = (given < actions.low - slack) | (given > actions.high + slack)
    if actions.discrete:
        wrong |= given != given.round()
    if wrong.any():
        row, place = np.argwhere(wrong)[0]
        kind = "whole numbers" if actions.discrete else "numbers"
        raise BadInput(
            f"{path}: the action of row {found.row[row]:,} holds {given[row, place]:g}, and the "
            f"task takes {kind} from {actions.low[place]:g} to {actions.high[place]:g}"
        )
    scaled = actions.from_task(given[:, 0] if actions.discrete else given)
    return np.asarray(scaled.clip(-1, 1), np.float32)


def _folder(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _with_footage(episodes: Episodes, found: Recorded, simulator: Simulator | None) -> Episodes:
    """With what clips are made of. Only a condition that needs them is refused without."""
    path, dataset = episodes.path, episodes.dataset
    if found.video:
        try:
            videos = video_files.locate(_folder(path), found, dataset.rows.episode)
        except BadInput as error:
            warning = f"{path}: its videos are left out, since {error}"
            return replace(episodes, why_unseen=str(error), warnings=[warning])
        dataset = replace(dataset, rows=replace(dataset.rows, pose=videos.pose))
        return replace(episodes, dataset=dataset, videos=videos, camera=found.camera)

    task = simulator.task if simulator else found.task
    if found.pose is None or found.episode_seed is None:
        why = "it has no videos, and not the stored states of `pbrl export --replay`"
    elif not task or not (simulator or _is_built_in(task)):  # No file may name code to run.
        why = "its stored states can be drawn only by their task; name that in `tasks`"
    elif simulator and found.pose.shape[1] != simulator.pose_size:
        why = f"its column pose is not that of {task}"
    else:
        rows = replace(dataset.rows, pose=found.pose, episode_seed=found.episode_seed)
        dataset = replace(dataset, rows=rows, shown_by=task)
        return replace(episodes, dataset=dataset, why_unseen=family_of(task).missing())
    if dataset.pictures:
        return replace(episodes, dataset=replace(dataset, shown_by=dataset.pictures))
    return replace(episodes, why_unseen=why)


def _is_built_in(task: str) -> bool:
    return task in listed_tasks() and family_of(task).is_built_in
