"""A project that is yet to be written."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True, slots=True)
class Start:
    files: Mapping[str, str]
    """The text of each, by name."""
    notes: Sequence[str] = ()
    """For the user: what was guessed, or found."""
    prepare: Callable[[], Sequence[str]] = tuple
    """Work that must wait until the files are written. It returns more notes."""
    has_tasks: bool = True
    next: str = "improve"
    """The command to go on with."""


def path_from(folder: Path, source: Path) -> str:
    """As `etude.toml` names the source: relative, so that the two can move together, and no home folder is shown."""
    return Path(os.path.relpath(source, folder) if source.anchor == folder.anchor else source).as_posix()
