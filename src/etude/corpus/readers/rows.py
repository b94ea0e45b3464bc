"""Tables of documents: one a row, as in BEIR, or one for each paragraph of a SQuAD file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from etude.core.errors import InputError
from etude.core.hashing import digest, short_id
from etude.corpus.chunks import checked_source
from etude.corpus.readers.outline import Outline, Passage
from etude.files.rows import Row, column_key

_ID, _TEXT = ("_id", "id"), ("text", "content", "contents")


def documents_in(rows: Iterable[Row]) -> Iterator[tuple[str, Outline] | InputError]:
    """Each document with its source, and an error in place of each row that holds none."""
    paragraphs = _Paragraphs()
    for row in rows:
        try:
            cells = row.cells()
            if isinstance(cells.get("paragraphs"), list):
                yield from paragraphs.new(cells.get("title"), cells["paragraphs"], row.where)
            elif cells.keys() >= {"context", "question", "answers"}:
                yield from paragraphs.new(cells.get("title"), [cells], row.where)
            else:
                yield _document(row, cells)
        except InputError as error:
            yield error


class _Paragraphs:
    """SQuAD's, each once. `Warsaw#2` is the second of that article."""

    def __init__(self) -> None:
        self._seen: defaultdict[str, set[str]] = defaultdict(set)

    def new(self, title: object, paragraphs: Sequence[object], where: str) -> Iterator[tuple[str, Outline]]:
        texts = [one.get("context") if isinstance(one, dict) else None for one in paragraphs]
        article = article_name(title, texts)
        metadata = {"title": article.replace("_", " ")} if title else {}
        for text in texts:
            if not isinstance(text, str):
                raise InputError(f'{where}: a paragraph has no "context", which is its text in SQuAD\'s layout.')
            if digest(text) not in (seen := self._seen[article]):
                seen.add(digest(text))
                yield checked_source(f"{article}#{len(seen)}", where), Outline([Passage(text)], metadata)


def article_name(title: object, paragraphs: Sequence[object]) -> str:
    """In SQuAD's layout. It is the group of the article's questions too."""
    return _label(title or "").strip() or short_id(paragraphs)


def _document(row: Row, cells: Mapping[str, Any]) -> tuple[str, Outline]:
    id_key = next((key for key in _ID if cells.get(key) not in (None, "")), None)
    text_key = next((key for key in _TEXT if key in cells), None)
    if text_key is None:
        raise InputError(f'{row.where}: there is no "text", only: {", ".join(row.values)}. Add or rename a field.')
    if not isinstance(cells[text_key], str | None) or (id_key and isinstance(cells[id_key], list | dict)):
        raise InputError(f'{row.where}: "{text_key}" must be text, and the id text or a number.')
    metadata = _metadata(row, taken=(id_key, text_key))
    text = (cells[text_key] or "").strip() or str(metadata.get("title", ""))
    source = _label(cells[id_key]) if id_key else short_id(text, metadata)
    return checked_source(source, row.where), Outline([Passage(text)], metadata)


def _metadata(row: Row, taken: tuple[str | None, ...]) -> dict[str, Any]:
    """The row's other fields, and those of its `metadata` object."""
    metadata: dict[str, Any] = {}
    for name, value in row.values.items():
        key = column_key(name)
        if key == "metadata" and isinstance(value, dict):
            metadata |= value
        elif key not in taken and (key != "title" or value):
            metadata[key if key == "title" else name] = value
    return metadata


def _label(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def sources_by_text(rows: Iterable[Row]) -> dict[str, list[str]]:
    """Where the corpus of these rows holds each text, with its white space made even."""
    sources = defaultdict(list)
    for found in documents_in(rows):
        if isinstance(found, InputError):
            raise found
        source, outline = found
        sources[" ".join(word for section in outline.sections() for word in section.text.split())].append(source)
    return sources
