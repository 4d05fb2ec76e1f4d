"""Data sets as a user would record them. Each frame of a video shows the number of its row."""

from dataclasses import replace

import av
import numpy as np
import pandas as pd

from orchestrator.lifecycle import start_files
from pbrl.data.dataset import NO_SIMULATOR
from pbrl.settings.keys import flatten, unflatten
from tests.support import tiny_spec

BITS, FPS = 10, 10
_SPEC = tiny_spec()


def copies_of(path, task=NO_SIMULATOR, **changes):
    """What the store would get for the tiny experiment's condition "a", with these as its data."""
    (tiny,) = _SPEC.settings.values()
    settings = unflatten(flatten(tiny) | {"data": path and str(path)} | changes)
    return start_files.read(replace(_SPEC, settings={(task, "a"): settings}), None)


def episodes_table(episodes=4, length=30, seed=0):
    """The first number of an observation is the row's, in thousands. The second is its reward."""
    generator, rows = np.random.default_rng(seed), episodes * length
    quality = generator.permutation(np.linspace(-1, 1, episodes)).repeat(length)
    observation = np.c_[np.arange(rows) / 1000, quality, generator.normal(size=rows)]
    return pd.DataFrame(
        {
            "episode": np.arange(episodes).repeat(length),
            "observation": list(observation.astype(np.float32)),
            "action": list(generator.uniform(-2, 2, (rows, 1)).astype(np.float32)),
            "reward": quality,
        }
    )


def write_video(path, numbers, fps=FPS, codec="libx264"):
    """Twice as wide as high, with a black or a white stripe for each bit of a frame's number."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as video:
        stream = video.add_stream(codec, fps, {"g": "12"})
        stream.width, stream.height = 16 * BITS, 8 * BITS
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number in numbers:
            stripes = (255 * (number >> np.arange(BITS) & 1)).astype(np.uint8).repeat(16)
            picture = np.tile(stripes[:, None], (stream.height, 1, 3))
            video.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        video.mux(stream.encode())


def with_videos(table, folder):
    """The table with a video for each episode, which is written into the folder."""
    names = "videos/" + table.episode.astype(str) + ".mp4"
    for name, rows in table.groupby(names):
        write_video(folder / name, rows.index)
    return table.assign(video=names, video_seconds=table.groupby("episode").cumcount() / FPS)


def number_in(frame):
    """Of a frame of such a video, at any size."""
    middles = ((np.arange(BITS) + 0.5) / BITS * frame.shape[1]).astype(int)
    return int((frame[len(frame) // 2, middles, 0] > 128) @ 2 ** np.arange(BITS))
