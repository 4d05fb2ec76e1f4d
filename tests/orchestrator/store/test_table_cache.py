import numpy as np
import pytest

from orchestrator.experiments.ledger import TableCache
from pbrl.envs.suite import DmControlEnv
from tests.support import drive, finished, outcome, tiny


class CountingLedger:
    def __init__(self):
        self.reads = []

    def table(self, stage, name, task):
        self.reads.append(stage)
        return {"x": np.full(10, ord(stage), np.int64), "flag": np.ones(10, bool)}


def test_it_keeps_what_was_used_last_within_its_bytes():
    cache = TableCache(ledger := CountingLedger(), most_bytes=2 * 90)
    for stage in "abacab":
        assert cache.read(stage, "table")["x"][0] == ord(stage)
    assert "".join(ledger.reads) == "abcb"


def test_no_reader_can_change_what_the_next_one_gets():
    cache = TableCache(CountingLedger())
    with pytest.raises(ValueError, match="read-only"):
        cache.read("a", "table")["flag"][0] = False
    del cache.read("a", "table")["x"]
    assert "x" in cache.read("a", "table")


def test_a_warm_worker_reads_and_makes_things_once_and_ends_as_a_cold_one(tmp_path, monkeypatch):
    changes = ["steps=260", "rounds.count=5", "eval_every=60"]
    warm, reads, made = tiny(tmp_path / "warm", *changes), [], []
    read, make = warm.ledger.read, DmControlEnv.__init__
    monkeypatch.setattr(warm.ledger, "read", lambda *key: reads.append(key) or read(*key))
    monkeypatch.setattr(DmControlEnv, "__init__", lambda *given: made.append(1) or make(*given))
    drive(warm)
    rows = [key for key in reads if key[1] in ("replay.parquet", "pairs.parquet")]
    assert len(rows) == len(set(rows)) > 5
    assert len(made) == 2  # The second is for the evaluations on the way.

    monkeypatch.setattr(TableCache.__init__, "__defaults__", (0,))
    monkeypatch.setattr("pbrl.envs.suite.SuiteFamily.is_built_in", False)
    assert outcome(finished(tmp_path / "cold", *changes)) == outcome(warm)
    assert len(made) > 8
