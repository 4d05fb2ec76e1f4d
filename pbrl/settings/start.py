"""The settings that give a run data to begin with."""

from dataclasses import dataclass

from pbrl.settings.declaring import Feature, setting


@dataclass(frozen=True)
class StartSettings:
    """Paths, as the user gave them. Stages read the store's copies."""

    labels: str | None = setting(None, affects=["reward"], needs=[Feature.LABELS], lasting=True)
    replay: str | None = setting(None, affects=["policy"], lasting=True)
