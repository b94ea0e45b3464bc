"""Documents from files. To add a format, write a reader and list it in `READERS`."""

import hashlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.corpus.chunks import checked_source
from etude.corpus.readers.outline import MAX_FILE, Outline
from etude.corpus.readers.rows import documents_in
from etude.files import tables
from etude.files.text import GzipError, open_plain, suffix_of

READERS = {
    **dict.fromkeys((".md", ".markdown"), "markdown:read_markdown"),
    ".mdx": "markdown:read_mdx",
    **dict.fromkeys((".txt", ".text", ".rst"), "markdown:read_plain"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html:read_html"),
    ".pdf": "pdf:read_pdf",
    ".docx": "word:read_docx",
}
"""Functions from a file's bytes and name to its outline. Each is imported when it is first needed."""

TABLES = (".jsonl", ".ndjson", ".json")
"""Those that are read when found in a folder. A file that is named may be any table."""


@dataclass(frozen=True, slots=True)
class Document:
    source: str
    version: str
    """A digest of its content, which is cheap to get."""
    read: Callable[[], Outline]
    """Raises InputError."""


def read_documents(path: Path, name: str) -> Iterator[Document | InputError]:
    """The file as the source `name`, or its rows. An unusable row yields its error; an unreadable file raises it."""
    if (suffix := suffix_of(path)) in READERS:
        data, reader = _read_bytes(path, name), pkgutil.resolve_name(f"{__name__}.{READERS[suffix]}")
        yield Document(checked_source(name, name), hashlib.sha256(data).hexdigest(), partial(_read, reader, data, name))
    elif suffix in tables.READERS:
        for found in documents_in(tables.read_rows(path)):
            yield found if isinstance(found, InputError) else _ready(*found)
    else:
        raise InputError(f"{name}: unknown kind of file. Save it as one of {', '.join([*READERS, *tables.READERS])}.")


def _read(reader: Callable[[bytes, str], Outline], data: bytes, name: str) -> Outline:
    try:
        return reader(data, name)
    except InputError:
        raise
    except Exception as error:  # parsers have errors of their own for damaged files, and no list of them
        raise InputError(f"{name} is damaged, locked or of another kind ({error}). Save an open copy of it.") from None


def _ready(source: str, outline: Outline) -> Document:
    return Document(source, digest(outline), lambda: outline)


def _read_bytes(path: Path, name: str) -> bytes:
    try:
        with open_plain(path) as file:
            data = b"" if (too_large := path.stat().st_size > MAX_FILE) else file.read(MAX_FILE + 1)
    except GzipError as error:
        raise InputError(f"{name} {error}") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}. Check its permissions, or remove it.") from None
    if too_large or len(data) > MAX_FILE:
        raise InputError(f"{name} is larger than {MAX_FILE // 10**6} MB. Split it.")
    return data
