"""`pbrl play`, and the videos for MLflow. No torch is imported: its LLVM can clash with Mesa's."""

import importlib
import json
import math
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput, Damaged
from orchestrator.experiments.experiment import Experiment, open_experiment
from orchestrator.experiments.metrics import Spread
from orchestrator.results.export import models
from orchestrator.spec.plan import Run, Stage
from orchestrator.store.base import open_store
from orchestrator.system import processes
from orchestrator.system.outputs import write_out
from orchestrator.system.plugin_errors import explained
from orchestrator.system.terminal import counted
from pbrl.compute import gl
from pbrl.compute.streams import Streams
from pbrl.data.transitions import Transitions
from pbrl.envs import family_of
from pbrl.envs.clips import episode_scene, film
from pbrl.training.rollout import Outcome, Rollout

_FRAMES_A_SECOND = 30
# Of a video for MLflow or for the labelling page.
_SHORT_PIXELS = 256
_SHORT_STEPS = 400


def play(
    experiment: Experiment,
    only: str,
    number: int | None,
    episodes: int | None,
    out: Path | None,
    size: int,
) -> dict[str, Any]:
    """Evaluate the first run that matches `only`, and film its first episode into `out`."""
    run, stage = _chosen(experiment, only, number)
    settings = experiment.spec.of(run)
    first, outcomes = _episodes(experiment, run, stage, episodes or settings.eval_episodes)
    if out:
        try:
            video = _video(experiment, run, first, size + size % 2)
        except BadInput as error:
            raise BadInput(f"{error}. --no-video gives the returns alone") from None
        write_out(out.parent, {out.name: video})
    returns = [outcome.true_return for outcome in outcomes]
    spread = None if any(map(math.isnan, returns)) else Spread.of(returns)
    # An episode that says nothing of success has failed, if the task's other episodes do say.
    reports_success = any(outcome.success is not None for outcome in outcomes)
    successes = [bool(outcome.success) for outcome in outcomes] if reports_success else None
    return {
        "run": run.id,
        "round": stage.round,
        "step": stage.end,
        "returns": [None if math.isnan(each) else each for each in returns],
        "mean_return": spread and spread.mean,
        "standard_error": spread and spread.standard_error,
        "successes": successes,
        "success_rate": sum(successes) / len(successes) if successes else None,
        "video": out and str(out),
    }


def describe(played: dict[str, Any]) -> str:
    """What `play` has found, in words."""
    text = f"{played['run']} at step {played['step']:,}"
    if played["round"]:
        text += f", after round {played['round']}"
    if played["mean_return"] is None:
        text += ": the task gave no reward"
    else:
        text += f": a mean return of {played['mean_return']:,.1f}"
    if played["standard_error"] is not None:
        text += f" ± {played['standard_error']:,.1f}"
    text += f" in {counted(len(played['returns']), 'episode')}"
    if played["successes"]:
        text += f", of which {sum(played['successes']):,} succeeded ({played['success_rate']:.0%})"
    if played["video"]:
        text += f"\nVideo of the first: {played['video']}"
    return text


def _chosen(experiment: Experiment, only: str, number: int | None) -> tuple[Run, Stage]:
    models.require_policies(experiment)
    matching = experiment.plan.matching(only)
    committed = experiment.ledger.committed()
    runs = [run for name, run in experiment.plan.runs.items() if name in matching]
    stored = {
        run: models.policy_stages(experiment, experiment.plan.done(run.id, committed))
        for run in runs
    }
    for run, kept in stored.items():
        if stage := kept.get(max(kept, default=0) if number is None else number):
            return run, stage
    if kept := stored[runs[0]]:
        has = f"the policies of rounds 0 to {max(kept)}" if max(kept) else "had no round"
        raise BadInput(f"--round: {runs[0].id} has {has}")
    raise BadInput(f"{runs[0].id} has no policy yet; one is kept at each round, and at the end")


def _episodes(
    experiment: Experiment, run: Run, stage: Stage, count: int
) -> tuple[Transitions, list[Outcome]]:
    """The first, and the outcomes of all. They are the episodes behind the final return."""
    policy = models.read_policy(experiment, stage)
    streams = Streams(run.seed, run.scope(run.task))
    with explained(run.task), closing(Rollout()) as rollout:
        rollout.begin(run.task, experiment.spec.of(run), streams, 0)
        first = rollout.play(policy, 0)
        outcomes = [Outcome(float(sum(first.true_reward)), rollout.succeeded)]
        outcomes += [rollout.evaluate(policy, episode) for episode in range(1, count)]
    return first, outcomes


def _video(experiment: Experiment, run: Run, rows: Transitions, size: int) -> bytes:
    settings = experiment.spec.of(run)
    scene = episode_scene(run.task, rows)
    with explained(run.task):
        (video,) = filter(None, film(run.task, settings, size, [scene], _FRAMES_A_SECOND))
    return video


def short_video(experiment: Experiment, run: Run, stage: Stage) -> bytes:
    """The start of an episode under a stage's policy. All of a run's policies start alike."""
    rows, _ = _episodes(experiment, run, stage, 1)
    shown = rows[: experiment.spec.of(run).agent_steps(_SHORT_STEPS)]
    return _video(experiment, run, shown, _SHORT_PIXELS)


def _load_libraries(experiment: Experiment) -> None:
    """Those that filming will need. A user's own environment is not made before it is needed."""
    importlib.import_module("av")
    run = next(iter(experiment.plan.runs.values()))
    if (family := family_of(run.task)).draws_from_poses and gl.back_end():
        family.make(run.task, experiment.spec.of(run)).close()


def _short_videos(uri: str, name: str, folder: str) -> None:
    """Of the finished runs that standard input names from time to time, in lines of JSON.

    They are numbered in order. One that cannot be drawn gets a text that says why.
    """
    experiment = open_experiment(open_store(uri), name)
    with processes.loading(), suppress(Exception):  # Filming will meet any fault again, and tell.
        _load_libraries(experiment)
    runs = (run for line in sys.stdin for run in json.loads(line))
    draft = Path(folder, "draft")
    for place, run in enumerate(experiment.plan.runs[each] for each in runs):
        try:
            last = experiment.plan.stages_of[run.id][-1]
            data, ending = short_video(experiment, run, last), "mp4"
        except (BadInput, Damaged) as error:
            data, ending = str(error).encode(), "txt"
        draft.write_bytes(data)
        draft.rename(draft.with_name(f"{place}.{ending}"))  # It is read as soon as it is there.


if __name__ == "__main__":
    _short_videos(*sys.argv[1:])
