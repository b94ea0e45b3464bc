"""Where a project keeps all that Etude writes for it: a folder that is private to its owner, and ignored by Git."""

import stat
from contextlib import suppress
from pathlib import Path

STATE = ".etude"

_RULES = ".gitignore"
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def make_folder(folder: Path) -> Path:
    """With its parents. If it lies in a project's state, that is private before anything is put there."""
    if state := next((one for one in (folder, *folder.parents) if one.name == STATE), None):
        state.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        keep_private(state)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def keep_private(state: Path) -> None:
    """A folder that is absent, read-only or another user's stays as it is, so that it can still be read."""
    with suppress(OSError):
        if (mode := stat.S_IMODE(state.stat().st_mode)) & _OTHERS:
            state.chmod(mode & ~_OTHERS)
    with suppress(OSError):
        if not (rules := state / _RULES).exists() or not rules.stat().st_size:
            rules.write_text("*\n")


def remove_if_empty(folder: Path) -> None:
    """A state folder with only its rules for Git counts as empty. Raises OSError for any other."""
    if folder.name == STATE and [path.name for path in folder.iterdir()] == [_RULES]:
        (folder / _RULES).unlink()
    folder.rmdir()
