"""Requests that arrive together are served together, so that many votes share one write."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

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
