"""Rows from CoNLL's plain text: a token and its tags on each line, and an empty line after each sentence."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from etude.core.errors import InputError
from etude.files.rows import Note, Row, parsed_row
from etude.files.text import find_encoding, read_lines

_UNIVERSAL = 10
"""The columns of CoNLL-U, which starts with a word's number, the word, its lemma and its part of speech."""
_TAGGED = re.compile(rb"\S+(?:[ \t]+\S+){0,9}[ \t]+(?:O|(?P<span>[BIESLU]-\S+))\s*")
_COMMENT = re.compile(r"# ?[\w .-]+ = |# new(doc|par)|-DOCSTART-")
_HEAD = 20_000


def read_conll(stream: BinaryIO, name: str, note: Note) -> Iterator[Row]:
    """A row for each sentence, with `tokens` and `tags`, the last column. Those between are `tags 1` and so on."""
    lines = enumerate(map(str.strip, read_lines(stream, name, find_encoding(stream, name, note))), 1)
    for filled, sentence in groupby(lines, key=lambda line: bool(line[1])):
        if filled and (words := [(number, line) for number, line in sentence if not _COMMENT.match(line)]):
            yield parsed_row(_sentence(words, name), f"{name}, line {words[0][0]}")


def is_conll(path: Path) -> bool:
    """Whether a text file starts as tokens with the tags of entities."""
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    with path.open("rb") as file:
        lines = file.read(_HEAD).splitlines()[:-1]
    tagged = [_TAGGED.fullmatch(line) for line in lines if line.strip() and not line.startswith(b"#")]
    return all(tagged) and any(line and line["span"] for line in tagged)


def _sentence(lines: Iterable[tuple[int, str]], name: str) -> dict[str, list[str]]:
    words: list[list[str]] = []
    for number, line in lines:
        cells = line.split("\t") if "\t" in line else line.split()
        if len(cells) == _UNIVERSAL and cells[0][:1].isdigit():
            if not cells[0].isdigit():  # a contraction, whose words follow, or a word that is left unsaid
                continue
            cells = [cells[1], cells[3]]
        if len(cells) < 2 or (words and len(cells) != len(words[0])):
            raise InputError(f"{name}, line {number}: give each token as many tags as the others, and at least one.")
        words.append(cells)
    tokens, *others, tags = map(list, zip(*words or [["", ""]], strict=True))
    return {"tokens": tokens, **{f"tags {place}": other for place, other in enumerate(others, 1)}, "tags": tags}
