"""What Metcalf, Sarabia, Fedzechkina and Theobald (AAAI 2024) report. Their crowd was people."""

from pbrl.settings import Settings

SPANS = ("up to the last round", "after the last round", "overall")

_TASKS = ("walker-stand", "walker-walk", "walker-run")
_VALUES = {
    ("crowd", SPANS[0]): (0.59, 0.56, 0.40),
    ("oracle", SPANS[0]): (0.60, 0.54, 0.42),
    ("crowd", SPANS[1]): (0.61, 0.80, 0.53),
    ("oracle", SPANS[1]): (0.96, 0.91, 0.60),
    ("crowd", SPANS[2]): (0.60, 0.71, 0.48),
    ("oracle", SPANS[2]): (0.82, 0.77, 0.53),
    ("crowd", "same pairs"): (0.66, 0.87, 1.01),
    ("oracle", "same pairs"): (0.54, 0.69, 0.96),
    ("crowd", "highest-agreement"): (0.55, 0.56, 1.08),
    ("crowd", "random"): (0.66, 0.87, 1.01),
    ("crowd", "lowest-agreement"): (0.44, 0.49, 0.87),
    ("crowd", "first matching"): (0.71, 0.75, 0.58),
}


def value(task: str, settings: Settings, item: str) -> float:
    """NaN where the paper has no such task or labeller."""
    if settings.rates:
        return float("nan")
    values = _VALUES.get(("crowd" if settings.has_votes else settings.labeller, item))
    return values[_TASKS.index(task)] if values and task in _TASKS else float("nan")
