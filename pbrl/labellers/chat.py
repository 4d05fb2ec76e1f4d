"""One call to an endpoint that speaks OpenAI's chat completions, with its retries."""

import json
import os
import random
import threading
from collections.abc import Sequence
from typing import Any

from pbrl.plugins import PartError
from pbrl.settings.labelling import ModelSettings

KEY_VARIABLE = "PBRL_MODEL_KEY"

_TRANSIENT = (408, 409, 429, 500, 502, 503, 504, 529)
_FILTERED = ("content_filter", "content_policy_violation")  # Refusals that come as errors.
_MOST_BYTES = 2**20
_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 60


class _Transient(Exception):
    """A fault that may pass. The server may have said after how many seconds."""

    def __init__(self, reason: str, seconds: float = 0) -> None:
        super().__init__(reason)
        self.seconds = seconds


def reply_to(
    content: Sequence[dict[str, Any]], settings: ModelSettings, given_up: threading.Event
) -> str:
    """The model's reply to one message, which is empty if it refuses. Raises PartError."""
    body = {
        "model": settings.name,
        "messages": [{"role": "user", "content": content}],
        "temperature": settings.temperature,
        "max_tokens": settings.max_tokens,
    }
    tries = 0
    while True:
        try:
            return _call(body, settings)
        except _Transient as fault:
            backed_off = _FIRST_PAUSE_SECONDS * 2**tries * random.SystemRandom().uniform(0.5, 1)
            pause = min(max(fault.seconds, backed_off), _LONGEST_PAUSE_SECONDS)
            tries += 1
            if tries > settings.retries or given_up.wait(pause):
                raise _fault(settings, f"{fault} (tries: {tries})") from None


def _call(body: dict[str, Any], settings: ModelSettings) -> str:
    import requests  # Only this labeller needs it.

    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise _fault(settings, f"cannot be sent {KEY_VARIABLE}, which is not one line of ASCII")
    try:
        with requests.post(
            f"{settings.url}/chat/completions",
            json=body,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=settings.timeout_seconds,
            allow_redirects=False,  # The clips and the key go only where the spec says.
            stream=True,
        ) as response:
            data = b""
            for part in response.iter_content(2**16):
                data += part
                if len(data) > _MOST_BYTES:
                    raise _Transient(f"answers with more than {_MOST_BYTES:,} bytes")
    except requests.RequestException as error:
        raise _Transient(f"does not answer ({type(error).__name__})") from None

    status, text = response.status_code, data.decode(errors="replace")
    if status == 200:
        return _reply_in(text)
    if status in _TRANSIENT:
        after = response.headers.get("Retry-After", "")
        raise _Transient(f"answers {status}", int(after) if after.isdecimal() else 0)
    if status == 400 and any(code in text for code in _FILTERED):
        return ""
    if status in (401, 403):  # Its text may quote a part of the key.
        raise _fault(settings, f"answers {status}; check {KEY_VARIABLE}")
    said = " ".join((text.replace(key, "...") if key else text).split())[:200]
    raise _fault(settings, f"answers {status} {said!r}; check model.url and model.name")


def _reply_in(text: str) -> str:
    try:
        content = json.loads(text)["choices"][0]["message"].get("content") or ""
        return content if isinstance(content, str) else " ".join(p.get("text", "") for p in content)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise _Transient("answers with something other than a chat completion") from None


def _fault(settings: ModelSettings, what: str) -> PartError:
    return PartError(f"model.url: {settings.url} {what}. The answers so far are stored")
