"""Copying into the store what `data`, `start.labels`, `start.replay` and `page.example` name."""

import io
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from orchestrator.errors import BadInput, Damaged, quoted
from orchestrator.experiments.experiment import Experiment, given_name
from orchestrator.lifecycle import trials
from orchestrator.spec.plan import Run
from orchestrator.spec.resolved import Spec
from orchestrator.spec.usage import features, uses
from orchestrator.store import layout
from orchestrator.store.envelope import checksum
from orchestrator.store.layout import GIVEN_DATA, GIVEN_EXAMPLE, GIVEN_LABELS, GIVEN_REPLAY
from orchestrator.store.schemas import GivenFile
from orchestrator.system.outputs import checksum_of
from pbrl.data.dataset import NO_SIMULATOR
from pbrl.data.pictures import Pictures
from pbrl.queries.schedule import round_sizes
from pbrl.settings import Settings
from pbrl.settings.declaring import Feature

if TYPE_CHECKING:  # The readers need pandas and Gymnasium, so they are imported when they are used.
    from orchestrator.datasets.episodes import Episodes
    from orchestrator.datasets.recorded import Simulator

_Found = TypeVar("_Found")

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

    def name_of(self, key: str) -> str:
        """The `given_name` of another file of the same task and condition."""
        return self.name.removesuffix(self.key) + key


@dataclass(frozen=True)
class Copy:
    """Such data, checked and ready to be stored."""

    content: str
    source: bytes | Path  # A set's videos may not all fit into memory.
    warnings: Collection[str] = ()

    @property
    def size(self) -> int:
        """In bytes."""
        return len(self.source) if isinstance(self.source, bytes) else self.source.stat().st_size

    @property
    def data(self) -> bytes:
        """What is to be stored."""
        if isinstance(self.source, bytes):
            return self.source
        with suppress(OSError):
            if self.content.startswith(checksum(data := self.source.read_bytes())[:16]):
                return data
        raise BadInput(f"{self.source} has changed while it was being copied; try again")


def wanted(spec: Spec) -> Iterator[Wanted]:
    """All that the spec's runs start from."""
    for task in spec.tasks:
        for condition, settings in spec.on(task).items():
            for key in (GIVEN_DATA, GIVEN_LABELS, GIVEN_REPLAY, GIVEN_EXAMPLE):
                if attrgetter(key)(settings) and uses(settings, key):
                    yield Wanted(given_name(task, condition, key), task, settings, key)


def read(spec: Spec, stored: Experiment | None, skip: Collection[str] = ()) -> dict[str, Copy]:
    """By name. What a `stored` experiment has may be gone by now, but not changed."""
    reader, copies = _Reader(), {}
    by_content: dict[str, Copy] = {}  # Many conditions may start from the same data.
    for each in wanted(spec):
        before = stored.given.get(each.name) if stored else None
        if each.name in skip:
            continue
        if stored and before and not _is_there(each):
            _require_suited(each, _in_store(stored, each.name))
            continue
        with _naming(each):
            found = reader.copies(each)
        if each.key == GIVEN_DATA:
            reader.try_parts(each)
        for key, copy in found.items():
            same = by_content.setdefault(copy.content, copy)
            copies[each.name_of(key)] = replace(same, warnings=copy.warnings)
        if stored and before and found[each.key].content != before["content"]:
            raise BadInput(
                f"{each.key}: {each.path} holds other data than {stored.name} began with; "
                f"choose another --name, or go on with the stored copy: pbrl resume {stored.name}"
            )
    return copies


def warnings(copies: Mapping[str, Copy]) -> list[str]:
    """What the user should know of how they were read, such as which labels were left out."""
    texts = (text for copy in copies.values() for text in copy.warnings)
    return [f"warning: {text}" for text in dict.fromkeys(texts)]


def in_memory(copies: Mapping[str, Copy], task: str, condition: str) -> Callable[[str], bytes]:
    """A function that gives one task and condition's copies by key, as if they were stored."""
    return lambda key: copies[given_name(task, condition, key)].data


def drawing_task(experiment: Experiment, run: Run, copies: Mapping[str, Copy]) -> str | None:
    """The task that draws a run's clips, unless they are cut from videos. It may be unsaved."""
    from orchestrator.datasets import stored

    if not experiment.spec.of(run).data:
        return run.task
    name = given_name(run.task, run.condition, GIVEN_DATA)
    unsaved = in_memory(copies, run.task, run.condition)
    with suppress(Damaged):  # The stages that need it will say so.
        return stored.read_note(unsaved if name in copies else _in_store(experiment, name)).drawn_by
    return None


def _in_store(experiment: Experiment, name: str) -> Callable[[str], bytes]:
    """As `in_memory`, but from the store, for the task and condition of a `given_name`."""
    return lambda key: experiment.read_given(f"{name.rpartition('/')[0]}/{key}")


def keep(experiment: Experiment, copies: dict[str, Copy]) -> Experiment:
    """Store those that the experiment lacks, or has damaged. Its record is yet to be saved."""
    given = dict(experiment.given)
    written: dict[str, GivenFile] = {}
    for name, copy in copies.items():
        if copy.content not in written:
            with suppress(KeyError, Damaged):
                experiment.read_given(name)
                written[copy.content] = given[name]
    for name, copy in copies.items():
        if copy.content not in written:
            experiment.store.write(layout.given(experiment.folder, copy.content), data := copy.data)
            written[copy.content] = GivenFile(content=copy.content, sha256=checksum(data))
        given[name] = written[copy.content]
    return replace(experiment, given=given)


def inherited(
    parent: Experiment, spec: Spec, renamed: Callable[[str], str]
) -> dict[str, GivenFile]:
    """The parent's copies of the data that a fork with this spec starts from too."""
    asked = {each.name: each for each in wanted(spec)}
    given: dict[str, GivenFile] = {}
    for old in wanted(parent.spec):
        if (new := asked.get(renamed(old.name))) and new.path == old.path:
            is_of_rows = new.key == GIVEN_LABELS and new.settings.may_have_row_labels
            if is_of_rows and new.settings.aggregation != old.settings.aggregation:
                if new.path.is_file():  # The store has the labels, and not their votes.
                    continue
                if not (new.path.exists() or Feature.VOTES in features(new.settings)):
                    raise BadInput(f"aggregation: needs the votes in {new.path}, which is gone")
            _require_suited(new, _in_store(parent, old.name))
            names = (name for name in parent.given if f"{name}.".startswith(f"{old.name}."))
            given |= {renamed(name): parent.given[name] for name in names}
    return given


def _is_there(each: Wanted) -> bool:
    """Labels that refer to rows cannot be read without those."""
    from orchestrator.datasets import episodes

    if each.key == GIVEN_LABELS and each.path.is_file() and each.settings.data:
        each = replace(each, key=GIVEN_DATA)
    return episodes.is_there(each.path)


@contextmanager
def _naming(each: Wanted) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{each.key}: {error}") from None
    except OSError as error:
        raise BadInput(f"{each.key}: cannot read {each.path}: {error.strerror}") from None


def _require_suited(each: Wanted, read: Callable[[str], bytes]) -> None:
    """A stored copy may meet other settings than it was read for, in a fork or an extension."""
    from orchestrator.datasets import episodes, stored
    from orchestrator.store import tables

    with _naming(each), suppress(Damaged):  # The stages that need it will say so.
        if each.key == GIVEN_LABELS:
            _require_same_length(each, tables.decode(read(GIVEN_LABELS))["action"].shape[2])
        if each.key == GIVEN_DATA:
            dataset, taken = stored.load(read), stored.read_note(read).camera
            why_unseen = None if dataset.shown_by else "its stored copy has no videos or states"
            episodes.require_suited(each.path, dataset, why_unseen, each.settings)
            camera = each.settings.page.camera
            is_another = taken and camera not in (None, taken, taken.rpartition(".")[2])
            if is_another and Feature.CLIPS in features(each.settings):
                raise BadInput(f"the store has the videos of {taken}, and not of {quoted(camera)}")


def _require_same_length(each: Wanted, rows: int) -> None:
    settings = each.settings
    if round_sizes(settings) and rows != settings.agent_steps(settings.rounds.segment_steps):
        raise BadInput(
            f"{each.path} has segments of {rows:,} rows, and the rounds would ask about others; "
            f"set rounds.segment_steps to {rows * settings.action_repeat:,}, or rounds.count to 0"
        )


class _Reader:
    """Reads a data set once, however many conditions name it."""

    def __init__(self) -> None:
        self._found: dict[str, Any] = {}

    def copies(self, each: Wanted) -> dict[str, Copy]:
        """By key. A data set has several."""
        from orchestrator.datasets import episodes, exported

        settings = each.settings
        if each.key == GIVEN_EXAMPLE:
            return {each.key: _read_clip(each.path)}
        if each.key == GIVEN_DATA:
            found = self._episodes(each)
            doubts = episodes.require_suited(each.path, found.dataset, found.why_unseen, settings)
            copies = self._once(id(found), lambda: _copies_of(found))
            rows = replace(copies[GIVEN_DATA], warnings=[*found.warnings, *doubts])
            return copies | {GIVEN_DATA: rows}
        if each.key == GIVEN_REPLAY:
            return _table(each, episodes.start_replay(each.path, self._simulator(each), settings))
        if each.path.is_file():
            return self._row_labels(each)
        if each.task == NO_SIMULATOR:
            dataset, actions = self._episodes(each).dataset, self._episodes(each).actions
            size, pictures = dataset.rows.observation.shape[1], dataset.pictures
        else:
            task = self._simulator(each)
            size, actions = task.observation_size, task.actions
            pictures = Pictures.of(task.parts, settings.pixels.frames)
        size = pictures.size if pictures else size
        columns = exported.start_labels(each.path, each.task, settings, size, actions)
        is_idle = settings.aggregation != "plurality" and Feature.VOTES not in features(settings)
        idle = f"aggregation: changes nothing, since {each.path} has labels and not votes"
        return _table(each, columns, [idle] if is_idle and settings.data else [])

    def try_parts(self, each: Wanted) -> None:
        """Those of an offline run can be tried only on its data."""
        dataset, settings = self._episodes(each).dataset, each.settings
        case = id(dataset), trials.what_parts_depend_on(settings)
        self._once(case, lambda: trials.check_on_data(each.task, settings, dataset))

    def _row_labels(self, each: Wanted) -> dict[str, Copy]:
        from orchestrator.datasets import row_labels

        if not each.settings.data:
            raise BadInput(
                f"{each.path} is a file, and such labels refer to the rows of `data`; name that "
                "too, or give a folder from `pbrl export`"
            )
        found = row_labels.read(each.path, self._episodes(each), each.settings)
        pairs, label = found.labelled.pairs, found.labelled.label
        _require_same_length(each, pairs.action.shape[2])
        columns = {"observation": pairs.observation, "action": pairs.action, "label": label}
        return _table(each, columns, found.left_out)

    def _episodes(self, each: Wanted) -> "Episodes":
        from orchestrator.datasets import episodes

        path, settings = replace(each, key=GIVEN_DATA).path, each.settings
        simulator = None if each.task == NO_SIMULATOR else self._simulator(each)
        case = path, id(simulator), settings.action_repeat, settings.page.camera
        seen = settings.observation, settings.pixels
        return self._once((case, seen), lambda: episodes.read(path, simulator, settings))

    def _simulator(self, each: Wanted) -> "Simulator":
        from orchestrator.datasets.recorded import Simulator

        settings = each.settings
        case = each.task, settings.arguments("task"), settings.observation, settings.pixels.size
        return self._once(case, lambda: Simulator.of(each.task, each.settings))

    def _once(self, case: object, find: Callable[[], _Found]) -> _Found:
        if repr(case) not in self._found:
            self._found[repr(case)] = find()
        found: _Found = self._found[repr(case)]
        return found


def _table(
    each: Wanted, columns: Mapping[str, np.ndarray], warnings: Collection[str] = ()
) -> dict[str, Copy]:
    from orchestrator.store import tables

    content = f"{tables.fingerprint(*columns.values())}.parquet"
    return {each.key: Copy(content, tables.encode_file(each.key, columns), warnings)}


def _copies_of(episodes: "Episodes") -> dict[str, Copy]:
    """The name of the rows' copy stands for the others too, so that a change to any is noticed."""
    from orchestrator.datasets import stored
    from orchestrator.store import tables

    note, videos = stored.note_of(episodes), episodes.videos
    copies = {layout.GIVEN_DATA_NOTE: Copy(f"{checksum(note)[:16]}.json", note)}
    for number, path in enumerate(videos.paths if videos else ()):
        copies[layout.given_video(number)] = Copy(f"{checksum_of(path)[:16]}.video", path)
    arrays, others = stored.arrays_of(episodes.dataset), [c.content for c in copies.values()]
    ending = "parquet" if episodes.dataset.pictures else "safetensors"
    content = f"{tables.fingerprint(*arrays.values(), np.array(others))}.{ending}"
    return {GIVEN_DATA: Copy(content, stored.encode(arrays)), **copies}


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
