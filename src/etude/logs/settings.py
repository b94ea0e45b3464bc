"""What a user chooses about logs: which files are read, how they are cleaned, and how they are written."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.settings import Settings
from etude.files.text import suffix_of
from etude.logs.documents import Markers, Scheme

Scope = Literal["full", "voice", "assistant"]
SCOPES: tuple[Scope, ...] = ("full", "voice", "assistant")
SUMMARY = "etude-export.json"

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")


class ReadSettings(Settings):
    roles: dict[str, str] = Field(default_factory=dict)
    near: float | None = Field(default=0.8, ge=0.6, le=1)
    """The similarity from which two conversations are near-duplicates. None keeps them."""
    collapse_ids: bool | None = None
    """None leaves it to the output: ids collapse in `text` alone."""
    jobs: int | None = Field(default=None, ge=1)


class WriteSettings(Settings):
    format: Literal["text", "sft"] = "text"
    scope: Scope | None = None
    scheme: Scheme = "voice"
    markers: dict[str, str] = Field(default_factory=dict)
    dev: float = Field(default=0.05, ge=0, lt=1)
    test: float = Field(default=0, ge=0, lt=1)
    min_reward: float | None = Field(default=None, allow_inf_nan=False)
    """If set, conversations with a lower reward, or with none, are left out."""
    tokenizer: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        Markers.of(self.scheme, self.markers)
        if self.dev + self.test >= 1:
            raise ValueError("dev and test leave nothing for train")
        if self.format == "sft" and self.scope == "assistant":
            raise ValueError("an sft row needs its prompts; the scope assistant is for the format text")
        return self

    @property
    def written_scope(self) -> Scope:
        return self.scope or ("voice" if self.format == "text" else "full")


def in_scope(messages: Sequence[Message], scope: Scope) -> Sequence[Message]:
    """Those whose words go into the training data."""
    if scope == "voice":
        return [message for message in messages if message.speaker != "environment"]
    return [message for message in messages if message.role == "assistant"] if scope == "assistant" else messages


def find_files(paths: Sequence[str | os.PathLike[str]], base: Path = Path()) -> list[Path]:
    """Each once, and no other. A named file is taken whatever its suffix; a folder gives the logs below it."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = [file for match in _matches(os.fspath(path), base) for file in _files(match)]
        if not files:
            raise InputError(f"{path} holds no {', '.join(_SUFFIXES)} file. Name files of another suffix one by one")
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _matches(path: str, base: Path) -> list[Path]:
    path = os.path.expanduser(path)  # noqa: PTH111 - Path.expanduser raises for a file named ~x
    if path and (base / path).exists():
        return [base / path]
    if matches := sorted(glob.glob(path, root_dir=base, recursive=True)):  # noqa: PTH207 - it can be absolute
        return [base / match for match in matches]
    raise InputError(f"{path!r} is no file or folder, and matches none. Check the path")


def _is_log(file: Path) -> bool:
    return (suffix_of(file) in _SUFFIXES or file.match("opencode*.db")) and file.name != SUMMARY and file.is_file()


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        yield from sorted(filter(_is_log, path.rglob("*")))
    elif path.is_file():
        yield path
    else:
        raise InputError(f"{path} is a pipe, a device or a broken link. Save its content as a file first")
