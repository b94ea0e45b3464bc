"""A project's store, opened afresh for each question, so that any thread can ask while runs go on."""

from contextlib import AbstractContextManager, closing
from pathlib import Path

from etude.core.errors import InputError
from etude.files.state import STATE
from etude.project.config import FILE
from etude.store.store import Store


class State:
    def __init__(self, folder: Path) -> None:
        """Fails at once where there is no project, or its store cannot be opened."""
        self.folder = folder.expanduser().resolve()
        if not (self.folder / STATE).is_dir() and not (self.folder / FILE).exists():
            raise InputError(f"{self.folder} holds no project. Name one with -C, or start one with `etude init`")
        with self.store():
            pass

    def store(self) -> AbstractContextManager[Store]:
        return closing(Store(self.folder / STATE))
