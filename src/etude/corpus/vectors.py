"""Chunks' embeddings, in SQLite. They are written before the index commits, so every indexed chunk has one."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from etude.core.errors import EtudeError
from etude.core.hashing import short_id
from etude.corpus.chunks import Chunk
from etude.corpus.index import key_of
from etude.models.embedding import EmbeddingModel, embedder

_STORED = np.dtype("<f2")


@dataclass(frozen=True, slots=True)
class Matrix:
    keys: NDArray[np.int64]
    rows: NDArray[np.float32]


class Vectors:
    """Those of one model. A chunk's id comes from its content, so one that is cut again is not embedded again."""

    def __init__(self, folder: Path, model: EmbeddingModel) -> None:
        self.path = folder / f"vectors-{short_id(model)}.db"
        self._model = model

    def add(self, chunks: Sequence[Chunk]) -> None:
        with self._database() as database:
            held = "SELECT 1 FROM vectors WHERE key = ?"
            new = [chunk for chunk in chunks if not database.execute(held, [key_of(chunk.id)]).fetchone()]
            rows = embedder(self._model).documents([chunk.text for chunk in new]) if new else ()
            values = [(key_of(chunk.id), row.astype(_STORED).tobytes()) for chunk, row in zip(new, rows, strict=True)]
            database.executemany("REPLACE INTO vectors VALUES (?, ?)", values)

    def keys(self) -> set[int]:
        with self._database() as database:
            return {key for (key,) in database.execute("SELECT key FROM vectors")}

    def keep_only(self, keys: Iterable[int]) -> None:
        stale = self.keys().difference(keys)
        with self._database() as database:
            database.executemany("DELETE FROM vectors WHERE key = ?", [(key,) for key in stale])

    def load(self, keys: Collection[int]) -> Matrix:
        if keys and not self.path.exists():
            raise EtudeError(f"the embeddings in {self.path} are gone. Ingest again, which makes them anew")
        with self._database() as database:
            held = {key: row for key, row in database.execute("SELECT key, vector FROM vectors") if key in keys}
        rows = np.array([np.frombuffer(row, _STORED) for row in held.values()], np.float32)
        return Matrix(np.fromiter(held, np.int64), rows)

    def of_query(self, query: str) -> NDArray[np.float32]:
        return embedder(self._model).query(query)

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS vectors (key INTEGER PRIMARY KEY, vector BLOB NOT NULL)")
                yield database
        except sqlite3.Error as error:
            advice = (
                "Check that the disk has room and the folder is writable, and try again"
                if isinstance(error, sqlite3.OperationalError)
                else "Delete that file and ingest again, which makes it anew"
            )
            raise EtudeError(f"cannot use the embeddings in {self.path} ({error}). {advice}") from None
