"""The ways in which task files are laid out. To add one, write it and list it here.

A format has fixed columns, and is known by them whenever the file is read. A layout may have any columns:
`etude init` finds them, and writes them under `[tasks]` with the layout's name.
"""

from collections.abc import Callable
from pathlib import Path

from etude.ingest.formats.bfcl import read_bfcl
from etude.ingest.formats.calls import read_call_rows
from etude.ingest.formats.chat import Chat
from etude.ingest.formats.conll import Tagged
from etude.ingest.formats.humaneval import read_humaneval
from etude.ingest.formats.layout import Layout
from etude.ingest.formats.mbpp import read_mbpp
from etude.ingest.formats.options import Options
from etude.ingest.formats.preference import Preference
from etude.ingest.formats.promptfoo import Promptfoo
from etude.ingest.formats.published import Published, Source
from etude.ingest.formats.rated import Rated
from etude.ingest.formats.retrieval import read_beir, read_squad_for_search
from etude.ingest.formats.spider import Databases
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

LAYOUTS: dict[str, type[Layout]] = {
    name: layout
    for layout in (Promptfoo, Preference, Rated, Chat, Databases, Tagged, Options, Layout)
    for name in layout.names
}
"""In the order in which they are tried. The last takes any table."""


def read_source(path: Path, env: str = "") -> Published | Table:
    """A plain table, where no format claims the path."""
    source = Source(path, env)
    return next((found for read in FORMATS if (found := read(source))), None) or source.table
