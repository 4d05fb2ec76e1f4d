"""Handing an experiment to a cluster. The job is `pbrl resume`, run there."""

import io
import shlex
import sys
import time
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from orchestrator.errors import BadInput, Damaged, PbrlError, listed, quoted
from orchestrator.experiments.experiment import Experiment
from orchestrator.experiments.sessions import CoordinatorSession, latest_session, require_vacant
from orchestrator.experiments.status import read_status
from orchestrator.store import records
from orchestrator.store.base import put_back
from orchestrator.store.envelope import checksum
from orchestrator.store.schemas import SUBMISSION, Submission, modules_key
from orchestrator.system.terminal import Say
from orchestrator.system.user_sources import MOST_BYTES, MOST_FILES
from pbrl.plugins.loading import OUR_MODULES
from workers.executors.jobs_api import JobOutcome, Jobs

_START_SECONDS = 180
_WATCH_SECONDS = 2
_NOTICEABLE_BYTES = 10**6
_COMMAND_NOT_FOUND = 127  # A shell's exit code.


@dataclass(frozen=True)
class JobOptions:
    """What the user gave for a job. Whatever is None stays as it was in the last submission."""

    workers: int | None = None
    retries: int | None = None
    stall_seconds: float | None = None
    modules: bytes | None = None  # From `pack`.

    def flags(self) -> dict[str, float]:
        """The options that were given, by their names on the command line."""
        every = {
            "workers": self.workers,
            "retries": self.retries,
            "stall-seconds": self.stall_seconds,
        }
        return {flag: value for flag, value in every.items() if value is not None}


def last_submission(experiment: Experiment) -> Submission | None:
    """Where and how the experiment was last submitted, if it ever was."""
    return records.load(experiment.store, _key(experiment, SUBMISSION), Submission)


def hand_over(
    experiment: Experiment, jobs: Jobs, options: JobOptions, say: Say, *, wait: bool = False
) -> str:
    """Submit a job, unless one runs the experiment already. Returns the job's id.

    It returns once the job's coordinator has taken charge. Without `wait`, it gives up watching a
    job that stays in the cluster's queue. A job that is refused does not count as a submission.
    """
    before = last_submission(experiment)
    if running := _job_in_charge(experiment, jobs, before, say):
        return running
    next_session = CoordinatorSession(experiment, require_vacant(experiment).number + 1)

    flags = (before.flags if before else {}) | options.flags()
    archive = before.modules if before else None
    if options.modules:
        archive = modules_key(checksum(options.modules))
        if len(options.modules) > _NOTICEABLE_BYTES:
            say(f"Storing your code, {len(options.modules) / 1e6:.1f} MB...")
        experiment.store.write(_key(experiment, archive), options.modules)
    modules = options.modules or (_stored_modules(experiment, archive) if archive else None)

    job = f"pbrl-{experiment.name}-{uuid.uuid4().hex[:8]}"
    jobs.submit(job, _entrypoint(experiment, flags), modules, say)
    key = _key(experiment, SUBMISSION)
    earlier = {key: experiment.store.read(key)}
    # Stored before the wait, since the job goes on even if this command is interrupted.
    records.save(experiment.store, key, Submission(jobs.address, flags, archive))
    try:
        return _await_start(next_session, jobs, job, say, wait=wait)
    except BadInput:
        if not next_session.lease():  # Else the record may be that of the job which has begun.
            put_back(experiment.store, earlier)
        raise


def left_to_the_user(experiment: Experiment) -> bool:
    """Whether it was stopped on request or has failed.

    A supervisor that submits again must neither lift a pause nor repeat a failure.
    """
    if latest_session(experiment).stop_request():
        return True
    return read_status(experiment).state == "failed"


def await_end(experiment: Experiment, jobs: Jobs, job: str) -> None:
    """Return when the job's coordinator has stopped, or been lost."""
    while True:
        # The store may come back. While the head is away, the lease runs out by itself.
        with suppress(PbrlError):
            session = latest_session(experiment)
            lease = session.lease()
            if not lease or not lease.held:
                return
            if lease.job == job and not jobs.alive(job):
                session.declare_lost()
                return
        time.sleep(_WATCH_SECONDS)


def _key(experiment: Experiment, name: str) -> str:
    return f"{experiment.folder}/{name}"


def _job_in_charge(
    experiment: Experiment, jobs: Jobs, before: Submission | None, say: Say
) -> str | None:
    """The job that runs the experiment and will go on, if any. One that stops is waited for."""
    session = latest_session(experiment)
    lease = session.lease()
    if not (lease and lease.held and lease.job):
        return None
    if not jobs.alive(lease.job):
        if before and before.address == jobs.address:  # Another cluster would not know the job.
            session.declare_lost()
        return None
    if session.stop_request():
        say(f"Waiting for {experiment.name} to stop, as it was asked to...")
        await_end(experiment, jobs, lease.job)
        return None
    say(f"{experiment.name} is already running there; a change waits for a pause.")
    return lease.job


def _stored_modules(experiment: Experiment, archive: str) -> bytes:
    """Read an archive, whose key holds its checksum."""
    key = _key(experiment, archive)
    modules = experiment.store.read_expected(key)
    if not modules or checksum(modules) not in archive:
        raise Damaged(f"{experiment.store.uri}/{key} is damaged; `pbrl submit` sends it again")
    return modules


def _entrypoint(experiment: Experiment, flags: Mapping[str, float]) -> str:
    """The job's shell command."""
    words = ["pbrl", "resume", experiment.name, f"--store={experiment.store.uri}"]
    words += ["--executor=cluster", *(f"--{flag}={value}" for flag, value in flags.items())]
    # Where homes are shared, the cluster's pbrl is ours, and need not be on Ray's PATH.
    our_programs = shlex.quote(str(Path(sys.executable).parent))
    return f'PATH="$PATH":{our_programs} {shlex.join(words)}'


def _await_start(session: CoordinatorSession, jobs: Jobs, job: str, say: Say, *, wait: bool) -> str:
    """Wait for a coordinator to begin that session. Returns the id of the job that did."""
    deadline = time.monotonic() + _START_SECONDS
    while wait or time.monotonic() < deadline:
        alive = jobs.alive(job)  # Asked first, so that a job that begins and ends meanwhile counts.
        lease = session.lease()
        if lease and (alive or lease.job == job):
            for notice in lease.notices:
                say(notice)
            return lease.job or job
        if not alive:
            raise _explained(jobs.outcome(job))
        time.sleep(0.5)
    say(f"The job has not started after {_START_SECONDS} s. It stays in the cluster's queue.")
    return job


def _explained(outcome: JobOutcome) -> PbrlError:
    """The error for a job that ended before its coordinator took charge."""
    node = outcome.node
    if outcome.exit_code == _COMMAND_NOT_FOUND:
        return BadInput(f"pbrl is not installed on the node {node}, or not on Ray's PATH there")
    _, marker, message = outcome.output.rpartition("\nerror: ")
    if message.startswith("no experiment"):
        return BadInput(f"the store is not shared with the node {node}: {message.strip()}")
    reason = message if marker else outcome.output[-2000:]
    error_class = BadInput if outcome.exit_code == BadInput.exit_code else PbrlError
    return error_class(f"the job ended on the node {node}: {reason.strip()}")


# The user's own modules, as the archive that travels with a job.

_MOST_NAMES_SHOWN = 20
# A package's code and its MuJoCo models. Other files might hold secrets.
_PACKAGE_SUFFIXES = (".py", ".xml", ".stl", ".obj", ".png")


def pack(folder: Path, say: Say) -> bytes | None:
    """Zip the folder's modules and packages, if it has any. The same files give the same bytes."""
    archive = io.BytesIO()
    size = 0
    try:
        with zipfile.ZipFile(archive, "w") as files:
            for count, path in enumerate(_travelling_files(folder, say), 1):
                size += path.stat().st_size
                if size > MOST_BYTES or count > MOST_FILES:
                    raise BadInput(
                        f"--code: the modules in {folder.resolve()} pass the limit of "
                        f"{MOST_FILES:,} files or {MOST_BYTES // 2**20} MB; name a smaller folder"
                    )
                entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
                files.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
            names = sorted({name.partition("/")[0] for name in files.namelist()})
    except OSError as error:
        raise BadInput(f"--code: cannot read {quoted(error.filename)}: {error.strerror}") from None
    if not names:
        return None
    say(f"Travelling with the job: {listed(names, _MOST_NAMES_SHOWN)}")
    return archive.getvalue()


def _travelling_files(folder: Path, say: Say) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if (entry / "__init__.py").is_file():
            paths = [path for path in sorted(entry.rglob("*")) if path.suffix in _PACKAGE_SUFFIXES]
        elif entry.suffix == ".py":
            paths = [entry]
        else:
            continue
        if _shadows_installed(entry.stem, folder):
            say(f"{entry.name} stays behind, since an installed module has its name.")
            continue
        for path in paths:
            hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
            if path.is_file() and not hidden:
                yield path


def _shadows_installed(name: str, folder: Path) -> bool:
    """Whether a module of the user's, such as `random.py`, would stand in for another on a node."""
    if name in OUR_MODULES:
        return True
    if not name.isidentifier() or name == "__main__":
        return False
    found = find_spec(name)
    if not found or not found.origin:
        return False
    # What Python finds may be the user's own: `folder/name.py` or `folder/name/__init__.py`.
    return folder.resolve() not in Path(found.origin).resolve().parents[:2]
