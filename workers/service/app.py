"""The service's routes. All but the pages' own script and style lie under a link's secret."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any, TypeVar

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel, Field, ValidationError

from orchestrator.errors import BadInput, StoreError
from orchestrator.labelling.annotators import (
    PARTICIPANT,
    TRUSTED_SECONDS,
    Link,
    annotator_name,
    find_link,
)
from orchestrator.labelling.rounds import Round
from orchestrator.system import live
from workers.service import sealing
from workers.service.assigning import PairAssigner, Visitor
from workers.service.batching import Batcher

MOST_BODY_BYTES = 4096
WINDOW_SECONDS = 10
MOST_PER_ANNOTATOR = 1000  # Requests in a window. A vote and its two clips are three.
MOST_PER_LINK = 30_000

_CACHED_CLIPS = 2000
_PAGES = files("workers.service") / "pages"
_ASSETS = {"label.js": "text/javascript", "overview.js": "text/javascript", "style.css": "text/css"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:",
    "Referrer-Policy": "no-referrer",  # The address is the secret.
    "X-Pbrl": "1",  # So that the page can tell our refusals from a proxy's.
    "X-Content-Type-Options": "nosniff",
}

Model = TypeVar("Model", bound=BaseModel)


class _Answer(BaseModel):
    ticket: str
    choice: str
    seconds: float = Field(ge=0, le=1e8)
    revision: int = Field(0, ge=0, le=20)  # Bounded, since each is kept.


class _Exclusion(BaseModel):
    annotator: str
    excluded: bool


class _Closing(BaseModel):
    run: str = Field(min_length=1)
    round: int


class _LinkChecker:
    """Lets in those with a link of the right kind, at a bounded rate."""

    def __init__(self, assigner: PairAssigner) -> None:
        self._assigner, self._window = assigner, 0
        self._requests: Counter[object] = Counter()
        self._links: dict[str, tuple[float, Link]] = {}  # Working ones, and when each was read.

    async def link(self, request: Request, *kinds: str) -> Link:
        token, now = request.path_params["token"], time.monotonic()
        read, link = self._links.get(token, (now, None))
        if link is None or now - read >= TRUSTED_SECONDS:
            link = await asyncio.to_thread(find_link, self._assigner.experiment, token)
            if link:
                self._links[token] = now, link
        if link is None or link.kind not in kinds:
            raise HTTPException(404, "This link does not work. Ask the researcher for a new one.")
        self._count(link.token, MOST_PER_LINK)
        return link

    async def visitor(self, request: Request) -> Visitor:
        link = await self.link(request, "personal", "crowd")
        name = link.name
        if link.kind == "crowd":
            given = annotator_name(request.query_params.get("PROLIFIC_PID", ""), "participant id")
            if "{{" in given:
                raise HTTPException(422, "The link has a placeholder where your id belongs.")
            name = annotator_name(PARTICIPANT + given, "participant id")
        self._count((link.token, name), MOST_PER_ANNOTATOR)
        return Visitor(link, name)

    def _count(self, who: object, most: int) -> None:
        if (window := int(time.monotonic() / WINDOW_SECONDS)) != self._window:
            self._window, self._requests = window, Counter()
        self._requests[who] += 1
        if self._requests[who] > most:
            raise HTTPException(429, "Too many requests.", {"Retry-After": str(WINDOW_SECONDS)})


async def _body(request: Request, model: type[Model]) -> Model:
    body = b""
    async for part in request.stream():
        body += part
        if len(body) > MOST_BODY_BYTES:
            raise HTTPException(413, f"A request may have {MOST_BODY_BYTES} bytes.")
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise HTTPException(400, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _json(content: Any) -> Response:
    return JSONResponse(content, headers=_HEADERS)


def make_app(assigner: PairAssigner) -> FastAPI:
    app, checker, serve = FastAPI(openapi_url=None), _LinkChecker(assigner), Batcher(assigner.serve)
    clips: dict[tuple[Round, int, str], bytes] = {}

    def refuse(kind: type[Exception], status: int, text: str = "") -> None:
        async def respond(_: Request, error: Any) -> Response:
            if isinstance(error, HTTPException):
                return PlainTextResponse(
                    error.detail, error.status_code, {**_HEADERS, **(error.headers or {})}
                )
            if status == 503:
                assigner.complain(error)
            return PlainTextResponse(text or str(error), status, _HEADERS)

        app.add_exception_handler(kind, respond)

    refuse(HTTPException, 0)
    refuse(BadInput, 422)
    refuse(LookupError, 403, "This pair was not given to you.")
    outages: list[type[Exception]] = [StoreError, *live.outages(), Exception]
    for outage in outages:  # Their own messages name paths and seeds.
        refuse(outage, 503, "The service cannot answer just now.")

    def route(method: str, path: str) -> Callable[[Callable[[Request], Awaitable[Response]]], None]:
        """Without FastAPI's dependency injection, which would double the cost of a request."""
        return lambda endpoint: app.add_route(path, endpoint, [method])

    @route("GET", "/assets/{name}")
    async def asset(request: Request) -> Response:
        if (name := request.path_params["name"]) not in _ASSETS:
            raise HTTPException(404)
        return Response((_PAGES / name).read_bytes(), 200, _HEADERS, _ASSETS[name])

    @route("GET", "/l/{token}")
    async def page(request: Request) -> Response:
        kind = (await checker.link(request, "personal", "crowd", "overview")).kind
        name = "overview.html" if kind == "overview" else "label.html"
        return Response((_PAGES / name).read_bytes(), 200, _HEADERS, "text/html")

    @route("POST", "/l/{token}/next")
    async def offer(request: Request) -> Response:
        return _json(await serve((await checker.visitor(request), None)))

    @route("POST", "/l/{token}/vote")
    async def vote(request: Request) -> Response:
        visitor, answer = await checker.visitor(request), await _body(request, _Answer)
        ballot = assigner.ballot(visitor, **answer.model_dump())
        if answer.choice not in ballot.round.choices:
            raise HTTPException(400, f"choice: expected {ballot.round.allowed}")
        return _json(await serve((visitor, ballot)))

    @route("GET", "/l/{token}/clip/{ticket}/{place:int}")
    async def clip(request: Request) -> Response:
        ticket, place = request.path_params["ticket"], min(request.path_params["place"], 1)
        wanted = assigner.clip_of(await checker.visitor(request), ticket, place)
        if (data := clips.get(wanted)) is None:
            data = clips[wanted] = await asyncio.to_thread(Round.clip, *wanted)
            if len(clips) > _CACHED_CLIPS:
                del clips[next(iter(clips))]
        return Response(data, 200, _HEADERS, "video/mp4")

    @route("GET", "/l/{token}/overview")
    async def overview(request: Request) -> Response:
        await checker.link(request, "overview")
        return _json(await asyncio.to_thread(assigner.overview))

    @route("POST", "/l/{token}/exclude")
    async def exclude(request: Request) -> Response:
        await checker.link(request, "overview")
        asked = await _body(request, _Exclusion)
        await asyncio.to_thread(
            sealing.exclude, assigner.experiment, asked.annotator, undo=not asked.excluded
        )
        return await overview_now()

    @route("POST", "/l/{token}/close")
    async def close(request: Request) -> Response:
        await checker.link(request, "overview")
        asked = await _body(request, _Closing)
        await asyncio.to_thread(sealing.close, assigner.experiment, asked.run, asked.round)
        return await overview_now()

    async def overview_now() -> Response:
        return _json(await asyncio.to_thread(assigner.overview))

    return app
