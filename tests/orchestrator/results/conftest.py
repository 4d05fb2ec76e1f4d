import pytest

from orchestrator.results.report import output


@pytest.fixture
def drawn(monkeypatch, no_tracker):
    """The names of the figures that a report draws, to add to. Others' pictures are empty files."""

    def pictures(name, *plot):
        return real(name, *plot) if name in names else {f"{name}.png": b"", f"{name}.pdf": b""}

    names, real = set(), output._pictures
    monkeypatch.setattr(output, "_pictures", pictures)
    return names


@pytest.fixture
def no_films(monkeypatch):
    monkeypatch.setattr("pbrl.compute.gl.back_end", lambda: None)
