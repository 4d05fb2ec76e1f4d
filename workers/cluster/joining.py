"""Joining the Ray cluster of which this machine is a node, and trying its nodes."""

import logging
import os
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.errors import BadInput, PbrlError
from orchestrator.experiments import versions
from orchestrator.experiments.experiment import Experiment
from orchestrator.submitting import plugin_trials
from pbrl import plugins
from pbrl.compute import gl
from workers.cluster.jobs import this_job
from workers.executors import actors

_TRIAL_SECONDS = 90


@contextmanager
def joined(experiment: Experiment, *, renders: bool) -> Iterator[list[str]]:
    """Gives notices of how the nodes differ. Raises BadInput, naming any that is unfit."""
    ours = versions.current()
    if (theirs := this_job().get("pbrl", ours["pbrl"])) != ours["pbrl"]:
        raise BadInput(f"it has pbrl {ours['pbrl']} and the submitter {theirs}; use one version")
    try:
        # A job's modules have travelled. Without one, the nodes must see this folder.
        lent = experiment.spec.modules() and not this_job()
        environment = {"env_vars": {plugins.CODE: plugins.code_folder()}} if lent else None
        with chdir("/"):  # Ray puts this folder first on the workers' path.
            ray.init(
                os.environ.get("RAY_ADDRESS", "auto"),
                runtime_env=environment,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
            )
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        first = str(error).strip().partition("\n")[0]
        raise BadInput(f"--executor cluster: cannot join Ray from this machine: {first}") from None
    try:
        yield _try_nodes(experiment, renders)
    finally:
        ray.shutdown()


def _trial(where: actors.Where, renders: bool) -> tuple[dict[str, str], list[str]] | str:
    """The node's versions and the warnings of the spec's own parts, or what is wrong with it."""
    try:
        experiment = actors.reach(where, patient=False)
    except PbrlError as error:
        return str(error)
    if renders and not gl.back_end():
        return f"the node {actors.this_node()} cannot draw clips; {gl.REMEDY}"
    try:
        return versions.current(), plugin_trials.check(experiment.spec)
    except BadInput as error:
        return f"on the node {actors.this_node()}, {error}"


def _try_nodes(experiment: Experiment, renders: bool) -> list[str]:
    task: Any = ray.remote(_trial)
    where, trials = (experiment.store.uri, experiment.name, experiment.id), {}
    for node in ray.nodes():
        if node["Alive"] and node["Resources"].get("CPU"):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            trial = task.options(num_cpus=0, scheduling_strategy=there).remote(where, renders)
            trials[trial] = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
    if trials:
        ray.wait(list(trials), num_returns=len(trials), timeout=_TRIAL_SECONDS)
    faults, notices, ours = [], [], versions.current()
    for trial, name in trials.items():
        try:
            found = ray.get(trial, timeout=0)
        except ray.exceptions.RayTaskError as error:
            last = str(error).strip().rpartition("\n")[2]
            found = f"pbrl does not run on the node {name}: {last}"
        except ray.exceptions.RayError:  # Nodes come and go.
            notices.append(f"the node {name} did not answer")
            continue
        if isinstance(found, str):
            faults.append(found)
            continue
        found, warnings = found
        notices += [warning for warning in warnings if warning not in notices]
        if found["pbrl"] != ours["pbrl"]:
            faults.append(f"the node {name} has pbrl {found['pbrl']}, and this one {ours['pbrl']}")
        elif other := [f"{k} {v}" for k, v in found.items() if ours.get(k) != v]:
            notices.append(f"the node {name} has {', '.join(other)}, so results may differ by node")
    if faults:
        raise BadInput("\n".join(faults[:10]))
    return notices
