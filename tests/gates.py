"""Holding stages on Ray just before their commits, so that no test has to race with a run."""

import json
from pathlib import Path

from tests.commands import until

# Python imports this in each process that has the gate's folder on its PYTHONPATH.
_SITECUSTOMIZE = """
import json, os, sys, time
from pathlib import Path

def commit_when_let(self, told):
    folder, number = Path(__file__).parent, int(self._stage.rpartition("/")[2][:4])
    while number >= (limit := int((folder / "limit").read_text())):
        (draft := folder / self._name).write_text(json.dumps(os.getenv("CUDA_VISIBLE_DEVICES")))
        draft.replace(folder / f"held-{limit}-{self._name}")
        time.sleep(0.1)
    commit(self, told)

if any(word.endswith("default_worker.py") for word in sys.orig_argv):
    from orchestrator.experiments.ledger import Attempt
    commit, Attempt.commit = Attempt.commit, commit_when_let
"""


class Gate:
    """Ray's workers heed it if `folder` is on their PYTHONPATH. It is open at first."""

    def __init__(self, folder, more_code=""):
        self._folder = Path(folder)
        (self._folder / "sitecustomize.py").write_text(_SITECUSTOMIZE + more_code)
        self.open()

    def move_to(self, number):
        """From now on, a run's stage with this number, or a later one, does not commit."""
        for mark in self._folder.glob(f"held-{number}-*"):
            mark.unlink()
        (self._folder / "draft").write_text(str(number))
        (self._folder / "draft").replace(self._folder / "limit")

    def hold(self, number, attempts=1):
        """Move it, and wait until so many attempts stand at it. Gives the cards that each sees."""

        def marks():
            found = list(self._folder.glob(f"held-{number}-*"))
            return found if len(found) >= attempts else None

        self.move_to(number)
        return [json.loads(mark.read_text()) for mark in until(marks)]

    def open(self):
        """Let every stage commit."""
        self.move_to(10**6)
