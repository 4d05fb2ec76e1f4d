"""What is raised when a user's part goes wrong, and how their line is found."""

import inspect
import sysconfig
import traceback
from pathlib import Path
from typing import Any

_NOT_USERS = (
    Path(sysconfig.get_path("stdlib")),
    *(Path(__file__).parents[2] / package for package in ("pbrl", "orchestrator", "workers")),
)


class Unusable(ValueError):
    """A user's part does not do what it must. The message says all."""


class PartError(Unusable):
    """The same, with a message that begins with the key of the setting at fault."""


def describe_error(error: BaseException) -> str:
    """The error, with the innermost line of the user's own code that led to it."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}{where_raised(error)}"


def where_raised(error: BaseException) -> str:
    """The innermost line of the user's own code in the error's traceback, if there is one."""
    theirs = [f for f in traceback.extract_tb(error.__traceback__) if _is_users(f.filename)]
    return f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""


def where_defined(target: Any) -> str:
    """The line on which a function or a class begins, if it is the user's own."""
    try:
        file, line = inspect.getfile(target), inspect.getsourcelines(target)[1]
    except (OSError, TypeError):
        return ""
    return f" ({file}, line {line})" if _is_users(file) else ""


def _is_users(file: str) -> bool:
    path = Path(file)
    installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return path.is_absolute() and not installed and not any(map(path.is_relative_to, _NOT_USERS))
