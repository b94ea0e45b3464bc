"""An empty folder for each attempt."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from etude.sandbox.scratch import is_unused, new_folder, remove


class Scratch:
    """For one attempt at a time. A folder that was left empty serves the next: making one costs more than a request."""

    def __init__(self) -> None:
        self._folder: Path | None = None

    @asynccontextmanager
    async def folder(self) -> AsyncIterator[Path]:
        """Raises AttemptError if none can be made."""
        folder = self._folder = self._folder or new_folder()
        try:
            yield folder
        except Exception:  # but not when cancelled: every thread may be busy grading, so `close` removes it
            await self._empty(folder)
            raise
        await self._empty(folder)

    def close(self) -> None:
        if self._folder:
            remove(self._folder)

    async def _empty(self, folder: Path) -> None:
        if not is_unused(folder):
            await asyncio.to_thread(remove, folder)
            self._folder = None


class Scratches:
    """The same for any number of threads, which may block."""

    def __init__(self) -> None:
        self._idle: list[Path] = []

    @contextmanager
    def folder(self) -> Iterator[Path]:
        try:
            folder = self._idle.pop()
        except IndexError:
            folder = new_folder()
        try:
            yield folder
        finally:
            if is_unused(folder):
                self._idle.append(folder)
            else:
                remove(folder)

    def close(self) -> None:
        while self._idle:
            remove(self._idle.pop())
