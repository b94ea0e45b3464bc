"""The environment's text forms: how hits are shown, and how a reply gives its answer and its citations."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from etude.corpus.chunks import Chunk

_NOTHING_FOUND = "Nothing was found. Try other words."

_UNCITABLE = str.maketrans("[]\n", "() ")
_HEADER = re.compile(r"^\[Source: (.+)\]$", re.MULTILINE)
_CITATION = re.compile(r"\[ *sources? *:((?:[^\[\]\n]|\[[^\[\]\n]*\])*)\]", re.IGNORECASE)
_REASONING = re.compile(r"<think>.*?(?:</think>|\Z)", re.IGNORECASE | re.DOTALL)
_END_OF_REASONING = re.compile("</think>", re.IGNORECASE)
_ANSWER = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.IGNORECASE | re.DOTALL)


def label(source: str) -> str:
    """The source as it is cited. A square bracket or a line break in it would end the citation."""
    return source.translate(_UNCITABLE).strip()


def cite(sources: Iterable[str]) -> str:
    return " ".join(f"[Source: {label(source)}]" for source in sources)


def show(chunks: Iterable[Chunk]) -> str:
    """A line of a document that looks like a hit's header is indented, so that it cannot pass for one."""
    shown = (cite([chunk.source]) + "\n" + _HEADER.sub(r" \g<0>", chunk.text) for chunk in chunks)
    return "\n\n".join(shown) or _NOTHING_FOUND


def shown_in(result: str) -> list[str]:
    """The labels in what `show` wrote. An error has none, even if it echoes the model's own words."""
    return _HEADER.findall(result) if _HEADER.match(result) else []


@dataclass(frozen=True, slots=True)
class Reply:
    answer: str | None
    """The last answer block outside reasoning, without citations. None if there is none, or it is empty."""
    cited: tuple[str, ...]
    """Labels, from anywhere outside reasoning."""
    prose: str
    """All that is outside reasoning, without citations."""

    @classmethod
    def read(cls, text: str, known: Collection[str] = ()) -> Self:
        """One citation may list several sources between commas, unless all of it is a `known` label."""
        # Some chat templates open the reasoning themselves, which leaves a closing tag alone.
        visible = _END_OF_REASONING.split(_REASONING.sub("", text))[-1]
        cited = (source for inside in _CITATION.findall(visible) for source in _sources(inside, known))
        prose = _CITATION.sub("", visible).strip()
        blocks = _ANSWER.findall(prose)
        return cls(blocks[-1].strip() or None if blocks else None, tuple(dict.fromkeys(cited)), prose)


def _sources(inside: str, known: Collection[str]) -> Iterator[str]:
    whole = label(inside.strip())
    for part in [whole] if whole in known else re.split("[,;]", whole):
        if source := part if part in known else part.strip(" `'\"").removeprefix("./"):
            yield source
