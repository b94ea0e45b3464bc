"""The only changes that are ever made to the user's skill folder, and the record from which they are undone."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter

from etude.core.errors import EtudeError, InputError
from etude.core.line_ends import with_lf, with_line_ends_of
from etude.core.skill import Skill
from etude.files.atomic import write_text, writing
from etude.files.skills import Skills
from etude.files.state import make_folder
from etude.skills.patches import changed_files


@dataclass(frozen=True, slots=True)
class Applied:
    policy: str
    proven: bool
    folder: str
    """Relative to the project's."""
    before: str | None
    """The digest of the skill. None where there was no folder."""
    after: str
    files: list[str]
    applied: str
    rolled_back: str | None = None


_RECORDS = TypeAdapter(list[Applied])


@dataclass(frozen=True, slots=True)
class Applications:
    skills: Skills
    root: Path
    """The project's folder."""

    def all(self) -> list[Applied]:
        """Oldest first."""
        try:
            return _RECORDS.validate_json(self._file.read_bytes()) if self._file.exists() else []
        except ValueError:
            raise EtudeError(f"{self._file} is damaged. Restore it, or delete it to start a new history") from None

    def apply(self, policy: str, proven: bool, folder: str, before: str | None, after: str) -> Applied:
        """It is recorded first, so that a crash between two files can be rolled back too."""
        with self._lock:
            changes = self._changes(folder, before, after)
            record = Applied(policy, proven, folder, before, after, sorted(changes), _now())
            self._save([*self.all(), record])
            self._write(folder, changes)
        return record

    def roll_back(self) -> Applied:
        with self._lock:
            records = self.all()
            if not (standing := [index for index, one in enumerate(records) if not one.rolled_back]):
                raise InputError("nothing to roll back: no skill has been applied")
            last = records[standing[-1]]
            self._write(last.folder, self._changes(last.folder, last.after, last.before))
            records[standing[-1]] = undone = replace(last, rolled_back=_now())
            self._save(records)
        return undone

    def _changes(self, folder: str, before: str | None, after: str | None) -> dict[str, bytes | None]:
        """Each file that differs, with its new content. The user's own edit of such a file is never overwritten."""
        old, new = (self.skills.get(digest) if digest else None for digest in (before, after))
        names = changed_files(old, new) if old and new else [*(old or new or Skill.blank()).files]
        place = self.root / Path(folder).expanduser()
        return {name: _changed(place / name, _content(old, name), _content(new, name)) for name in names}

    def _write(self, folder: str, changes: dict[str, bytes | None]) -> None:
        for name, content in changes.items():
            path = (self.root / Path(folder).expanduser() / name).resolve()  # a link stays one
            if content is None:
                path.unlink(missing_ok=True)
                continue
            mode = path.stat().st_mode if path.exists() else None
            with writing(path) as file:
                file.buffer.write(content)
            if mode:
                path.chmod(mode)

    def _save(self, records: list[Applied]) -> None:
        write_text(self._file, _RECORDS.dump_json(records, indent=2).decode())

    @property
    def _file(self) -> Path:
        return self.skills.root / "applied.json"

    @property
    def _lock(self) -> FileLock:
        return FileLock(make_folder(self.skills.root) / ".applying")


def _changed(path: Path, old: bytes | None, new: bytes | None) -> bytes | None:
    """The file keeps its line ends, which a checkout may have changed since the skill was stored."""
    now = path.read_bytes() if path.exists() else None
    if (now and with_lf(now)) not in (old and with_lf(old), new and with_lf(new)):
        raise InputError(f"{path} has changes of your own, which would be lost. Nothing was changed")
    if not now or not new or with_line_ends_of(new, now) == now:  # so that a rollback restores every byte
        return new
    return with_line_ends_of(now, new)


def _content(skill: Skill | None, name: str) -> bytes | None:
    return skill.files.get(name) if skill else None


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
