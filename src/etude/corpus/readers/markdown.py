"""Plain text, Markdown and MDX. Text is kept as it was written, marks included."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import yaml
from markdown_it import MarkdownIt
from markdown_it.token import Token

from etude.corpus.chunks import MAX_METADATA
from etude.corpus.readers.outline import MAX_FILE, Heading, Outline, Passage
from etude.files.rows import MAX_DEPTH, parsed_row
from etude.files.text import read_text

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_MODULE_CODE = re.compile(r"import\s++(?:['\"]|[^;]*?\bfrom\s*['\"])|export\s+(?:const|default|function|let|\{)")
_CODE_OR_JSX = re.compile(r"(`[^`\n]+`)|</?[A-Z][\w.]*(?:\s(?:=>|[^<>])*)?/?>|\{/\*[^{}]*\*/\}")
_ANCHOR = re.compile(r"\{#[\w-]+\}\s*$")


def read_plain(data: bytes, name: str) -> Outline:
    return Outline([Passage(_decoded(data, name))])


def read_markdown(data: bytes, name: str) -> Outline:
    metadata, text = _front_matter(_decoded(data, name), name)
    return Outline(list(_blocks(text.split("\n"), MarkdownIt().parse(text))), metadata)


def read_mdx(data: bytes, name: str) -> Outline:
    """Without imports, exports and components' tags, but with the text between the tags."""
    metadata, text = _front_matter(_decoded(data, name), name)
    # MDX has no indented code and no HTML blocks, which would hide the headings inside a component.
    parser, lines = MarkdownIt().disable(["code", "html_block"]), text.split("\n")
    _blank_out_jsx(lines, parser.parse(text))
    return Outline(list(_blocks(lines, parser.parse("\n".join(lines)))), metadata)


def _decoded(data: bytes, name: str) -> str:
    return io.StringIO(read_text(io.BytesIO(data), name, MAX_FILE), newline=None).read()


def _front_matter(text: str, name: str) -> tuple[Mapping[str, Any], str]:
    """The YAML mapping at the top, and the rest. Anything else between two rules is text."""
    if not (match := _FRONT_MATTER.match(text)):
        return {}, text
    try:
        fields = yaml.safe_load(match[1]) if _is_small(match[1]) else None
    except (yaml.YAMLError, ValueError):
        fields = None
    return (parsed_row(fields, name).values, text[match.end() :]) if isinstance(fields, dict) else ({}, text)


def _is_small(front_matter: str) -> bool:
    """Within the limits on metadata, and without aliases, which can make a few lines stand for gigabytes."""
    if len(front_matter) > MAX_METADATA:
        return False
    depth = 0
    for event in yaml.parse(front_matter):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH or isinstance(event, yaml.AliasEvent):
            return False
    return True


def _blocks(lines: Sequence[str], tokens: Sequence[Token]) -> Iterator[Heading | Passage]:
    start = 0
    for token, inline in pairwise(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            yield Passage("\n".join(lines[start : token.map[0]]))
            yield Heading(int(token.tag[1]), _title(inline))
            start = token.map[1]
    yield Passage("\n".join(lines[start:]))


def _title(inline: Token) -> str:
    """Without marks, tags, link targets and a trailing `{#anchor}`."""
    shown = (child for child in inline.children or () if child.type != "html_inline")
    return _ANCHOR.sub("", "".join(" " if child.type == "softbreak" else child.content for child in shown))


def _blank_out_jsx(lines: list[str], tokens: Sequence[Token]) -> None:
    """In place, keeping the number of lines."""
    for token in tokens:
        if token.type == "paragraph_open" and token.map:
            start, end = token.map
            text = "\n".join(lines[start:end])
            kept = "" if _MODULE_CODE.match(text) else _CODE_OR_JSX.sub(r"\1", text)
            lines[start:end] = [*kept.split("\n"), *[""] * (end - start)][: end - start]
