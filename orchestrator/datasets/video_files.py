"""Finding the videos that a set names, and checking that they show all of its rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchestrator.datasets.recorded import Recorded
from orchestrator.errors import BadInput, quoted
from pbrl.envs import videos
from pbrl.plugins import Unusable

_SLACK = 0.25  # Seconds by which a recording of rows may outlast its video.
_PAUSE = 5  # A gap of so many usual ones between two rows says nothing of their rate.


@dataclass(frozen=True)
class VideoFiles:
    """Where each row of a set can be seen."""

    paths: list[Path]
    formats: list[str]
    pose: np.ndarray  # (rows, 2): the number of the video, and the seconds into it
    row_seconds: float


def locate(folder: Path, found: Recorded, episode: np.ndarray) -> VideoFiles:
    """Raises BadInput unless each row has a moment in a video within the set's `folder`."""
    assert found.video
    number, seconds = found.video.number, found.video_seconds
    if seconds is None:
        raise BadInput("it has a column video, and no video_seconds")
    gaps, goes_on = np.diff(seconds), (np.diff(episode) == 0) & (np.diff(number) == 0)
    for wrong, fault in (
        (number < 0, "video is empty"),
        (~(np.isfinite(seconds) & (seconds >= 0)), "video_seconds is empty or below 0"),
        (np.append(False, goes_on & (gaps < 0)), "video_seconds goes back within an episode"),
    ):
        if wrong.any():
            raise BadInput(f"{fault} in row {found.row[wrong.argmax()]:,}")
    gaps = gaps[goes_on]
    if not gaps.any():
        raise BadInput("video_seconds never rises; it must be each row's own time in its video")

    # Hugging Face's cache has links, for the tables and the videos alike, into one other folder.
    roots = folder.resolve(), found.files[0].resolve().parent
    firsts, latest = np.unique(number, return_index=True)[1], np.zeros(len(found.video.text))
    np.maximum.at(latest, number, seconds)
    paths, formats = [], []
    for place, name in enumerate(found.video.text):
        where = f"the video {quoted(name)} of row {found.row[firsts[place]]:,}"
        path, kind = _inside(folder, roots, name, where)
        try:
            with path.open("rb") as file:
                length = videos.duration(file, kind)
        except (OSError, Unusable) as error:
            raise BadInput(f"{where} cannot be read ({error})") from None
        if latest[place] > length + _SLACK:
            late = np.argmax((number == place) & (seconds > length + _SLACK))
            raise BadInput(
                f"video_seconds is {seconds[late]:g} in row {found.row[late]:,}, and "
                f"{quoted(name)} lasts {length:g} s"
            )
        paths.append(path)
        formats.append(kind)
    usual = gaps[gaps < _PAUSE * np.median(gaps[gaps > 0])].mean()
    return VideoFiles(paths, formats, np.column_stack([number, seconds]), float(usual))


def _inside(folder: Path, roots: tuple[Path, ...], name: str, where: str) -> tuple[Path, str]:
    """A video's file and its format. A set from elsewhere must not show people any other file."""
    given = Path(name.strip().replace("\\", "/"))
    if not (kind := videos.FORMATS.get(given.suffix.lower())):
        raise BadInput(f"{where} is none of {', '.join(videos.FORMATS)}")
    try:
        path = (folder / given).resolve()
        is_inside = any(map(path.is_relative_to, roots))
        if is_inside and path.is_file():
            return path, kind
    except (OSError, ValueError, RuntimeError):  # A null byte, a loop of links, too long a name.
        is_inside = True
    raise BadInput(f"{where} is {'no file in' if is_inside else 'outside'} {roots[0]}")
