"""A folder as a store: full disks, damaged records, tables and racing attempts."""

import errno
import json
import os

import numpy as np
import pytest

from orchestrator.errors import StoreError
from orchestrator.experiments.ledger import Attempt
from orchestrator.store import records, tables
from orchestrator.store.base import LocalStore
from orchestrator.store.schemas import Commit
from tests.support import tiny


def test_a_write_to_a_full_disk_says_so_and_leaves_the_old_file_alone(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store = LocalStore(tmp_path)
    store.write("a/b", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="a/b: No space left on device; the disk is full"):
        store.write("a/b", b"new")
    assert (store.keys("a"), store.read("a/b")) == (["a/b"], b"old")


def test_no_changed_byte_of_a_record_changes_what_is_read(tmp_path):
    store, record = LocalStore(tmp_path), {"step": 100, "name": "x"}
    data = records.encode(record)
    for index in range(data.index(b"sha256"), len(data)):
        for broken in (data[:index], data[:index] + b"~" + data[index + 1 :]):
            (tmp_path / "r.json").write_bytes(broken)
            with pytest.raises(StoreError, match=r"r\.json is damaged"):
                records.read(store, "r.json")


def test_a_newer_store_format_is_refused_naming_both(pbrl, tmp_path):
    path = tmp_path / "pbrl-runs" / tiny(tmp_path / "pbrl-runs").folder / "experiment.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    code, _, errors = pbrl("resume", "tiny")
    assert code == 2 and "format 99" in errors and "up to 2;" in errors


@pytest.mark.parametrize("shape", [(5,), (5, 1), (3, 2, 4, 6)])
@pytest.mark.parametrize("kind", [np.float32, np.float64, np.int64, bool])
def test_an_array_survives_parquet(shape, kind):
    array = (10 * np.random.default_rng(0).normal(size=shape)).astype(kind)
    np.testing.assert_array_equal(
        tables.decode(tables.encode({"x": array}))["x"], array, strict=True
    )


def test_the_first_commit_stands_and_a_zombie_s_files_go(tmp_path):
    experiment = tiny(tmp_path)
    ledger, stage = experiment.ledger, next(iter(experiment.plan.stages))
    zombie, winner = (Attempt(ledger, stage, f"attempt-{name}") for name in "ab")
    zombie.write("file", b"zombie")
    winner.write("file", b"winner")
    ledger.prune(ledger.committed())
    assert len(ledger.store.keys(ledger.data_folder)) == 2  # Either may yet win.
    winner.commit(Commit())
    zombie.commit(Commit())
    ledger.prune(ledger.committed())
    assert ledger.read(stage, "file") == b"winner"
    assert ledger.store.keys(ledger.data_folder) == [f"{ledger.data_folder}/{stage}/attempt-b/file"]
