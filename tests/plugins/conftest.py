import re
import sys

import pytest

from tests.commands import ROOT


@pytest.fixture(autouse=True)
def my_parts(tmp_path, monkeypatch):
    """The manual's examples, as a module in the user's folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    sys.modules.pop("my_parts", None)  # That of an earlier test lies in another folder.
    monkeypatch.delenv("PBRL_CODE", raising=False)
    page = (ROOT / "docs/plugins.md").read_text()
    (tmp_path / "my_parts.py").write_text("".join(re.findall(r"```python\n(.*?)```", page, re.S)))
    (tmp_path / "mine.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.S)[1])


@pytest.fixture
def only_metrics_in_mlflow(monkeypatch, no_tracker):
    """A projection in this process attaches no policies or videos, which take seconds."""
    results = "orchestrator.results.tracking.attachments.Attachments.results"
    monkeypatch.setattr(results, lambda *_: None)
