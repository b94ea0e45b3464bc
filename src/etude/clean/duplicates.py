"""Which conversations repeat others: exactly, as their beginning, or nearly, which MinHash estimates.

A text is the set of its words and of its pairs of neighbouring words, without case or sentence punctuation. Words
keep one edit from outweighing a short question; pairs keep long texts on one subject apart. Similarity is the share
that two such sets have in common, estimated to about 0.04. It knows nothing of meaning: a paraphrase is missed, and
two long questions that differ in one number are near-duplicates.
"""

import unicodedata
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, Literal, NewType, TypeVar

import numpy as np
import regex
from numpy.typing import NDArray
from rensa import RMinHash
from xxhash import xxh3_64_intdigest

from etude.core.messages import Message

Key = TypeVar("Key")
Sketch = NewType("Sketch", bytes)
"""Stands for a text within one process or its workers. It can change with rensa's version, so do not store it."""
Duplicate = Literal["exact", "prefix", "near"]
_Numbers = NDArray[np.intp]

UNSPACED_LETTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\p{M}*+"
_UNSPACED = regex.compile(rf"({UNSPACED_LETTER})(?=({UNSPACED_LETTER})?)")
_PUNCTUATION = bytes.maketrans(b""".,;:!?'"`""", b" " * 9)
_WIDE_PUNCTUATION = regex.compile(r"[\p{P}--\p{ASCII}]", regex.V1)
_NOT_ASCII = regex.compile(r"[^\x00-\x7f]+")

_SKETCH_BYTES = 128
_BANDS = np.arange(_SKETCH_BYTES // 4)
_MIX = np.uint32(0x9E3779B1)


class Fingerprints:
    """A row of conversations, in 8 bytes a message and 150 bytes each. `near` is a threshold, or None."""

    def __init__(self, near: float | None) -> None:
        self._near = near
        self._wholes, self._beginnings = array("Q"), array("Q")
        self._sizes = array("q")
        self._classes = array("d")
        """Near-duplicates must be of one class: the same reward, or no reward, or no reply."""
        self._sketches = bytearray()

    def __len__(self) -> int:
        return len(self._wholes)

    def add(self, messages: Sequence[Message], reward: float | None = None) -> None:
        hashes = links(messages, reward)
        self._wholes.append(hashes.pop())
        self._beginnings.fromlist(hashes)
        if self._near is not None:
            self._sketches += sketch(text := _wording(messages))
            self._sizes.append(len(text))
            self._classes.append(np.inf if first_reply(messages) is None else -np.inf if reward is None else reward)

    def extend(self, other: "Fingerprints") -> None:
        self._wholes += other._wholes
        self._beginnings += other._beginnings
        self._sizes += other._sizes
        self._classes += other._classes
        self._sketches += other._sketches

    def duplicates(self, settled: int = 0) -> list[Duplicate | None]:
        """For each conversation, how it repeats another, or None if it is kept.

        Of exact copies the first is kept, and of near ones the longest. The first `settled`
        conversations were kept before: they give way to nothing but their own continuation.
        """
        found = np.full(len(self), "exact", dtype=object)
        rest, continued = self._distinct()
        found[rest], found[continued] = None, "prefix"
        if self._near is not None:
            classes = np.asarray(self._classes)
            rest = rest[np.lexsort((np.asarray(self._wholes)[rest], -np.asarray(self._sizes)[rest], classes[rest]))]
            for alike in np.split(rest, np.unique(classes[rest], return_index=True)[1][1:]):
                found[self._near_ones(alike, settled, self._near)] = "near"
        return list(found)

    def _distinct(self) -> tuple[_Numbers, _Numbers]:
        """The first of each set of exact copies: those that no other continues, and those that one does."""
        (wholes, firsts), beginnings = np.unique(self._wholes, return_index=True), np.sort(self._beginnings)
        continued = beginnings.searchsorted(wholes, "right") > beginnings.searchsorted(wholes, "left")
        return firsts[~continued], firsts[continued]

    def _near_ones(self, numbers: _Numbers, settled: int, threshold: float) -> _Numbers:
        """What an index finds depends a little on its order. So the search is repeated, with all that is kept settled,
        until nothing more is: a later search of the same conversations then keeps no others.
        """
        doubtful, before = numbers >= settled, 0
        while doubtful.any() and doubtful.sum() != before:
            index, before = NearIndex[None](threshold, expected=len(numbers)), doubtful.sum()
            for place in doubtful.argsort(kind="stable"):
                start = numbers[place] * _SKETCH_BYTES
                sketched = Sketch(bytes(self._sketches[start : start + _SKETCH_BYTES]))
                if not (doubtful[place] and index.find(sketched)):
                    index.add(None, sketched)
                    doubtful[place] = False
        return numbers[doubtful]


def links(messages: Sequence[Message], reward: float | None = None) -> list[int]:
    """A hash of each beginning of the conversation, the last being of the whole. Formats and call ids do not count.

    A reward is one more link. So a graded conversation is never a mere beginning, and wins over its ungraded copy.
    """
    hashes, link = [], 0
    for message in messages:  # part by part, since a log that is still being written can end inside a reply
        if message.reasoning:
            hashes.append(link := xxh3_64_intdigest(f"think\0{message.reasoning.strip()}".encode(), link))
        if message.text or not (message.reasoning or message.tool_calls):
            hashes.append(link := xxh3_64_intdigest(f"{message.speaker}\0{message.text.strip()}".encode(), link))
        for call in message.tool_calls:
            hashes.append(link := xxh3_64_intdigest(f"call\0{call.name}\0{call.arguments}".encode(), link))
    return hashes if reward is None else [*hashes, xxh3_64_intdigest(repr(reward).encode(), link)]


def first_reply(messages: Sequence[Message]) -> int | None:
    """The position of the first reply that answers something."""
    return next((n for n in range(1, len(messages)) if messages[n].role == "assistant" != messages[n - 1].role), None)


@dataclass(frozen=True, slots=True)
class Match(Generic[Key]):
    key: Key
    similarity: float


class NearIndex(Generic[Key]):
    """Remembers texts under keys, in at most 800 bytes each whatever their length. Thresholds from 0.6 up are reliable.

    Each band of four sketch bytes has a table whose slots hold only the latest text to land there. A near-duplicate
    shares many bands with its original, so it is still found, and a search costs the same when a million texts share
    one template. Buckets that hold every text, as rensa's own index has, take quadratic time there.
    """

    def __init__(self, threshold: float = 0.8, expected: int = 0) -> None:
        """With room for the `expected` number of texts from the start, it saves the memory that growing takes."""
        self._threshold = threshold
        self._keys: list[Key] = []
        self._sketches = np.zeros((0, _SKETCH_BYTES), np.uint8)
        self._grow(max(1024, 1 << expected.bit_length()))

    def add(self, key: Key, text: str | Sketch) -> None:
        row, values = len(self._keys), _values(text)
        if row == len(self._sketches):
            self._grow(2 * row)
        self._keys.append(key)
        self._sketches[row] = values
        self._latest[_BANDS, self._slots(values.view(np.uint32))] = row

    def find(self, text: str | Sketch) -> Match[Key] | None:
        """The most similar text that was added, if it reaches the threshold."""
        values = _values(text)
        rows = self._latest[_BANDS, self._slots(values.view(np.uint32))]  # an empty slot names row 0, which is harmless
        shared = (self._sketches[rows] == values).sum(axis=1)
        best = shared.argmax()
        similarity = int(shared[best]) / _SKETCH_BYTES
        return Match(self._keys[rows[best]], similarity) if self._keys and similarity >= self._threshold else None

    def _slots(self, bands: NDArray[np.uint32]) -> NDArray[np.integer]:
        return (bands * _MIX) >> (33 - len(self._sketches).bit_length())

    def _grow(self, capacity: int) -> None:
        known, self._sketches = self._sketches, np.zeros((capacity, _SKETCH_BYTES), np.uint8)
        self._sketches[: len(known)] = known
        self._latest = np.zeros((len(_BANDS), capacity), np.uint32)
        for table, band in zip(self._latest, known.view(np.uint32).T, strict=True):
            table[self._slots(band)] = np.arange(len(known))


def sketch(text: str) -> Sketch:
    """The costly half of the work, for callers who spread it over processes or use a text twice."""
    minhash = RMinHash(_SKETCH_BYTES, seed=0)
    minhash.update(shingles(text))
    # One byte of each minimum is enough: two that differ then look equal once in 256 times.
    return Sketch(np.array(minhash.digest(), np.uint32).astype(np.uint8).tobytes())


def shingles(text: str) -> list[bytes]:
    """Where a script writes no spaces, every two neighbouring characters count as a word."""
    if not text.isascii():
        text = _NOT_ASCII.sub(_spaced, unicodedata.normalize("NFKC", text))
    words = text.casefold().encode(errors="replace").translate(_PUNCTUATION).split()
    return [*words, *map(b" ".join, pairwise(words))]


def _spaced(run: regex.Match[str]) -> str:
    return _UNSPACED.sub(lambda pair: f" {pair[1]}{pair[2] or ''} ", _WIDE_PUNCTUATION.sub(" ", run[0]))


def _values(text: str | Sketch) -> NDArray[np.uint8]:
    return np.frombuffer(sketch(text) if isinstance(text, str) else text, np.uint8)


def _wording(messages: Sequence[Message]) -> str:
    """What near-duplicates are judged on. A shared system text says nothing, nor does a long file that both read,
    unless the environment is the only one to ask.
    """
    asked = any(message.role == "user" and message.speaker in ("human", "agent") for message in messages)
    speakers = ("human", "agent") if asked else ("environment", "agent")
    own = [message for message in messages if message.speaker in speakers] or messages
    return "\n".join(part for one in own for part in (one.text, *(call.arguments for call in one.tool_calls)))
