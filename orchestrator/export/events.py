"""A run's metrics as an event file, for TensorBoard and for `wandb sync`."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter

from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.metrics import all_points
from orchestrator.plan.graph import Stage

NAME = "events.out.tfevents.0.pbrl"  # Readers know an event file by "tfevents".


def file(experiment: Experiment, task: str, done: Sequence[Stage]) -> bytes:
    """Of a run's committed stages: the same names, steps and times as MLflow has."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, NAME)
        with closing(RecordWriter(str(path))) as writer:
            began = experiment.ledger.commit(done[0].id).started
            writer.write(Event(wall_time=began, file_version="brain.Event:2").SerializeToString())
            for stage in done:
                for point in all_points(experiment, stage, task):
                    value = {"tag": point.key, "simple_value": point.value}
                    event = Event(wall_time=point.time, step=point.step, summary={"value": [value]})
                    writer.write(event.SerializeToString())
        return path.read_bytes()
