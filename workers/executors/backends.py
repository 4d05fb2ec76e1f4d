"""Checking and starting the executor that `--executor` names: `ray`, `inline` or `cluster`.

Each imports its libraries only here, since Ray is slow to import.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext

from orchestrator.errors import BadInput
from orchestrator.experiments.experiment import Experiment
from orchestrator.lifecycle import start_files
from orchestrator.lifecycle.submission import Submission
from orchestrator.scheduling.executor import Executor
from orchestrator.spec.plan import Stage
from orchestrator.system import live, processes
from pbrl.compute import gl, gpu_trial, hardware
from pbrl.envs import family_of


def check(
    executor: str, submission: Submission, left: Sequence[Stage]
) -> AbstractContextManager[list[str]]:
    """Try what the stages that are `left` will need. Gives notices, or raises BadInput.

    A round that people label comes after minutes or days of training, which is too late to find
    that clips cannot be drawn. A cluster is joined for as long as the block lasts.
    """
    experiment = submission.experiment
    watched = {experiment.run_of(stage) for stage in left if stage.kind == "render"}
    drawn = {start_files.drawing_task(experiment, run, submission.copies) for run in watched}
    needs_opengl = any(family_of(task).draws_from_poses for task in drawn if task)
    if executor == "cluster":
        from workers.executors.ray_cluster import joined

        return joined(experiment, renders=needs_opengl)
    if any(map(experiment.awaits_people, left)):
        live.require_server()
    if needs_opengl and not gl.back_end():
        raise BadInput(f"clips for people need OpenGL, and no back end works; {gl.REMEDY}")
    return nullcontext([])


@contextmanager
def start(
    executor: str,
    experiment: Experiment,
    workers: int | None,
    service_redis: str | None,
    say: Callable[[str], None],
) -> Iterator[Executor]:
    """Within `check`, give an executor that runs at most `workers` stages at once, or all that fit.

    Given the URL of a Redis, the labelling service runs beside it.
    """
    with ExitStack() as stack:
        if executor == "inline":
            from workers.executors.inline import InlineExecutor

            if experiment.may_use_gpus and hardware.cards() and (trouble := gpu_trial.trouble()):
                say(gpu_trial.unused_notice("this machine", trouble))
            if service_redis:
                from workers.service.server import Service

                stack.enter_context(closing(Service(experiment, service_redis)))
            yield InlineExecutor(experiment)
            return

        if executor == "ray":
            from workers.executors.ray_host import embedded_ray

            stack.enter_context(embedded_ray())
        # Ray reads its settings on import, so this must come after `embedded_ray` has made them.
        from workers.executors.ray_executor import RayExecutor

        processes.raise_on_stop_signals()  # Ray has put in a handler of its own.
        on_ray = RayExecutor(experiment, workers, say, cluster=executor == "cluster")
        if service_redis:
            on_ray.serve(service_redis)
        yield on_ray
