"""The one way from files to clean, distinct conversations, on every core.

Workers read and clean batches of files into scratch files, and hand back only counts and fingerprints. So memory does
not grow with the text, and nothing reaches the disk before it is redacted.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context, parent_process
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, TypeVar

import orjson

from etude.clean.duplicates import Duplicate, Fingerprints
from etude.clean.redact import Redactor
from etude.core.errors import EtudeError, InputError
from etude.core.messages import Message, ToolCall, ToolSpec
from etude.core.progress import Progress
from etude.logs.content import RefusedError, check_depth
from etude.logs.conversation import Conversation, Roles
from etude.logs.records import Piece, cut, read_piece
from etude.logs.settings import ReadSettings
from etude.logs.summary import Inspection, Tally

T = TypeVar("T")

_interrupted = threading.Event()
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
                yield from (_from_line(line) for line in lines if next(duplicates) is None)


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
        _mapped(partial(_clean, settings), settings.jobs, batches, scratch) as cleaned,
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


def _batches(files: Sequence[Path]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    size = 0
    for path in files:
        for piece in cut(Piece(path, path.stat().st_size), _BATCH_BYTES):
            if size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
            batch.append(piece)
            size += piece.size
    yield batch


def _clean(settings: ReadSettings, pieces: Sequence[Piece], scratch: Path | None) -> tuple[Tally, Fingerprints]:
    roles, fingerprints = Roles(settings.roles), Fingerprints(settings.near)
    redactor, names = Redactor(ids=bool(settings.collapse_ids)), Redactor().texts([str(one.path) for one in pieces])
    tally = Tally(redacted=redactor.counts, senders=roles.senders, unused_roles=roles.unused)
    with _scratch_file(scratch) if scratch else nullcontext() as file:
        for piece, name in zip(pieces, names, strict=True):
            for conversation in read_piece(piece, name.encode(errors="replace").decode(), roles, tally):
                if _interrupted.is_set():  # the parent waits for its workers
                    raise KeyboardInterrupt
                messages = redactor.messages(conversation.messages)
                tools = redactor.text(_tools(conversation, tally)) if conversation.tools else "[]"
                fingerprints.add(messages, conversation.reward)
                if file:
                    file.write(_to_line(conversation, messages, tools))
    return tally, fingerprints


def _tools(conversation: Conversation, tally: Tally) -> str:
    try:
        check_depth([tool.parameters for tool in conversation.tools], "a list of tools")
        return orjson.dumps(conversation.tools).decode()
    except RefusedError as error:
        tally.skip(str(error), conversation.source)
    except TypeError:
        tally.skip("a list of tools with a huge number", conversation.source)
    return "[]"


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


def _to_line(conversation: Conversation, messages: Sequence[Message], tools: str) -> bytes:
    """For the scratch file in which it waits until the duplicates are known. `messages` and `tools` are cleaned."""
    rows = [(one.role, one.text, one.reasoning, one.tool_calls, one.call_id, one.speaker) for one in messages]
    rest = conversation.reward, conversation.group, conversation.text_actions, conversation.ready, conversation.source
    return orjson.dumps((rows, tools, rest), option=orjson.OPT_APPEND_NEWLINE)


def _from_line(line: bytes) -> Conversation:
    rows, tools, rest = orjson.loads(line)
    messages = tuple(
        Message(role, text, reasoning, tuple(ToolCall(**call) for call in calls), call_id, speaker)
        for role, text, reasoning, calls, call_id, speaker in rows
    )
    return Conversation(messages, tuple(ToolSpec(**tool) for tool in orjson.loads(tools)), *rest)


@contextmanager
def _mapped(work: Callable[..., T], jobs: int | None, *columns: list[Any]) -> Iterator[Iterator[T]]:
    """Like `map`, in up to `jobs` processes, by default one for each core."""
    if (count := min(jobs or _cores(), len(columns[0]))) == 1:
        yield map(work, *columns)
        return
    pool = ProcessPoolExecutor(count, get_context("spawn"), _follow_parent)
    try:
        _hold_interrupts(True)  # workers inherit this, so that Ctrl-C prints no traceback while they start
        try:
            results = pool.map(work, *columns)
        finally:
            _hold_interrupts(False)
        yield results
    except BrokenExecutor:
        raise EtudeError(
            "a process that read the logs died, perhaps for lack of memory. Try again with fewer --jobs"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _hold_interrupts(hold: bool) -> None:
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK if hold else signal.SIG_UNBLOCK, {signal.SIGINT})


def _follow_parent() -> None:
    """Ctrl-C is the parent's to report, and a parent that is killed leaves no worker behind."""

    def wait() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: _interrupted.set())
    _hold_interrupts(False)
    threading.Thread(target=wait, daemon=True).start()
