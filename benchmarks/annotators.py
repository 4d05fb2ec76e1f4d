"""Simulated annotators who use the labelling service over HTTP, as its page does."""

import asyncio
import json
import random
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

_RETRY_SECONDS = 0.2
_MOST_TRIES = 300


@dataclass
class Record:
    """What the annotators saw."""

    seconds: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    acknowledged: list[tuple[str, str]] = field(default_factory=list)  # (annotator, ticket)
    retries: int = 0


class Annotator:
    """One connection, spoken by hand: an HTTP library would cost more than the service does."""

    def __init__(self, link: str, name: str, record: Record) -> None:
        self._link, self._name, self._record = urlsplit(link), name, record
        self._random = random.Random(name)
        self._line: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def work(self, think_seconds: float, drop_share: float) -> None:
        """Vote until offered nothing. Some votes are sent, cut off unanswered, and sent again."""
        await asyncio.sleep(self._random.uniform(0, think_seconds))
        state = json.loads(await self._ask("next", {}))
        while state["items"]:
            ticket = state["items"][0]["ticket"]
            for place in (0, 1):
                await self._ask(f"clip/{ticket}/{place}", None)
            await asyncio.sleep(self._random.uniform(0, 2 * think_seconds))
            vote = {
                "ticket": ticket,
                "choice": self._random.choice(["left", "right"]),
                "seconds": 1,
            }
            if self._random.random() < drop_share:
                with suppress(OSError):
                    await self._send("vote", vote)
                self._hang_up()
                self._record.retries += 1
            state = json.loads(await self._ask("vote", vote))
            self._record.acknowledged.append((self._name, ticket))
        self._hang_up()

    async def _ask(self, path: str, body: Any) -> bytes:
        start = time.perf_counter()
        for _ in range(_MOST_TRIES):
            with suppress(OSError, asyncio.IncompleteReadError):
                reader = await self._send(path, body)
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                content = await reader.readexactly(int(head.split("content-length:")[1].split()[0]))
                if (status := int(head.split()[1])) == 200:
                    self._record.seconds[path.split("/")[0]].append(time.perf_counter() - start)
                    return content
                if status < 429:
                    raise RuntimeError(f"{path}: {status} {content!r}")
            self._hang_up()
            self._record.retries += 1
            await asyncio.sleep(_RETRY_SECONDS)
        raise RuntimeError("the service does not answer")

    async def _send(self, path: str, body: Any) -> asyncio.StreamReader:
        self._line = self._line or await asyncio.open_connection(
            self._link.hostname, self._link.port
        )
        method, data = ("GET", "") if body is None else ("POST", json.dumps(body))
        self._line[1].write(
            f"{method} {self._link.path}/{path}?PROLIFIC_PID={self._name} HTTP/1.1\r\n"
            f"Host: {self._link.netloc}\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode()
        )
        return self._line[0]

    def _hang_up(self) -> None:
        if self._line:
            self._line[1].close()
        self._line = None


def crowd(link: str, people: int, think_seconds: float, drop_share: float) -> Record:
    """All at once, through a crowd link."""
    record = Record()

    async def together() -> None:
        everyone = (Annotator(link, f"simulated-{number}", record) for number in range(people))
        await asyncio.gather(*(each.work(think_seconds, drop_share) for each in everyone))

    asyncio.run(together())
    return record
