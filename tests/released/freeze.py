"""Records a release: a small store that it made, the values in it, and its public surface.

In a checkout of the release, copy the last release's `specs` folder into a folder named for the new
version. Then run this under a neutral host name, since leases carry the name of their machine:

    unshare --map-root-user --uts --net sh -c \\
        'hostname released && ip link set lo up && .venv/bin/python -m tests.released.freeze 0.2.0'

The tests find the new folder by themselves. Never record an old release again with newer code.
"""

import hashlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

import pbrl_api
from tests.commands import ROOT, until
from tests.labelling import Person
from tests.released import observations
from tests.released.release import (
    FROZEN_EXPORT,
    FROZEN_TABLES,
    HERE,
    INLINE,
    STORE,
    Release,
    pbrl_json,
    without_mlflow,
)

HOST = "released"
PROGRAM = Path(sys.executable).with_name("pbrl")
# With the clock ten years back, a killed coordinator's lease has expired wherever the tests run.
EARLIER_CLOCK = "import time\nnow = time.time\ntime.time = lambda: now() - 3652 * 86400\n"
LINE_WIDTH = 120


class Maker:
    """Runs the released program in the current folder."""

    def __init__(self, modules):
        # A lease names the socket of its Redis, which lies under TMPDIR.
        self._environment = os.environ | without_mlflow(modules) | {"TMPDIR": "/dev/shm"}
        (modules / "sitecustomize.py").write_text(EARLIER_CLOCK)

    def run(self, *arguments):
        command = [PROGRAM, *map(str, arguments)]
        return subprocess.check_output(command, env=self._environment, text=True)

    @contextmanager
    def running(self, *arguments, ended_by):
        with subprocess.Popen([PROGRAM, *arguments], env=self._environment) as process:
            try:
                yield
            finally:
                process.send_signal(ended_by)

    def run_until(self, name, commit):
        """Kills the run as soon as a stage that matches the pattern `commit` has committed."""
        commits, deadline = STORE / "experiments" / name / "commits", time.monotonic() + 240
        with self.running("run", f"{name}.yaml", *INLINE, ended_by=signal.SIGKILL):
            while not any(commits.glob(commit)):
                assert time.monotonic() < deadline, f"{name} never committed {commit}"
                time.sleep(0.001)


def answers(url):
    try:
        return bool(Person(url).raw("next"))
    except ConnectionError:
        return False


def describe_ticket(person, ticket):
    """Finds the ticket's pair among the exported clips, and the side that is shown on the left."""
    shown, clips = person.clips(ticket), Path("open-rounds/clips")
    pair_ids = {path.stem.rpartition("-")[0] for path in clips.iterdir()}
    ((pair_id, side),) = (
        (pair_id, sides[0])
        for pair_id in pair_ids
        for sides in (("left", "right"), ("right", "left"))
        if shown == [(clips / f"{pair_id}-{side}.mp4").read_bytes() for side in sides]
    )
    clip = hashlib.sha256(shown[0]).hexdigest()
    return {"ticket": ticket, "pair_id": pair_id, "left_is": side, "clip": clip}


def vote_on_human(maker):
    """Fills the first round and half of the second. Gives the links and the unanswered tickets."""
    maker.run("run", "human.yaml", "--no-wait", *INLINE)
    maker.run("label", "invite", "human", "ann", "bob", "eve", "zed")
    maker.run("label", "invite", "human", "--crowd", "--code", "THANKS", "--pairs", 8)
    links = json.loads(maker.run("label", "invite", "human", "--json"))["links"]
    urls = {link["name"]: link["url"].partition("?")[0] for link in links}
    ann, bob, eve = (Person(urls[name]) for name in ("ann", "bob", "eve"))
    participant = Person(urls["crowd"], "p1")
    maker.run("label", "revoke", "human", "zed")
    with maker.running("label", "serve", "human", ended_by=signal.SIGTERM):
        until(lambda: answers(urls["ann"]))
        for person in (ann, bob, participant):
            person.work()
        maker.run("resume", "human", "--no-wait", *INLINE)
        until(eve.tickets)
        eve.work(lambda ticket: "right")
        maker.run("label", "exclude", "human", "eve")
        ann.work()
        for _ in range(2):
            participant.vote(participant.tickets()[0], "equal")
        maker.run("label", "export", "human", "--out", "open-rounds")
        tickets = [describe_ticket(bob, ticket) for ticket in bob.tickets()]
    paths = {name: url[url.index("/l/") :] for name, url in urls.items()}
    return {"links": paths, "tickets of bob": tickets}


def make_store(maker):
    people = vote_on_human(maker)
    for name in ("finished", "rated", "shared", "ablation", "swept"):
        maker.run("run", f"{name}.yaml", *INLINE)
    maker.run("export", "finished", "--out", FROZEN_EXPORT)
    maker.run("report", "finished")
    maker.run_until("interrupted", "*/*/seed-0/*5-propose.json")
    maker.run_until("bandits", "*/*preference*/*/*1-simulate.json")
    return people


def read_values():
    """Writes the whole tables for the archive, and gives the values that are kept beside it."""
    tables, experiments = {}, {}
    for name in observations.EXPERIMENTS:
        experiment = pbrl_api.load(name)
        frames = {table: getattr(experiment, table) for table in observations.TABLES}
        tables[name] = {k: observations.table_rows(v, v.columns) for k, v in frames.items()}
        experiments[name] = {
            "status": pbrl_json("status", name),
            "rows": {table: len(frame) for table, frame in frames.items()},
            "pair_ids": sorted({*experiment.pairs.pair_id, *experiment.ratings.pair_id}),
        }
    FROZEN_TABLES.write_text(json.dumps(tables))
    reward = FROZEN_EXPORT / observations.PENDULUM_DATA / "seed-0/reward.pt2"
    return {
        "experiments": experiments,
        "model outputs": observations.model_outputs(FROZEN_EXPORT),
        "wrapped step": observations.wrapped_step(reward),
    }


def pack(archive):
    def neutral(member):
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        member.mode = 0o755 if member.isdir() else 0o644
        return member

    for path in (*STORE.rglob("*"), *FROZEN_EXPORT.rglob("*")):
        if path.is_file():
            refuse_local_paths(path)
    with tarfile.open(archive, "w:xz", preset=9) as packed:
        for path in (STORE, FROZEN_EXPORT, FROZEN_TABLES):
            packed.add(path, filter=neutral)


def refuse_local_paths(path):
    contents = [path.read_bytes()]
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as inner:
            contents += map(inner.read, inner.namelist())
    for local in (ROOT, Path.home(), tempfile.gettempdir(), sys.prefix, sys.base_prefix):
        assert not any(f"{local}/".encode() in data for data in contents), f"{path} names {local}"


def read_presets():
    """Gives the defaults once, and each preset as its differences from them."""
    section = (ROOT / "docs/spec.md").read_text().split("## Presets")[1].split("\n## ")[0]
    defaults = observations.preset("bandit")["conditions"]["preference"]
    presets = {}
    for name in re.findall(r"^\| `(\S+)` \|", section, re.M):
        preset = observations.preset(name)
        conditions = preset.pop("conditions")
        common = {
            key: value
            for key, value in next(iter(conditions.values())).items()
            if value != defaults[key] and all(each[key] == value for each in conditions.values())
        }
        base = defaults | common
        own = {k: {s: v[s] for s in v if v[s] != base[s]} for k, v in conditions.items()}
        presets[name] = {"grid": preset, "settings": common, "conditions": own}
    return {"defaults": defaults, "presets": presets}


@contextmanager
def unpacked(release):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        release.unpack(Path(folder))
        yield


def read_surface(release):
    with unpacked(release):
        surface = {"commands": observations.commands(), "python": observations.python_api()}
        surface |= read_presets() | {"mlflow": observations.mlflow_names(), "outputs": {}}
    for name, (observe, _) in observations.OUTPUTS.items():
        with unpacked(release), patch.dict(os.environ, without_mlflow(Path.cwd() / "modules")):
            surface["outputs"][name] = observe()
    return surface


def layout(value, depth=0):
    """Gives JSON in which neighbouring plain values share a line."""
    value = sorted(value) if isinstance(value, set) else value
    line = json.dumps(value, default=sorted)
    if not isinstance(value, dict | list) or len(line) < LINE_WIDTH - 20:
        return line
    is_dict, indent = isinstance(value, dict), " " * (depth + 1)
    lines, open_line = [], False
    for key, item in value.items() if is_dict else enumerate(value):
        text = (f"{json.dumps(key)}: " if is_dict else "") + layout(item, depth + 1)
        plain = not isinstance(item, dict | list | set)
        if plain and open_line and len(lines[-1]) + len(text) + 3 <= LINE_WIDTH:
            lines[-1] += f", {text}"
        else:
            lines.append(indent + text)
        open_line = plain
    return line[0] + "\n" + ",\n".join(lines) + "\n" + " " * depth + line[-1]


def main(version):
    if socket.gethostname() != HOST:
        sys.exit(__doc__)
    release = Release(HERE / version)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for spec in (release.folder / "specs").iterdir():
            Path(spec.name).write_bytes(spec.read_bytes())
        people = make_store(Maker(Path(folder, "modules")))
        (release.folder / "expected.json").write_text(layout(read_values() | people) + "\n")
        pack(release.archive)
    (release.folder / "surface.json").write_text(layout(read_surface(release)) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
