"""DOCX: paragraphs and tables in their order, with tracked changes taken as accepted."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml.ns import qn
from docx.text.paragraph import Paragraph

from etude.core.errors import InputError
from etude.corpus.readers.outline import MAX_FILE, Heading, Outline, Passage

_HEADING_STYLE = re.compile(r"heading (\d)|title", re.IGNORECASE)
_BODY_LEVEL = 9
_MOST_COLUMNS = 63
"""Word's own limit."""
_RUNS = ".//w:r[not(ancestor::w:del or ancestor::w:moveFrom or ancestor::w:sdt[w:sdtPr/w:showingPlcHdr])]"
"""An empty content control shows a hint, such as "Click here to enter text"."""


def read_docx(data: bytes, name: str) -> Outline:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE:
            raise InputError(f"{name} unpacks to more than {MAX_FILE // 10**6} MB. Split it.")
    document = docx.Document(io.BytesIO(data))
    return Outline(list(_blocks(document.element.body, document)))


def _blocks(parent: Any, document: Any) -> Iterator[Heading | Passage]:
    for element in parent:
        if element.tag == qn("w:tbl"):
            yield Passage("\n".join(_rows(element)))
        elif element.tag != qn("w:p"):
            yield from _blocks(element, document)  # content controls wrap paragraphs
        elif (level := _level(Paragraph(element, document))) is None:
            yield Passage(_text(element))
        else:
            yield Heading(level, _text(element))


def _level(paragraph: Any) -> int | None:
    """Word stores built-in styles under their English names. A style of the user's own has an outline level."""
    style = paragraph.style
    if style is None:
        return None
    if match := _HEADING_STYLE.fullmatch(style.name or ""):
        return int(match[1] or 0)
    levels = [int(level) for level in style.element.xpath("./w:pPr/w:outlineLvl/@w:val")]
    return levels[0] + 1 if levels and levels[0] < _BODY_LEVEL else None


def _rows(table: Any) -> Iterator[str]:
    """A merged cell's text is in each row and column that it covers, so that a row can be read alone."""
    above: list[str] = []
    for row in _children(table, "w:tr"):
        cells, texts = list(_children(row, "w:tc")), [""] * _columns(row.xpath("./w:trPr/w:gridBefore/@w:val"), 0)
        for cell in cells:
            text = _cell(cell)
            if not text and cell.xpath("./w:tcPr/w:vMerge[not(@w:val='restart')]") and len(texts) < len(above):
                text = above[len(texts)]
            texts += [text] * _columns(cell.xpath("./w:tcPr/w:gridSpan/@w:val"), 1)
        yield " | ".join(texts if cells[1:] else texts[-1:])
        above = texts


def _children(parent: Any, tag: str) -> Iterator[Any]:
    """Also those that content controls wrap."""
    for element in parent:
        if element.tag == qn(tag):
            yield element
        else:
            yield from _children(element, tag)


def _columns(values: list[str], least: int) -> int:
    return min(max(int(values[0]), least), _MOST_COLUMNS) if values else least


def _cell(cell: Any) -> str:
    return " ".join(word for paragraph in cell.iter(qn("w:p")) for word in _text(paragraph).split())


def _text(paragraph: Any) -> str:
    """`Paragraph.text` would miss insertions and content controls."""
    return "".join(run.text for run in paragraph.xpath(_RUNS))
