"""HTML: what a reader of the page sees, without its scripts and navigation."""

import re
from collections.abc import Iterator
from itertools import accumulate

from selectolax.lexbor import LexborHTMLParser, LexborNode

from etude.core.errors import InputError
from etude.corpus.readers.outline import Heading, Outline, Passage

_MAX_DEPTH = 10_000
"""Of blocks within blocks. The parser's time grows with its square."""

_UNSEEN = "script, style, template, noscript, svg, nav, [hidden], [role=navigation], a.headerlink, a.hash-link"
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_PARAGRAPHS = "p div section article header footer aside main blockquote figure table ul ol dl form details address hr"
_GAPS = {
    **dict.fromkeys(_PARAGRAPHS.split(), "\n\n"),
    **dict.fromkeys(("br", "li", "tr", "dt", "dd", "caption", "figcaption", "summary", "option"), "\n"),
}
_NESTING = "|".join(tag for tag in _PARAGRAPHS.split() if tag not in ("p", "hr"))
_BLOCK_TAG = re.compile(rf"<(/?)(?:{_NESTING})[\s>]".encode(), re.IGNORECASE)


def read_html(data: bytes, name: str) -> Outline:
    depths = accumulate((-1 if tag[1] else 1 for tag in _BLOCK_TAG.finditer(data)), lambda at, step: max(at + step, 0))
    if any(depth > _MAX_DEPTH for depth in depths):
        raise InputError(f"{name} nests blocks more than {_MAX_DEPTH:,} deep. Close its tags, or save it as text.")
    page = LexborHTMLParser(data, encoding=True)
    title = page.css_first("head > title")
    metadata = {"title": _one_line(title)} if title and _one_line(title) else {}
    for node in reversed(page.css(_UNSEEN)):
        node.decompose()
    body = page.css_first("main") or page.body
    if body and "\ufffd" in body.text() and "\ufffd".encode() not in data:
        raise InputError(f"{name} is not UTF-8, and declares no other charset. Save it as UTF-8.")
    return Outline(list(_blocks(body)) if body else [], metadata)


def _blocks(root: LexborNode) -> Iterator[Heading | Passage]:
    pieces: list[str] = []
    for piece in _walk(root):
        if isinstance(piece, str):
            pieces.append(piece)
            continue
        yield _passage(pieces)
        yield piece
        pieces = []
    yield _passage(pieces)


def _walk(root: LexborNode) -> Iterator[str | Heading | Passage]:
    """Without recursion, since pages can nest deeper than Python may."""
    stack: list[LexborNode | str] = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            yield node
        elif node.is_text_node:
            yield re.sub(r"\s+", " ", node.text_content or "")
        elif node.tag in _HEADINGS:
            yield Heading(_HEADINGS[node.tag], _one_line(node))
        elif node.tag == "pre":
            yield Passage(node.text().strip("\n"))
        elif node.tag == "tr" and not node.css_first("table, pre, h1, h2, h3, h4, h5, h6"):  # else it lays out a page
            yield "\n" + " | ".join(" ".join(cell.text(separator=" ").split()) for cell in node.css("th, td"))
        else:
            gap = _GAPS.get(node.tag or "", "")
            stack += [gap if gap == "\n\n" else "", *reversed(list(node.iter(include_text=True))), gap]


def _passage(pieces: list[str]) -> Passage:
    lines = (" ".join(line.split()) for line in "".join(pieces).split("\n"))
    return Passage(re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip())


def _one_line(node: LexborNode) -> str:
    return " ".join(node.text().split())
