"""Checks that two `pbrl` programs compute the same numbers on this machine.

    python -m tests.released.same_digests OLD/.venv/bin/pbrl NEW/.venv/bin/pbrl [EXPERIMENT ...]

Each program runs the specs in `comparisons`, and finishes the experiment `interrupted` of the
latest frozen store. Their digests, final returns, labels and scientific metrics must be equal to
the last bit. The second program may have more metrics. The exit code is 1 if anything differs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path

from tests.released.release import HERE, INLINE, RELEASES, without_mlflow

COMMANDS = {spec.stem: ["run", str(spec)] for spec in sorted(HERE.glob("comparisons/*.yaml"))}
COMMANDS["interrupted"] = ["resume", "interrupted"]
SHOWN_FOR_A_RUN = 4

# The Python beside each program runs this, so that each reads its results with its own pbrl_api.
READ_RESULTS = """
import collections, json, sys
import pbrl_api

results = collections.defaultdict(lambda: collections.defaultdict(list))
for name in sys.argv[1:]:
    def of(row):
        return results[f"{name}: {row.task}/{row.condition}/seed-{row.seed}"]

    experiment = pbrl_api.load(name)
    for row in experiment.runs.itertuples():
        of(row).update(state=[row.state], digest=[row.digest], final_return=[row.final_return])
    for row in experiment.metrics.itertuples():
        of(row)[row.metric].append([row.step, row.value])
    for row in experiment.labels.itertuples():
        of(row)["labels"].append([row.round, row.label])
print(json.dumps(results))
"""


def results_of(program, names):
    """Gives each run's quantities by name, each as a list of values."""
    with tempfile.TemporaryDirectory() as folder:
        RELEASES[-1].unpack(Path(folder))
        environment = os.environ | without_mlflow(Path(folder, "modules"))
        environment |= {"PBRL_STORE": "pbrl-runs", "MUJOCO_GL": "disable"}
        for service in ("MLFLOW_TRACKING_URI", "PBRL_REDIS_URL"):
            environment.pop(service, None)

        def output(*command):
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
            return done.stdout

        for name in names:
            output(program, *COMMANDS[name], *INLINE)
        return json.loads(output(program.with_name("python"), "-c", READ_RESULTS, *names))


def differences(old, new):
    """Gives a line for each quantity of one run that differs, with its first differing value."""
    lines = []
    for name, values in old.items():
        # As text, NaN equals itself.
        pairs = zip_longest(map(repr, values), map(repr, new.get(name, [])), fillvalue="nothing")
        if first := next(((a, b) for a, b in pairs if a != b), None):
            lines.append(f"{name}: {first[0]} -> {first[1]}")
    return lines


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("programs", nargs=2, type=Path, metavar="PBRL")
    parser.add_argument("names", nargs="*", metavar="EXPERIMENT", help=", ".join(COMMANDS))
    arguments = parser.parse_args()
    names = arguments.names or list(COMMANDS)
    if unknown := set(names) - COMMANDS.keys():
        parser.error(f"no experiment {', '.join(unknown)}")
    with ThreadPoolExecutor() as pool:
        old, new = pool.map(lambda path: results_of(path.absolute(), names), arguments.programs)
    differing = {run: ["only the second program has it"] for run in new.keys() - old.keys()}
    for run in old:
        if lines := differences(old[run], new.get(run, {})):
            differing[run] = lines
    for run, lines in differing.items():
        print(f"{run} has {len(lines)} differences", *lines[:SHOWN_FOR_A_RUN], sep="\n    ")
    values = sum(len(each) for run in old.values() for each in run.values())
    print(f"{len(differing)} of {len(old)} runs differ; {values:,} values were compared.")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
