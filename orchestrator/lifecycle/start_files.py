"""Copying into the store what `start.labels`, `start.replay` and `page.example` name."""

import io
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from orchestrator.errors import BadInput, Damaged
from orchestrator.experiments.experiment import Experiment, given_name
from orchestrator.lifecycle.trials import random_rows
from orchestrator.spec.resolved import Spec
from orchestrator.spec.usage import uses
from orchestrator.store import layout
from orchestrator.store.envelope import checksum
from orchestrator.store.layout import GIVEN_EXAMPLE, GIVEN_LABELS, GIVEN_REPLAY
from orchestrator.store.schemas import GivenFile
from orchestrator.system.plugin_errors import explained
from pbrl.settings import Settings

_MOST_CLIP_BYTES = 20 * 2**20


@dataclass(frozen=True)
class Wanted:
    """One setting of one task and condition that names data."""

    name: str  # Its `given_name`.
    task: str
    settings: Settings
    key: str

    @property
    def path(self) -> Path:
        """As the user gave it, with this task's name in the place of `{task}`."""
        text = attrgetter(self.key)(self.settings).replace("{task}", self.task)
        return Path(os.path.expanduser(text))


@dataclass(frozen=True)
class Copy:
    """Such data, checked and ready to be stored."""

    content: str
    data: bytes


def wanted(spec: Spec) -> Iterator[Wanted]:
    """All that the spec's runs start from."""
    for task in spec.tasks:
        for condition, settings in spec.on(task).items():
            for key in (GIVEN_LABELS, GIVEN_REPLAY, GIVEN_EXAMPLE):
                if attrgetter(key)(settings) and uses(settings, key):
                    yield Wanted(given_name(task, condition, key), task, settings, key)


def read(spec: Spec, stored: Experiment | None, skip: Collection[str] = ()) -> dict[str, Copy]:
    """By name. What a `stored` experiment has may be gone by now, but not changed."""
    copies: dict[str, Copy] = {}
    by_content: dict[str, Copy] = {}  # Many conditions may start from the same data.
    for each in wanted(spec):
        before = stored.given.get(each.name) if stored else None
        if each.name in skip or (before and not _is_there(each)):
            continue
        copy = _read(each)
        copies[each.name] = by_content.setdefault(copy.content, copy)
        if stored and before and copy.content != before["content"]:
            raise BadInput(
                f"{each.key}: {each.path} holds other data than {stored.name} began with; "
                f"choose another --name, or go on with the stored copy: pbrl resume {stored.name}"
            )
    return copies


def keep(experiment: Experiment, copies: dict[str, Copy]) -> Experiment:
    """Store those that the experiment lacks, or has damaged. Its record is yet to be saved."""
    given = dict(experiment.given)
    written: dict[str, GivenFile] = {}
    for name, copy in copies.items():
        with suppress(KeyError, Damaged):
            experiment.read_given(name)
            written.setdefault(copy.content, given[name])
    for name, copy in copies.items():
        if copy.content not in written:
            experiment.store.write(layout.given(experiment.folder, copy.content), copy.data)
            written[copy.content] = GivenFile(content=copy.content, sha256=checksum(copy.data))
        given[name] = written[copy.content]
    return replace(experiment, given=given)


def _is_there(each: Wanted) -> bool:
    from orchestrator.datasets import replay

    return replay.is_there(each.path)


def _read(each: Wanted) -> Copy:
    try:
        return _read_clip(each.path) if each.key == GIVEN_EXAMPLE else _read_table(each)
    except BadInput as error:
        raise BadInput(f"{each.key}: {error}") from None
    except OSError as error:
        raise BadInput(f"{each.key}: cannot read {each.path}: {error.strerror}") from None


def _read_clip(path: Path) -> Copy:
    """A clip of the goal, for annotators. Every browser must be able to play it."""
    import av

    with path.open("rb") as file:
        data = file.read(_MOST_CLIP_BYTES + 1)
    if len(data) > _MOST_CLIP_BYTES:
        raise BadInput(f"{path}: larger than {_MOST_CLIP_BYTES // 2**20} MB, the limit")
    try:
        with av.open(io.BytesIO(data), "r", format="mp4") as video:
            codecs = [stream.codec_context.name for stream in video.streams.video]
    except av.FFmpegError:
        codecs = []
    if codecs != ["h264"]:
        raise BadInput(f"{path}: is no MP4 video in H.264, such as `pbrl play` writes")
    return Copy(f"{checksum(data)[:16]}.mp4", data)


def _read_table(each: Wanted) -> Copy:
    from orchestrator.datasets import exported, replay  # They need pandas and Gymnasium.
    from orchestrator.store import tables

    with explained(each.task):
        rows, actions = random_rows(each.task, each.settings)
    reader = {GIVEN_LABELS: exported.start_labels, GIVEN_REPLAY: replay.read}[each.key]
    columns = reader(each.path, each.task, each.settings, rows.observation.shape[1], actions)
    content = f"{tables.fingerprint(*columns.values())}.parquet"
    return Copy(content, tables.encode_file(each.key, columns))
