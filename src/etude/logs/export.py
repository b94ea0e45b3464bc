"""Logs as training data: a folder with a JSON Lines file for each split, and a summary."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import orjson
from filelock import FileLock
from pydantic_core import to_json
from xxhash import xxh3_64_intdigest

from etude.core.errors import EtudeError, InputError
from etude.core.hashing import derive_seed
from etude.core.messages import for_template
from etude.core.progress import Progress
from etude.core.tasks import SPLITS, Split
from etude.files.writing import write_text, writing
from etude.logs.conversation import Conversation, as_sent, split_group
from etude.logs.documents import Markers
from etude.logs.loader import load
from etude.logs.settings import SCOPES, SUMMARY, ReadSettings, Scope, WriteSettings, in_scope
from etude.logs.summary import Inspection
from etude.models.loading import Checkpoint, load_tokenizer

_LOCK = ".etude-export.lock"
_BYTES_PER_TOKEN = 4


@dataclass(slots=True)
class ScopeSize:
    documents: int = 0
    duplicates: int = 0
    """Those of the whole conversations, and those that differ only outside this scope."""
    tokens: int = 0
    """Estimated from the bytes unless a tokenizer was named."""


@dataclass(frozen=True, slots=True)
class Export:
    read: Inspection
    format: str
    scope: Scope
    rows: dict[Split, int]
    left_out: dict[str, int]
    scopes: dict[Scope, ScopeSize]
    tokenizer: str | None
    version: int = 1


def export(
    files: Sequence[Path], out: Path, reading: ReadSettings, settings: WriteSettings, progress: Progress
) -> Export:
    """Replaces an earlier export in `out`, and no other file."""
    _check_target(files, out)
    if reading.collapse_ids is None:
        reading = reading.model_copy(update={"collapse_ids": settings.format == "text"})
    sizes, scope = _Sizes(Markers.of(settings.scheme, settings.markers), settings.tokenizer), settings.written_scope
    rows: Counter[Split] = Counter()
    left_out: Counter[str] = Counter()
    with load(files, reading, progress) as loaded, _exporting(out) as folder:
        for conversation in loaded.conversations():
            if not _rewarded(conversation, settings.min_reward):
                left_out["without_min_reward"] += 1
                continue
            document = sizes.add(conversation)[scope]
            row = document and (_sft_row(conversation, scope) if settings.format == "sft" else {"doc": document})
            if not row:
                left_out[_why_not(conversation, document)] += 1
                continue
            rows[split := _split(conversation, settings)] += 1
            folder.add(split, row | {"source": conversation.source})
        if not rows:
            raise InputError(f"there is nothing to write: {', '.join(f'{n} {why}' for why, n in left_out.items())}")
        if not rows["train"]:
            progress.warn("Every conversation fell to dev or test, so there is no train.jsonl. --dev 0 avoids that.")
        for size in sizes.scopes.values():
            size.duplicates += sum(loaded.inspection.duplicates.values())
        written = {split: rows[split] for split in SPLITS}
        done = Export(
            loaded.inspection, settings.format, scope, written, dict(left_out), sizes.scopes, settings.tokenizer
        )
        folder.commit(to_json(done, indent=2).decode() + "\n")
    return done


def _check_target(files: Sequence[Path], out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. An export is a folder, with a file for each split")
    existing = [path for split in SPLITS if (path := out / f"{split}.jsonl").exists()]
    if existing and not (out / SUMMARY).exists():
        raise InputError(f"{existing[0]} exists, and is no earlier export. Name another folder")
    if {path.resolve() for path in existing} & {file.resolve() for file in files}:
        raise InputError(f"{out} is among the logs to read, so the export would replace its own input. Name another")


class _Folder:
    """Get one from `_exporting`. An earlier export stays as it is until `commit`."""

    def __init__(self, out: Path, drafts: ExitStack) -> None:
        self._out, self._drafts = out, drafts
        self._files: dict[Split, TextIO] = {}

    def add(self, split: Split, row: dict[str, Any]) -> None:
        if split not in self._files:
            self._files[split] = self._drafts.enter_context(writing(self._out / f"{split}.jsonl"))
        self._files[split].write(orjson.dumps(row).decode() + "\n")

    def commit(self, summary: str) -> None:
        """Splits of two exports could share conversations, so none is replaced before all are on the disk."""
        for file in self._files.values():
            file.flush()
            os.fsync(file)
        with FileLock(self._out / _LOCK):
            write_text(self._out / SUMMARY, summary)
            self._drafts.close()
            for split in set(SPLITS) - self._files.keys():
                (self._out / f"{split}.jsonl").unlink(missing_ok=True)


@contextmanager
def _exporting(out: Path) -> Iterator[_Folder]:
    try:
        with ExitStack() as drafts:
            yield _Folder(out, drafts)
    except OSError as error:
        raise EtudeError(
            f"cannot write the export in {out} ({error.strerror}). "
            "Check that the disk has room and the folder is writable, or name another with --out"
        ) from None


class _Sizes:
    def __init__(self, markers: Markers, tokenizer: str | None) -> None:
        self._markers, self._count = markers, _token_counter(markers, tokenizer)
        self._seen: dict[Scope, set[int]] = {scope: set() for scope in SCOPES}
        self.scopes = {scope: ScopeSize() for scope in SCOPES}

    def add(self, conversation: Conversation) -> dict[Scope, str | None]:
        """Its document in each scope: None where that repeats an earlier one, and empty where nobody speaks."""
        documents: dict[Scope, str | None] = {}
        for scope, size in self.scopes.items():
            document = documents[scope] = self._document(conversation, scope)
            if not document:
                continue
            if (key := xxh3_64_intdigest(f"{conversation.reward}{document}".encode())) in self._seen[scope]:
                size.duplicates += 1
                documents[scope] = None
            else:
                self._seen[scope].add(key)
                size.documents += 1
                size.tokens += self._count(document)
        return documents

    def _document(self, conversation: Conversation, scope: Scope) -> str:
        if conversation.ready:
            return conversation.messages[0].text
        messages = in_scope(conversation.messages, scope)
        spoken = any(one.role != "system" and (one.text or one.tool_calls or one.reasoning) for one in messages)
        return self._markers.document(messages) if spoken else ""


def _token_counter(markers: Markers, name: str | None) -> Callable[[str], int]:
    if name is None:
        return lambda text: -(-len(text.encode()) // _BYTES_PER_TOKEN)
    tokenizer = load_tokenizer(Checkpoint(name))
    tokenizer.add_tokens(list(markers.tokens), special_tokens=True)
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False, verbose=False))


def _rewarded(conversation: Conversation, least: float | None) -> bool:
    return least is None or (conversation.reward is not None and conversation.reward >= least)


def _split(conversation: Conversation, settings: WriteSettings) -> Split:
    """By a hash and nothing else, so that more logs move no conversation."""
    point = derive_seed("split", split_group(conversation)) / 2**31
    return "dev" if point < settings.dev else "test" if point >= 1 - settings.test else "train"


def _why_not(conversation: Conversation, document: str | None) -> str:
    if not document:
        return "duplicate_in_scope" if document is None else "empty_in_scope"
    return "ready_document" if conversation.ready else "no_reply"


def _sft_row(conversation: Conversation, scope: Scope) -> dict[str, Any] | None:
    """It ends with the last reply, as a trainer learns nothing from what follows."""
    messages = list(as_sent(in_scope(conversation.messages, scope)))
    while messages and messages[-1].role != "assistant":
        messages.pop()
    if all(message.role == "assistant" for message in messages):
        return None
    tools = [tool.to_chat() for tool in conversation.tools]
    return {"messages": list(for_template(messages)), "tools": tools, "reward": conversation.reward}
