"""From a document's sections to its chunks. No chunk spans two sections."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

from semantic_text_splitter import TextSplitter

from etude.core.hashing import digest
from etude.corpus.chunks import Chunk, check_metadata
from etude.corpus.readers.outline import Outline

VERSION = 3
"""Raise it when a file would be read or cut differently, so that ingesting again does so."""

_PLACE = ("source", "position", "headings")
_LONGEST_LINE = 200_000
_splitter = lru_cache(TextSplitter)


def cut(source: str, outline: Outline, size: int) -> list[Chunk]:
    """A long section is cut at paragraphs, or else at sentences, or else at words."""
    check_metadata(outline.metadata, source)
    own = {f"own_{name}" if name in _PLACE else name: value for name, value in outline.metadata.items()}
    chunks: list[Chunk] = []
    copies: Counter[object] = Counter()
    for section in outline.sections():
        page = {} if section.page is None else {"page": section.page}
        for content in chain.from_iterable(map(_splitter(size).chunks, _parts(section.text))):
            place = {"source": source, "position": len(chunks), "headings": list(section.headings)}
            copies[section.headings, content] += 1
            chunk_id = digest(source, section.headings, content, copies[section.headings, content])[:16]
            chunks.append(Chunk(chunk_id, content, {**own, **page, **place}))
    return chunks


def _parts(text: str) -> Iterator[str]:
    """Cut only within very long lines, at a space if possible: the splitter takes quadratic time on such a sentence."""
    start = line = 0
    while (end := line + _LONGEST_LINE) < len(text):
        if (newline := text.rfind("\n", line, end)) >= 0:
            line = newline + 1
        else:
            line = text.rfind(" ", line, end) + 1 or end
            yield text[start:line]
            start = line
    yield text[start:]
