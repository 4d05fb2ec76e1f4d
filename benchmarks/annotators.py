"""Simulated annotators who use the labelling service over HTTP, as its page does."""

import asyncio
import json
import random
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

_RETRY_SECONDS = 0.2
_MOST_TRIES = 300


class Acknowledgement(NamedTuple):
    """A vote that the service said it had stored."""

    annotator: str
    ticket: str


class _Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


@dataclass
class Record:
    """What the annotators saw. `seconds` has the time that each request took, by its kind."""

    seconds: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    acknowledged: list[Acknowledgement] = field(default_factory=list)
    retries: int = 0


class Annotator:
    """One annotator's connection. HTTP is written out, as a library costs more than the service."""

    def __init__(self, link: str, name: str, record: Record) -> None:
        self._link = urlsplit(link)
        self._name = name
        self._record = record
        self._random = random.Random(name)
        self._connection: _Connection | None = None

    async def work(self, think_seconds: float, drop_share: float) -> None:
        """Vote until offered nothing. Some votes are sent, cut off unanswered, and sent again."""
        await asyncio.sleep(self._random.uniform(0, think_seconds))
        state = json.loads(await self._request("next", {}))
        while state["items"]:
            ticket = state["items"][0]["ticket"]
            for place in (0, 1):
                await self._request(f"clip/{ticket}/{place}", None)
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
            state = json.loads(await self._request("vote", vote))
            self._record.acknowledged.append(Acknowledgement(self._name, ticket))
        self._hang_up()

    async def _request(self, path: str, body: object) -> bytes:
        """Send a request until it is answered, and return the answer's body."""
        kind = path.split("/")[0]
        start = time.perf_counter()
        for _ in range(_MOST_TRIES):
            with suppress(OSError, asyncio.IncompleteReadError):
                reader = await self._send(path, body)
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                status = int(head.split()[1])
                length = int(head.split("content-length:")[1].split()[0])
                content = await reader.readexactly(length)
                if status == HTTPStatus.OK:
                    self._record.seconds[kind].append(time.perf_counter() - start)
                    return content
                if status < HTTPStatus.TOO_MANY_REQUESTS:  # Asking again would not help.
                    raise RuntimeError(f"{path}: {status} {content!r}")
            self._hang_up()
            self._record.retries += 1
            await asyncio.sleep(_RETRY_SECONDS)
        raise RuntimeError("the service does not answer")

    async def _send(self, path: str, body: object) -> asyncio.StreamReader:
        """POST the body as JSON, or GET if it is None. The answer is left for the caller."""
        if self._connection is None:
            streams = await asyncio.open_connection(self._link.hostname, self._link.port)
            self._connection = _Connection(*streams)
        method = "GET" if body is None else "POST"
        data = "" if body is None else json.dumps(body)
        self._connection.writer.write(
            f"{method} {self._link.path}/{path}?PROLIFIC_PID={self._name} HTTP/1.1\r\n"
            f"Host: {self._link.netloc}\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode()
        )
        return self._connection.reader

    def _hang_up(self) -> None:
        if self._connection is not None:
            self._connection.writer.close()
        self._connection = None


def crowd(link: str, people: int, think_seconds: float, drop_share: float) -> Record:
    """Have so many simulated annotators vote at once through a crowd link, until none has work."""
    record = Record()

    async def together() -> None:
        everyone = (Annotator(link, f"simulated-{number}", record) for number in range(people))
        await asyncio.gather(*(each.work(think_seconds, drop_share) for each in everyone))

    asyncio.run(together())
    return record
