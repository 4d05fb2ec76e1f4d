"""`pbrl export`: each run's latest kept policy and reward model, and the preference data."""

import json
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import RecordWriter

from orchestrator.errors import BadInput, PbrlError
from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.experiments.metrics import all_points
from orchestrator.results.export import dataset, models, replay
from orchestrator.results.frames import Results
from orchestrator.spec.kinds import kind_of
from orchestrator.spec.plan import Run, Stage
from orchestrator.store.export_schemas import DATA_FILES, INDEX, REPLAY, ExportedRun, ExportIndex
from orchestrator.store.redaction import Redactor
from orchestrator.system.outputs import Manifest, checksum_of, drafting, write_draft
from orchestrator.system.terminal import counted

_EVENTS = "tensorboard"
_MODELS = {"policy.pt2", "reward.pt2"}


def export(
    experiment: Experiment,
    out: Path,
    only: str = "",
    *,
    tensorboard: bool = False,
    replays: bool = False,
) -> dict[str, Any]:
    """Add the runs that match `only` to `out`, and give what its `export.json` then says."""
    if replays or not tensorboard:
        models.require_policies(experiment)
    results = Results(experiment)
    matching = experiment.plan.matching(only)
    runs = [run for run in results.done if run.id in matching]
    with drafting(out, Manifest(INDEX, _checksums_in)) as draft:
        kept = _to_keep(experiment, out, is_whole=len(runs) == len(results.done))
        index = ExportIndex(name=experiment.name, experiment_id=experiment.id)
        if kind_of(experiment.spec).has_policies:
            _write_learned(results, runs, draft, index, kept)
        if replays:
            _write_replays(results, runs, draft, index)
        if tensorboard:
            _write_events(results, runs, draft, index, kept)
        for path in sorted(path for path in draft.rglob("*") if path.is_file()):
            index.checksums[path.relative_to(draft).as_posix()] = checksum_of(path)
        index = _merged(kept, index)
        if not index.runs and not index.tensorboard:
            raise BadInput(f"{experiment.name} has no policy yet; one is kept at each round")
        (draft / INDEX).write_text(json.dumps(index.to_json(), indent=1))
    return index.to_json()


def describe(index: Mapping[str, Any], out: Path) -> str:
    """An export in words."""
    lines = [f"Left out of {run}: {why}" for run, why in index["left_out"].items()]
    count = max(len(index["runs"]), len(index["tensorboard"]))
    lines.append(f"The export has {counted(count, 'run')}; see {out / INDEX}")
    if index["tensorboard"]:
        lines.append(f"Event files: tensorboard --logdir {shlex.quote(str(out / _EVENTS))}")
    lines += [f"Replay: {out / path}" for path in index["replays"]]
    return "\n".join(lines + [f"Preference data: {out / group}" for group in index["data"]])


def _write_learned(
    results: Results, runs: Sequence[Run], out: Path, index: ExportIndex, kept: ExportIndex
) -> None:
    experiment = results.experiment
    votes = dataset.anonymous_votes(results)
    seen = set()
    for run in runs:
        kept.left_out.pop(run.id, None)
        stages = models.policy_stages(experiment, results.done[run])
        if not stages:
            index.left_out[run.id] = "it has no policy yet"
            continue
        stage = stages[max(stages)]
        _write_models(experiment, run, stage, out, index, kept)
        if _folder(run) not in seen:
            seen.add(_folder(run))
            if files := dataset.files(results, run, models.actions_of(experiment, stage), votes):
                write_draft(out / _folder(run), files)
                index.data.append(_folder(run))


def _write_replays(results: Results, runs: Sequence[Run], out: Path, index: ExportIndex) -> None:
    own = [run for run in runs if not results.experiment.spec.of(run).data]
    if not own:
        raise BadInput(
            "--replay: these runs learn from `data`, and have no transitions of their own"
        )
    for run in (run for run in own if results.done[run]):
        path = f"{_own_folder(run)}/{REPLAY}"
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        replay.write(results.experiment, run, results.done[run], out / path)
        index.replays.append(path)


def _write_events(
    results: Results, runs: Sequence[Run], out: Path, index: ExportIndex, kept: ExportIndex
) -> None:
    """A running TensorBoard reads each file once, and then goes on to one with a later name.

    It stops for good if the file that it is at has gone, so the latest few are only emptied.
    """
    for run in (run for run in runs if results.done[run]):
        done, start = results.done[run], f"{_EVENTS}/{_own_folder(run)}/events.out.tfevents."
        time = int(results.experiment.ledger.commit(done[-1].id).finished)
        path = f"{start}{time}.{len(done):06d}.pbrl"
        earlier = sorted(name for name in kept.checksums if name.startswith(start))
        for name in earlier:
            del kept.checksums[name]
        emptied = dict.fromkeys([name for name in earlier if name != path][-3:], b"")
        write_draft(out, emptied | {path: _event_file(results.experiment, run.task, done)})
        index.tensorboard.append(path)


def _event_file(experiment: Experiment, task: str, done: Sequence[Stage]) -> bytes:
    """For TensorBoard and `wandb sync`, with the same names, steps and times as MLflow has."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events")
        with closing(RecordWriter(str(path))) as writer:
            began = experiment.ledger.commit(done[0].id).started
            writer.write(Event(wall_time=began, file_version="brain.Event:2").SerializeToString())
            start = SessionLog(status=SessionLog.START)  # It drops what an earlier file has given.
            writer.write(Event(wall_time=began, session_log=start).SerializeToString())
            for stage in done:
                for point in all_points(experiment, stage, task):
                    value = {"tag": point.key, "simple_value": point.value}
                    event = Event(wall_time=point.time, step=point.step, summary={"value": [value]})
                    writer.write(event.SerializeToString())
        return path.read_bytes()


def _own_folder(run: Run) -> str:
    return _folder(run) + run.id.removeprefix(f"{run.task}/{run.condition}")


def _folder(run: Run) -> str:
    """Of its task and condition. Windows allows no colon in a name."""
    return f"{run.task.replace(':', '.').replace('/', '.')}/{run.condition}"


def _write_models(
    experiment: Experiment, run: Run, stage: Stage, out: Path, index: ExportIndex, kept: ExportIndex
) -> None:
    folder, settings = _own_folder(run), experiment.spec.of(run)
    files = {}
    try:
        for name, program in _programs(experiment, stage):
            files[name] = program
    except BadInput as error:
        index.left_out[run.id] = Redactor([settings])(str(error))
        if any(f"{folder}/{name}" in kept.checksums for name in _MODELS - files.keys()):
            return  # The earlier models stay, as a pair.
    write_draft(out / folder, files)
    paths = {name: f"{folder}/{name}" for name in files}
    index.runs.append(
        ExportedRun(
            task=run.task,
            condition=run.condition,
            seed=run.seed,
            replicate=run.replicate,
            round=stage.round,
            step=stage.end,
            action_repeat=settings.action_repeat,
            policy=paths.get("policy.pt2"),
            reward=paths.get("reward.pt2"),
        )
    )


def _programs(experiment: Experiment, stage: Stage) -> Iterator[tuple[str, bytes]]:
    """The files of the policy, and of the reward model that it was learning from."""
    if policy := models.policy_program(experiment, stage):
        yield "policy.pt2", policy
    if reward := models.reward_program(experiment, stage):
        yield "reward.pt2", reward


# What an export keeps of an earlier one in the same folder.


def _parse(text: str) -> ExportIndex | None:
    """None for someone else's file of that name."""
    with suppress(ValueError, KeyError, TypeError):
        index = ExportIndex.from_json(json.loads(text))
        return replace(index, checksums=dict(index.checksums))
    return None


def _checksums_in(text: str) -> dict[str, str] | None:
    return index.checksums if (index := _parse(text)) else None


def _to_keep(experiment: Experiment, out: Path, *, is_whole: bool) -> ExportIndex:
    """What `out` still has of this experiment.

    Another's export gives way only to a whole one, and only if it can be made again.
    """
    earlier = (out / INDEX).is_file() and _parse((out / INDEX).read_text("utf-8-sig", "replace"))
    if earlier and earlier.experiment_id == experiment.id:
        return _still_in(out, earlier)
    if earlier and not (is_whole and _is_stored(experiment, earlier)):
        raise BadInput(
            f"--out: {out} holds an earlier export of {earlier.name}, which would be lost; "
            "remove it, or name another folder"
        )
    return ExportIndex(name=experiment.name)


def _merged(kept: ExportIndex, new: ExportIndex) -> ExportIndex:
    """`new`, with all of `kept` that it does not replace."""
    runs = {_identity(run): run for run in (*kept.runs, *new.runs)}
    events = {Path(path).parent: path for path in kept.tensorboard + new.tensorboard}
    return replace(
        new,
        runs=list(runs.values()),
        data=list(dict.fromkeys(kept.data + new.data)),
        left_out=kept.left_out | new.left_out,
        tensorboard=list(events.values()),
        replays=list(dict.fromkeys(kept.replays + new.replays)),
        checksums=kept.checksums | new.checksums,
    )


def _identity(run: ExportedRun) -> tuple[str, str, int, int]:
    return run.task, run.condition, run.seed, run.replicate


def _is_stored(experiment: Experiment, index: ExportIndex) -> bool:
    """Whether the experiment that an export came from is in the same store as this one."""
    with suppress(PbrlError):
        return open_experiment(experiment.store, index.name).id == index.experiment_id
    return False


def _still_in(out: Path, index: ExportIndex) -> ExportIndex:
    """Without the entries whose files the user has removed."""

    def has(names: Iterable[str]) -> bool:
        return all((out / name).is_file() for name in names)

    return replace(
        index,
        runs=[run for run in index.runs if has(run.models)],
        data=[each for each in index.data if has(f"{each}/{name}" for name in DATA_FILES)],
        tensorboard=[name for name in index.tensorboard if has([name])],
        replays=[name for name in index.replays if has([name])],
        checksums={name: each for name, each in index.checksums.items() if has([name])},
    )
