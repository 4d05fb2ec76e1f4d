"""Requests that arrive together are served together, so that many votes share one write."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    def __init__(self, serve: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        """`serve` may block. It is called in a thread, with all that came during its last call."""
        self._serve, self._turn = serve, asyncio.Lock()
        self._items: list[Item] = []
        self._next: asyncio.Task[Sequence[Result]] | None = None

    async def __call__(self, item: Item) -> Result:
        self._next = self._next or asyncio.create_task(self._run())
        place = len(self._items)
        self._items.append(item)
        return (await asyncio.shield(self._next))[place]

    async def _run(self) -> Sequence[Result]:
        async with self._turn:
            items, self._items, self._next = self._items, [], None
            return await asyncio.to_thread(self._serve, items)
