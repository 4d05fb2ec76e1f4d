"""docs/offline.md, from a folder of recordings to a policy, with a person in Chromium."""

import io
import re
import runpy
from contextlib import chdir

import av
import numpy as np
import pandas as pd
import torch
from playwright.sync_api import expect

from tests import manual
from tests.commands import until
from tests.labelling import table
from tests.recordings import FPS, episodes_table, number_in, write_video
from tests.support import stages
from tests.workers.browser.test_pages import PLAYING, SHOWN, answered, begun, ready

PAGE = "docs/offline.md"
FEW = ("--set=rounds={count: 2, pairs: 4}", "--set=page={check_every: 0, clip_size: 96}")


def rows_in(clip):
    with av.open(io.BytesIO(bytes(map(int, clip.split(","))))) as video:
        assert video.streams.video[0].average_rate == FPS
        return [number_in(frame.to_ndarray(format="rgb24")) for frame in video.decode(video=0)]


def test_recorded_episodes_are_labelled_ranked_and_learned_from(shell, visit, pbrl, no_tracker):
    recorded = episodes_table(episodes=6, length=30)
    for number, rows in recorded.groupby("episode"):
        write_video(shell.folder / f"recordings/take-{number}.mp4", rows.index)
        arrays = {name: np.stack(rows[name]) for name in ("observation", "action")}
        np.savez(shell.folder / f"recordings/take-{number}.npz", **arrays)
    manual.write_files(PAGE, shell.folder)
    runpy.run_path("describe.py")
    commands = manual.command_lines(PAGE)
    teach, _, export_labels, train, export_policy = (w[1:] for w in commands[:5])

    shell.skip_videos()  # Clips from videos need no OpenGL.
    coordinator = shell.start(*teach, *FEW, "--executor=inline")
    page = begun(visit(until(lambda: re.search(r"Label at: (\S+)", coordinator.out()))[1]))
    expect(page.locator("body")).to_contain_text("nearer to the bowl")
    seen = set()
    for count in range(1, 9):
        ready(page)
        page.evaluate(PLAYING)  # It returns once both play.
        clips = [*map(rows_in, page.evaluate(SHOWN))]
        assert all(rows == [*range(rows[0], rows[0] + 20)] for rows in clips)
        seen.add(frozenset(rows[0] for rows in clips))
        left, right = (recorded.reward[rows].sum() for rows in clips)
        page.keyboard.press(
            "Arrow" + ("Left" if left > right else "Right" if right > left else "Down")
        )
        answered(page, count)
    assert "taught: done" in shell.finish(coordinator)

    experiment = shell.experiment("taught")
    for stage in stages(experiment, "label"):
        pairs = table(experiment, stage.parents[0], "pairs")
        assert {*map(frozenset, pairs["row"][:4])} <= seen
        left, right = pairs["observation"][:4, :, 0, 1].T
        labels = table(experiment, stage.id, "labels")["label"][:4]
        assert labels.tolist() == (0.5 + np.sign(left - right) / 2).tolist()
    ranked = table(experiment, stages(experiment, "policy")[-1].id, "episodes")["episode"]
    earned = recorded.groupby("episode").reward.mean().rename(lambda number: f"take-{number}")
    assert np.corrcoef(earned[ranked], -np.arange(6))[0, 1] > 0.7

    (shell.folder / "recordings/take-0.mp4").unlink()  # The policy needs no video.
    small = ("--set=steps=20", "--set=iql={width: 8, batch: 8}", "--executor=inline")
    for arguments in (export_labels, (*train, *small), export_policy):
        code, out, errors = pbrl(*arguments)
        assert code == 0, out + errors
    policy = torch.export.load(next(shell.folder.glob("policy-export/**/policy.pt2"))).module()
    assert policy(torch.zeros(5, 3)).shape == (5, 1)


def test_the_guide_converts_published_labels(tmp_path):
    manual.write_files(PAGE, tmp_path)
    given = {"indices_num2": [5, 6], "indices_2_num2": [7, 8], "label_human": [1, -1]}
    with chdir(tmp_path):
        for name, values in given.items():
            pd.to_pickle(values, name)
        runpy.run_path("convert.py")
    lines = (tmp_path / "labels.csv").read_text().split()
    assert lines == ["left_start,right_start,length,choice", "5,7,100,right", "6,8,100,equal"]
