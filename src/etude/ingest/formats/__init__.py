"""Task files in a published layout, which load with no field mapping. To add one, write a reader and list it here."""

from collections.abc import Callable
from pathlib import Path

from etude.ingest.formats.bfcl import read_bfcl
from etude.ingest.formats.calls import read_call_rows
from etude.ingest.formats.humaneval import read_humaneval
from etude.ingest.formats.mbpp import read_mbpp
from etude.ingest.formats.published import Published, Source
from etude.ingest.formats.retrieval import read_beir, read_squad_for_search
from etude.ingest.formats.squad import read_squad
from etude.ingest.table import Table

FORMATS: tuple[Callable[[Source], Published | None], ...] = (
    read_beir,
    read_squad_for_search,
    read_squad,
    read_humaneval,
    read_mbpp,
    read_bfcl,
    read_call_rows,
)
"""Each returns None for a file or folder that is not in its layout."""


def read_source(path: Path, env: str = "") -> Published | Table:
    """A plain table, where no format claims the path."""
    source = Source(path, env)
    return next((found for read in FORMATS if (found := read(source))), None) or source.table
