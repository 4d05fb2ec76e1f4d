"""The service's routes. All but the pages' own script and style lie under a link's secret."""

import asyncio
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Generic, TypeVar

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel, Field, ValidationError

from orchestrator.errors import BadInput, StoreError
from orchestrator.system import live
from workers.service import sealing, teaching
from workers.service.access import LinkChecker, NotGiven
from workers.service.assigning import Clip, PairAssigner, Visit
from workers.service.films import Films

MOST_BODY_BYTES = 4096

_CACHED_CLIPS = 2000
_PAGES = files("workers.service") / "pages"
_ASSETS = {"style.css": "text/css"} | dict.fromkeys(
    ["label.js", "endings.js", "teaching.js", "overview.js"], "text/javascript"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:",
    "Referrer-Policy": "no-referrer",  # The address is the secret.
    "X-Pbrl": "1",  # So that the page can tell our refusals from a proxy's.
    "X-Content-Type-Options": "nosniff",
}

Model = TypeVar("Model", bound=BaseModel)


class _Look(BaseModel):
    shown: str | None = None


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


def make_app(assigner: PairAssigner, films: Films) -> FastAPI:
    """The web application of one experiment's service."""
    app = FastAPI(openapi_url=None)
    routes = _Routes(assigner, films)
    # Plain routes, since FastAPI's dependency injection would double the cost of a request.
    app.add_route("/assets/{name}", routes.asset, ["GET"])
    app.add_route("/l/{token}", routes.page, ["GET"])
    app.add_route("/l/{token}/next", routes.offer, ["POST"])
    app.add_route("/l/{token}/vote", routes.vote, ["POST"])
    app.add_route("/l/{token}/clip/{ticket}/{place:int}", routes.clip, ["GET"])
    app.add_route("/l/{token}/example/{ticket}", routes.example, ["GET"])
    app.add_route("/l/{token}/teaching/{run:int}", routes.lesson, ["GET"])
    app.add_route("/l/{token}/film/{name}", routes.film, ["GET"])
    app.add_route("/l/{token}/overview", routes.overview, ["GET"])
    app.add_route("/l/{token}/exclude", routes.exclude, ["POST"])
    app.add_route("/l/{token}/close", routes.close, ["POST"])
    for error_class in (HTTPException, BadInput, NotGiven):
        app.add_exception_handler(error_class, _refuse)
    outages: list[type[Exception]] = [StoreError, *live.outages(), Exception]
    for outage in outages:
        app.add_exception_handler(outage, routes.unavailable)
    return app


class _Routes:
    """What answers each request. Whatever may block runs in a thread."""

    def __init__(self, assigner: PairAssigner, films: Films) -> None:
        self._assigner = assigner
        self._films = films
        self._checker = LinkChecker(assigner.experiment)
        self._serve = Batcher(assigner.serve)
        self._clips: dict[Clip, bytes] = {}  # The oldest first.

    async def asset(self, request: Request) -> Response:
        """A script or the style sheet."""
        name = request.path_params["name"]
        if name not in _ASSETS:
            raise HTTPException(404)
        return Response((_PAGES / name).read_bytes(), 200, _HEADERS, _ASSETS[name])

    async def page(self, request: Request) -> Response:
        """The page that a link opens."""
        link = await self._checker.link(request, "personal", "crowd", "overview")
        name = "overview.html" if link.kind == "overview" else "label.html"
        return Response((_PAGES / name).read_bytes(), 200, _HEADERS, "text/html")

    async def offer(self, request: Request) -> Response:
        """An annotator's next pairs."""
        visitor = await self._checker.visitor(request)
        look = await _body(request, _Look)
        return _json(await self._serve(Visit(visitor, shown=look.shown)))

    async def vote(self, request: Request) -> Response:
        """Store an annotator's vote, and give their next pairs."""
        visitor = await self._checker.visitor(request)
        answer = await _body(request, _Answer)
        ballot = self._assigner.ballot(visitor, **answer.model_dump())
        if answer.choice not in ballot.round.choices:
            raise HTTPException(400, f"choice: expected {ballot.round.allowed}")
        return _json(await self._serve(Visit(visitor, ballot)))

    async def clip(self, request: Request) -> Response:
        """The video that a ticket shows on the left (place 0) or on the right."""
        visitor = await self._checker.visitor(request)
        on_the_right = request.path_params["place"] > 0
        clip = self._assigner.clip_of(visitor, request.path_params["ticket"], on_the_right)
        video = self._clips.get(clip)
        if video is None:
            video = await asyncio.to_thread(clip.round.clip, clip.pair, clip.side)
            self._clips[clip] = video
            if len(self._clips) > _CACHED_CLIPS:
                del self._clips[next(iter(self._clips))]
        return Response(video, 200, _HEADERS, "video/mp4")

    async def example(self, request: Request) -> Response:
        """The clip of the goal, for the introduction."""
        visitor, ticket = await self._checker.visitor(request), request.path_params["ticket"]
        video = await asyncio.to_thread(self._assigner.example_for, visitor, ticket)
        return Response(video, 200, _HEADERS, "video/mp4")

    async def lesson(self, request: Request) -> Response:
        """For the owner: what a run has been taught so far."""
        link, assigner = await self._checker.owner(request), self._assigner
        lesson = await asyncio.to_thread(
            teaching.lesson,
            assigner.experiment,
            assigner.committed,
            request.path_params["run"],
            self._films,
            named=link.kind == "overview",
        )
        return _json(lesson)

    async def film(self, request: Request) -> Response:
        """For the owner: a video that a lesson has named."""
        await self._checker.owner(request)
        video = self._films.video(request.path_params["name"])
        if not video:
            raise HTTPException(404)
        return Response(video, 200, _HEADERS, "video/mp4")

    async def overview(self, request: Request) -> Response:
        """For the owner: the open rounds and their annotators."""
        await self._checker.link(request, "overview")
        return await self._overview()

    async def exclude(self, request: Request) -> Response:
        """For the owner: set an annotator's votes aside, or count them again."""
        await self._checker.link(request, "overview")
        asked = await _body(request, _Exclusion)
        await asyncio.to_thread(
            sealing.exclude, self._assigner.experiment, asked.annotator, undo=not asked.excluded
        )
        return await self._overview()

    async def close(self, request: Request) -> Response:
        """For the owner: seal a round with the votes that it has."""
        await self._checker.link(request, "overview")
        asked = await _body(request, _Closing)
        await asyncio.to_thread(sealing.close, self._assigner.experiment, asked.run, asked.round)
        return await self._overview()

    async def unavailable(self, _: Request, error: Exception) -> Response:
        """Answer after a fault of ours. Its message may name paths and seeds, so is kept back."""
        self._assigner.report_fault(error)
        return PlainTextResponse("The service cannot answer just now.", 503, _HEADERS)

    async def _overview(self) -> Response:
        return _json(await asyncio.to_thread(self._assigner.overview))


async def _refuse(_: Request, error: Exception) -> Response:
    """Answer a request that was at fault, in words that the page can show."""
    if isinstance(error, HTTPException):
        headers = {**_HEADERS, **(error.headers or {})}
        return PlainTextResponse(error.detail, error.status_code, headers)
    if isinstance(error, BadInput):
        return PlainTextResponse(str(error), 422, _HEADERS)
    return PlainTextResponse("This pair was not given to you.", 403, _HEADERS)


async def _body(request: Request, model: type[Model]) -> Model:
    """The request's JSON, of bounded size and checked against the model."""
    body = b""
    async for part in request.stream():
        body += part
        if len(body) > MOST_BODY_BYTES:
            raise HTTPException(413, f"A request may have {MOST_BODY_BYTES} bytes.")
    try:
        return model.model_validate_json(body or b"{}")
    except ValidationError as error:
        first = error.errors()[0]
        raise HTTPException(400, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _json(content: object) -> Response:
    return JSONResponse(content, headers=_HEADERS)


# Requests that arrive together are served together, so that many votes share one write.

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Turns a blocking function of many items into a coroutine of one."""

    def __init__(self, serve: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        """`serve` is called in a thread, with all the items that came during its last call."""
        self._serve = serve
        self._one_at_a_time = asyncio.Lock()
        self._waiting: list[Item] = []
        self._next_batch: asyncio.Task[Sequence[Result]] | None = None

    async def __call__(self, item: Item) -> Result:
        """Add the item to the next batch, and give its result when that has been served."""
        if self._next_batch is None:
            self._next_batch = asyncio.create_task(self._serve_waiting())
        place = len(self._waiting)
        self._waiting.append(item)
        # Shielded, so that one request that is cancelled does not cancel the others.
        results = await asyncio.shield(self._next_batch)
        return results[place]

    async def _serve_waiting(self) -> Sequence[Result]:
        async with self._one_at_a_time:
            batch = self._waiting
            self._waiting = []
            self._next_batch = None
            return await asyncio.to_thread(self._serve, batch)
