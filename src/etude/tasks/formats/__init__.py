"""The ways in which task files are laid out. To add one, write it and list it here.

A format has fixed columns, and is known by them whenever the file is read. A layout may have any columns:
`etude init` finds them, and writes them under `[tasks]` with the layout's name.
"""

from collections.abc import Callable
from pathlib import Path

from etude.tasks.formats.calls import read_bfcl, read_call_rows
from etude.tasks.formats.chat import Chat, Preference, Rated
from etude.tasks.formats.code import read_humaneval, read_mbpp
from etude.tasks.formats.conll import Tagged
from etude.tasks.formats.layout import Layout, Published, Source
from etude.tasks.formats.options import Options
from etude.tasks.formats.promptfoo import Promptfoo
from etude.tasks.formats.spider import Databases
from etude.tasks.formats.squad import read_beir, read_squad, read_squad_for_search
from etude.tasks.table import Table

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
