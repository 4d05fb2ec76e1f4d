"""The files that MLflow shows with a run: its policy, a video, its reward, and labelled clips.

They follow the metrics, and one that fails holds up nothing else.
"""

import math
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from orchestrator.errors import BadInput, Damaged
from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling.rounds import Round
from orchestrator.results import effects, stored_report
from orchestrator.results.export import artifacts
from orchestrator.results.tracking import location
from orchestrator.results.tracking.client import pyfunc
from orchestrator.results.tracking.tracked_run import CLIPS_TAG, VIDEO_TAG, TrackedRun
from orchestrator.spec.plan import Stage
from orchestrator.store import layout
from orchestrator.store.redaction import Redactor
from orchestrator.system.terminal import counted

_SHOWN_PAIRS = 3  # Of each round.
_MOST_REPORTS = 12  # Only this many parents get a copy of the report.
_TRIES = 3  # Of each attachment, by one projection.
_VIDEO = "policy.mp4"
_NO_VIDEO_TAG = "pbrl.no_video"
_REPORT = "report.html"

Runs = Mapping[str, TrackedRun]  # By our name for each.


class Attachments:
    """Attaches what the runs lack, and remembers what would not go."""

    def __init__(
        self,
        experiment: Experiment,
        redact: Redactor,
        tell: Callable[[str], None],
        filming: artifacts.Filming,
    ) -> None:
        """`tell` is told what is being done, before each slow step."""
        self._experiment, self._redact, self._tell = experiment, redact, tell
        self._filming = filming
        self._tries: Counter[str] = Counter()
        self._undrawable: set[str] = set()
        self.failures: dict[str, str] = {}  # The reason, by what failed.
        self.has_more = False  # Another call would have something to do. The caller resets it.

    def clips(self, name: str, run: TrackedRun, done: Sequence[Stage]) -> None:
        """Of the rounds among a run's committed stages that people have labelled."""
        rounds = list(filter(self._experiment.stores_votes, done[run.clips :]))
        if rounds and self._may_try(what := f"the clips of {name}"):
            with self._trying(what):
                for stage in rounds:
                    _attach_clips(self._experiment, stage, run)
                run.set_tags({CLIPS_TAG: str(len(done))})

    def reports(self, parents: Runs, checksum: str | None) -> None:
        """Give them the stored report, or with None take theirs away."""
        for name, parent in list(parents.items())[:_MOST_REPORTS]:
            if parent.report != checksum and self._may_try(what := f"the report of {name}"):
                with self._trying(what):
                    if checksum:
                        parent.attach_text(stored_report.read(self._experiment), _REPORT)
                    else:
                        parent.remove_file(_REPORT)
                    parent.set_tags({"pbrl.report": checksum or ""})

    def results(self, finished: Runs, most_videos: int | None) -> None:
        """Give each its policy, and a video to at most so many. Those are filmed meanwhile."""
        wanted = self._to_film(finished, most_videos)
        with self._filming.videos(wanted) as videos:
            self._attach_policies(finished)
            if wanted:
                self._tell(f"filming {counted(len(wanted), 'video')}")
            for number, video in enumerate(videos, 1):
                self._tell(f"filming videos: {number:,} of {len(wanted):,} done")
                with self._trying(_video_of(video.run)):
                    self._attach_video(finished[video.run], video)

    def _attach_policies(self, finished: Runs) -> None:
        """Give each its policy as an MLflow model, which is also listed among the models."""
        lacking = {k: run for k, run in finished.items() if not run.has_model or run.is_unlisted}
        for number, (name, run) in enumerate(lacking.items(), 1):
            if self._may_try(what := f"the policy of {name}"):
                self._tell(f"sending policy {number:,} of {len(lacking):,}")
                with self._trying(what):
                    if not run.has_model:
                        _attach_policy(self._experiment, name, run, self._redact)
                    if run.is_unlisted:
                        run.list_model()

    def _to_film(self, finished: Runs, most: int | None) -> list[str]:
        """Up to `most` of those that have no video, and should have one."""
        lacking = []
        for name, run in finished.items():
            if run.has_video or name in self._undrawable:
                continue
            if not self._experiment.spec.of(self._experiment.plan.runs[name]).videos:
                run.set_tags({_NO_VIDEO_TAG: "the setting `videos` is false"})
            elif self._may_try(_video_of(name)):
                lacking.append(name)
        self.has_more |= most is not None and len(lacking) > most
        return lacking[:most]

    def _attach_video(self, run: TrackedRun, video: artifacts.Video) -> None:
        if video.path:
            run.attach_file(video.path.rename(video.path.with_name(_VIDEO)))
        why_not = self._redact(video.why_not)
        run.set_tags({VIDEO_TAG: _VIDEO if video.path else "", _NO_VIDEO_TAG: why_not})
        if video.crashed:
            raise ChildProcessError(video.why_not)
        if not video.path:
            self._undrawable.add(video.run)

    def _may_try(self, what: str) -> bool:
        return self._tries[what] < _TRIES

    @contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        self.failures.pop(what, None)
        try:
            yield
        except Damaged:  # It waits for a repair, of which `status` tells.
            self._tries[what] = _TRIES
        except Exception as error:  # Each kind of artifact store has errors of its own.
            self.failures[what] = location.reason(error)
            self._tries[what] += 1
            self.has_more |= self._may_try(what)


def _video_of(name: str) -> str:
    return f"the video of {name}"


def _attach_policy(experiment: Experiment, name: str, run: TrackedRun, redact: Redactor) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "files")
        folder.mkdir()
        try:
            _describe_reward(experiment, name, run, folder)
            model = artifacts.write_model(experiment, name, Path(scratch))
        except (BadInput, Damaged) as error:
            run.attach_without_model(folder, redact(str(error)))
        else:
            _save_model(model, folder / "policy")
            run.attach_model(folder)


def _describe_reward(experiment: Experiment, run_id: str, run: TrackedRun, folder: Path) -> None:
    """What its last reward model depends on, if the learner can tell."""
    if curves := effects.latest_curves(experiment, experiment.plan.stages_of[run_id]):
        effects.picture(curves).savefig(folder / "reward.png", dpi=110)
        run.set_tags({"pbrl.reward": effects.in_words(curves)})


def _save_model(model: artifacts.ModelFiles, folder: Path) -> None:
    pyfunc.save_model(
        str(folder),
        loader_module=model.loader.stem,
        data_path=str(model.data),
        code_paths=[str(model.loader)],
        pip_requirements=list(model.requirements),
    )


def _attach_clips(experiment: Experiment, stage: Stage, run: TrackedRun) -> None:
    """Attach the first few clips of a round that people labelled, with their labels as names."""
    sealed = Round(experiment, stage)
    labels = experiment.ledger.table(stage.id, layout.LABELS)["label"]
    with tempfile.TemporaryDirectory() as folder:
        for pair, label in enumerate(labels[:_SHOWN_PAIRS]):
            for number, side in enumerate(sealed.sides):
                verdict = "dropped"
                if not math.isnan(label):
                    verdict = sealed.feedback.describe_label(label, number)
                name = f"{sealed.pair_id(pair)}-{side}-{verdict}.mp4"
                Path(folder, name).write_bytes(sealed.clip(pair, side))
        run.attach_folder(Path(folder), f"round-{stage.round:02d}")
