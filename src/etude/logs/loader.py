"""The one way from paths to clean, distinct conversations, on every core.

Workers read and clean batches of files into scratch files, and hand back only counts and fingerprints. So memory does
not grow with the text, and nothing reaches the disk before it is redacted.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from etude.clean.duplicates import Duplicate, Fingerprints
from etude.clean.redact import Redactor
from etude.core.errors import EtudeError, InputError
from etude.core.progress import Progress
from etude.logs import spill, workers
from etude.logs.content import RefusedError, check_depth
from etude.logs.conversation import Conversation
from etude.logs.reading import read_piece, stands_alone
from etude.logs.records import Piece, cut
from etude.logs.roles import Roles
from etude.logs.settings import ReadSettings
from etude.logs.summary import Inspection, Tally

_BATCH_BYTES = 16 * 2**20


@dataclass(frozen=True, slots=True)
class Loaded:
    inspection: Inspection
    _duplicates: Sequence[Duplicate | None]
    _scratch: Sequence[Path]

    def conversations(self) -> Iterator[Conversation]:
        """The new ones that repeat no other, in the order of the files."""
        duplicates = iter(self._duplicates)
        for path in self._scratch:
            with path.open("rb") as lines:
                yield from (spill.from_line(line) for line in lines if next(duplicates) is None)


def inspect(files: Sequence[Path], settings: ReadSettings, progress: Progress) -> Inspection:
    """Writes nothing."""
    return _read(files, settings, progress, (), None).inspection


@contextmanager
def load(
    files: Sequence[Path], settings: ReadSettings, progress: Progress, known: Iterable[Conversation] = ()
) -> Iterator[Loaded]:
    """Raises InputError if the files hold no conversation. `known` conversations count as already kept."""
    with TemporaryDirectory(prefix="etude-logs-") as folder:
        yield _read(files, settings, progress, known, Path(folder))


def _read(
    files: Sequence[Path],
    settings: ReadSettings,
    progress: Progress,
    known: Iterable[Conversation],
    folder: Path | None,
) -> Loaded:
    tally, fingerprints = Tally(unused_roles=Roles(settings.roles).unused), Fingerprints(settings.near)
    for conversation in known:
        fingerprints.add(conversation.messages, conversation.reward)
    settled, batches = len(fingerprints), list(_batches(files))
    scratch = [folder and folder / str(number) for number in range(len(batches))]
    with (
        workers.mapped(partial(_clean, settings), settings.jobs, batches, scratch) as cleaned,
        progress.bar("read", len(batches)) as step,
    ):
        for counted, prints in cleaned:
            tally.merge(counted)
            fingerprints.extend(prints)
            step()
    duplicates = fingerprints.duplicates(settled)[settled:]
    inspection = tally.inspection(len(files), duplicates)
    if not inspection.conversations:
        why = "".join(f" {skip.places[0]}: {skip.reason}." for skip in inspection.skips[:3])
        raise InputError(f"found no conversation in {files[0] if len(files) == 1 else 'these files'}.{why}")
    for warning in tally.warnings(inspection):
        progress.warn(warning)
    return Loaded(inspection, duplicates, list(filter(None, scratch)))


def _clean(settings: ReadSettings, pieces: Sequence[Piece], scratch: Path | None) -> tuple[Tally, Fingerprints]:
    roles, fingerprints = Roles(settings.roles), Fingerprints(settings.near)
    redactor, names = Redactor(ids=bool(settings.collapse_ids)), Redactor().texts([str(one.path) for one in pieces])
    tally = Tally(redacted=redactor.counts, senders=roles.senders, unused_roles=roles.unused)
    with _scratch_file(scratch) if scratch else nullcontext() as file:
        for piece, name in zip(pieces, names, strict=True):
            for conversation in read_piece(piece, name.encode(errors="replace").decode(), roles, tally):
                workers.stop_if_interrupted()
                messages = redactor.messages(conversation.messages)
                tools = redactor.text(_tools(conversation, tally)) if conversation.tools else "[]"
                fingerprints.add(messages, conversation.reward)
                if file:
                    file.write(spill.to_line(conversation, messages, tools))
    return tally, fingerprints


@contextmanager
def _scratch_file(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("wb") as file:
            yield file
    except OSError as error:
        raise EtudeError(
            f"cannot keep the cleaned logs in {path.parent.parent} ({error.strerror}). "
            "Make room there, or name another folder in TMPDIR"
        ) from None


def _tools(conversation: Conversation, tally: Tally) -> str:
    try:
        check_depth([tool.parameters for tool in conversation.tools], "a list of tools")
        return spill.write_tools(conversation)
    except RefusedError as error:
        tally.skip(str(error), conversation.source)
    except TypeError:
        tally.skip("a list of tools with a huge number", conversation.source)
    return "[]"


def _batches(files: Sequence[Path]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    size = 0
    for path in files:
        whole = Piece(path, path.stat().st_size)
        for piece in cut(whole, _BATCH_BYTES) if whole.size > _BATCH_BYTES and stands_alone(whole) else [whole]:
            if size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
            batch.append(piece)
            size += piece.size
    yield batch
