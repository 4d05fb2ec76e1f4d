"""Taking secrets and absolute paths out of what people share: reports, exports and MLflow.

The store keeps every value, since runs resume from it. docs/exports.md gives the rules.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import Any

from pbrl.settings import Settings
from pbrl.settings.keys import flatten, is_argument

HIDDEN = "[hidden]"

# These two match names in snake case.
_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|passphrase|credential|authori[sz]ation|cookie|webhook|api_?key"
    r"|(access|private|auth)_?(key|token)|(^|_)(key|token|auth|pass|pwd?|creds|bearer|sig|jwt)$"
)
_HARMLESS_NAME = re.compile(
    r"(^|_)((obs|observation|state|action|reward|goal|image|info|success)_key|(eos|bos|pad)_token)$"
)
_LEAST_SECRET_NUMBER = 1000
_SHORTEST_SECRET_VARIABLE = 8

_URL_USER = re.compile(r"(?<=://)\S*@")
_URL_QUERY = re.compile(r"(://[^\s?#]*[?#])[^\s'\"]+")
_URL_PASSWORD = re.compile(r"://[^\s:/]*:(\S+)@")
# Each has the groups `name` and `value`.
_NAMED_VALUES = (
    re.compile(r"""\b(?P<name>[\w-]+)['"]?(=|: ?(?=['"]))['"]?(?P<value>[^\s'",;&]+)"""),
    re.compile(r"""(?<![\w-])--(?P<name>\w[\w-]*) +['"]?(?P<value>[^\s'"-][^\s'"]*)"""),
    re.compile(  # An HTTP header
        r"""(?i)(?<![\w.-])(?P<name>authorization|cookie|\w+-[\w-]+): *"""
        r"""((basic|bearer|token) +)?(?P<value>[^\s'"]+)"""
    ),
)
_TOKEN = re.compile(r"\b(Bearer \S{8,}|(sk-|hf_|gh[pos]_|xox[bp]-|AKIA|AIza)[\w-]{16,})")
# A slash that begins a word, unless it is one of the two before a host.
_PATH = re.compile(r"""(?<![^\s'"`(\[=,:])/(?!/[^/])/*[\w.][^\s'"`()\[\],:;]*""")


def redacted(key: str, value: Any) -> Any:
    """Return a setting's value as it may be shared. It is equal unless something is hidden."""
    return _map_leaves(_redacted_leaf, value, _names_a_secret(key))


def is_redacted(value: Any) -> bool:
    """Return whether `redacted` has hidden any part of this value."""
    return HIDDEN in str(value)


def without_secrets(key: str, value: Any) -> Any:
    """As `redacted`, but an absolute path stays, since it is no secret."""

    def hide(leaf: Any, is_secret: bool) -> Any:
        if is_secret:
            return _redacted_leaf(leaf, is_secret)
        return _without_secrets(leaf) if isinstance(leaf, str) else leaf

    return _map_leaves(hide, value, _names_a_secret(key))


def has_secret_argument(settings: Settings) -> bool:
    """Return whether a part is given a secret."""
    return bool(without_secrets("", settings.args) != settings.args)


def holds_secret_argument(tree: Any) -> bool:
    """The same, of nested mappings in which arguments have their keys, `args.KIND.NAME`."""
    return isinstance(tree, Mapping) and any(
        without_secrets(key, each) != each if is_argument(key) else holds_secret_argument(each)
        for key, each in tree.items()
    )


class Redactor:
    """Redacts free text, such as an error, which may quote a setting or an environment variable."""

    def __init__(self, conditions: Iterable[Settings]) -> None:
        self._settings = [each for condition in conditions for each in condition.history()]

    def __call__(self, text: str) -> str:
        """Return the text as it may be shared."""
        for private, shown in self._replacements if text else ():
            text = private.sub(shown.replace("\\", r"\\"), text)
        return _redacted_text(text)

    @cached_property
    def _replacements(self) -> list[tuple[re.Pattern[str], str]]:
        """Each private value as a whole word, the longest first, and what stands in for it."""
        shown = {
            value: HIDDEN
            for name, value in os.environ.items()
            if _names_a_secret(name) and len(value) >= _SHORTEST_SECRET_VARIABLE and value[0] != "/"
        }

        # Nothing else would tell where such a path ends.
        shown |= {path: HIDDEN for path in (os.getcwd(), os.path.expanduser("~")) if " " in path}

        def note(value: Any, is_secret: bool) -> None:
            if is_redacted(stand_in := _redacted_leaf(value, is_secret)):
                shown[str(value)] = stand_in
                shown.update(dict.fromkeys(_secrets_in(str(value)), HIDDEN))

        for settings in self._settings:
            for key, value in flatten(settings).items():
                _map_leaves(note, value, _names_a_secret(key))
        return [
            (re.compile(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"), shown[value])
            for value in sorted(shown, key=len, reverse=True)
        ]


@cache
def _names_a_secret(key: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", key).lower().rstrip("_0123456789")
    return bool(_SECRET_NAME.search(name) and not _HARMLESS_NAME.search(name))


def _is_secret_option(word: Any) -> bool:
    """As the first of `["--token", "abc"]` is."""
    return isinstance(word, str) and word[:2] == "--" and "=" not in word and _names_a_secret(word)


def _secrets_in(text: str) -> Iterator[str]:
    """Those inside a longer value, which an error may quote without the rest."""
    yield from _URL_PASSWORD.findall(text)
    for pattern in _NAMED_VALUES:
        yield from (
            each["value"] for each in pattern.finditer(text) if _names_a_secret(each["name"])
        )


def _map_leaves(change: Callable[[Any, bool], Any], value: Any, is_secret: bool) -> Any:
    """All that lies under a secret's name is secret."""
    if isinstance(value, Mapping):
        return {
            change(key, False): _map_leaves(change, each, is_secret or _names_a_secret(str(key)))
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return type(value)(
            _map_leaves(change, each, is_secret or _is_secret_option(before))
            for before, each in zip([None, *value], value, strict=False)
        )
    return change(value, is_secret)


def _redacted_leaf(value: Any, is_secret: bool) -> Any:
    if not isinstance(value, str):
        is_a_code = isinstance(value, int) and value >= _LEAST_SECRET_NUMBER
        return HIDDEN if is_secret and is_a_code else value
    if is_secret and value:
        return HIDDEN
    if _PATH.match(value) and "\n" not in value:  # All of it, since a path may have spaces.
        return _last_name(value)
    return _redacted_text(value)


def _redacted_text(text: str) -> str:
    return _PATH.sub(lambda found: _last_name(found[0]), _without_secrets(text))


def _without_secrets(text: str) -> str:
    def named_value(found: re.Match[str]) -> str:
        is_secret = _names_a_secret(found["name"])
        return found[0].removesuffix(found["value"]) + HIDDEN if is_secret else found[0]

    text = _URL_QUERY.sub(rf"\1{HIDDEN}", _URL_USER.sub(f"{HIDDEN}@", text))
    text = _TOKEN.sub(HIDDEN, text)
    for pattern in _NAMED_VALUES:
        text = pattern.sub(named_value, text)
    return text


def _last_name(path: str) -> str:
    """That tells one file from another. Near the root, it may be the name of a user."""
    parts = PurePosixPath(path).parts
    return f"{HIDDEN}/{parts[-1]}" if len(parts) > 3 else HIDDEN
