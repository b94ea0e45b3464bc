"""A temporary folder for one job or attempt. A disk that cannot hold it is never the model's failure."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from etude.core.errors import AttemptError
from etude.sandbox.jobs import MB

_ADVICE = "Make room there, or set TMPDIR to another folder"


@contextmanager
def scratch() -> Iterator[Path]:
    """Empty, and removed whatever a program leaves in it."""
    folder = new_folder()
    try:
        yield folder
    finally:
        remove(folder)


def new_folder() -> Path:
    """Raises AttemptError if none can be made."""
    try:
        return Path(tempfile.mkdtemp(prefix="etude-")).resolve()
    except OSError as error:
        raise AttemptError(f"cannot make a temporary folder ({error}). {_ADVICE}") from None


def remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):  # folders without permissions, or thousands deep
        with suppress(OSError):
            subprocess.run(["chmod", "-R", "u+rwx", folder], capture_output=True, check=False)
            subprocess.run(["rm", "-rf", folder], capture_output=True, check=False)


def is_unused(folder: Path) -> bool:
    """Whether it is as good as a new one. Under a wrapper, a program can also take its permissions away."""
    try:
        return folder.stat().st_mode & 0o700 == 0o700 and not any(folder.iterdir())
    except OSError:
        return False


def require_room(folder: Path) -> None:
    """Raises AttemptError if a program may have failed for want of a disk to write to."""
    disk = os.statvfs(folder)
    if disk.f_flag & os.ST_RDONLY:
        raise AttemptError(f"the temporary folder {folder} is read-only. {_ADVICE}")
    # A file system with no fixed number of blocks or files reports a total of zero.
    if (disk.f_blocks and disk.f_bavail * disk.f_frsize < MB) or (disk.f_files and not disk.f_favail):
        raise AttemptError(f"the temporary folder {folder} is full. {_ADVICE}")
