"""Near-duplicate texts, by MinHash.

A text is the set of its words and of its pairs of neighbouring words, without case or sentence punctuation. Words
keep one edit from outweighing a short question; pairs keep long texts on one subject apart. Similarity is the share
that two such sets have in common, estimated to about 0.04. It knows nothing of meaning: a paraphrase is missed, and
two long questions that differ in one number are near-duplicates.
"""

import unicodedata
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, NewType, TypeVar

import numpy as np
import regex
from numpy.typing import NDArray
from rensa import RMinHash

Key = TypeVar("Key")
Sketch = NewType("Sketch", bytes)
"""Stands for a text within one process or its workers. It can change with rensa's version, so do not store it."""

SKETCH_BYTES = 128
_BANDS = np.arange(SKETCH_BYTES // 4)
_MIX = np.uint32(0x9E3779B1)
_PUNCTUATION = bytes.maketrans(b""".,;:!?'"`""", b" " * 9)
UNSPACED_LETTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\p{M}*+"
_UNSPACED = regex.compile(rf"({UNSPACED_LETTER})(?=({UNSPACED_LETTER})?)")
_WIDE_PUNCTUATION = regex.compile(r"[\p{P}--\p{ASCII}]", regex.V1)
_NOT_ASCII = regex.compile(r"[^\x00-\x7f]+")


def shingles(text: str) -> list[bytes]:
    """Where a script writes no spaces, every two neighbouring characters count as a word."""
    if not text.isascii():
        text = _NOT_ASCII.sub(_spaced, unicodedata.normalize("NFKC", text))
    words = text.casefold().encode(errors="replace").translate(_PUNCTUATION).split()
    return [*words, *map(b" ".join, pairwise(words))]


def _spaced(run: regex.Match[str]) -> str:
    return _UNSPACED.sub(lambda pair: f" {pair[1]}{pair[2] or ''} ", _WIDE_PUNCTUATION.sub(" ", run[0]))


def sketch(text: str) -> Sketch:
    """The costly half of the work, for callers who spread it over processes or use a text twice."""
    minhash = RMinHash(SKETCH_BYTES, seed=0)
    minhash.update(shingles(text))
    # One byte of each minimum is enough: two that differ then look equal once in 256 times.
    return Sketch(np.array(minhash.digest(), np.uint32).astype(np.uint8).tobytes())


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
        self._sketches = np.zeros((0, SKETCH_BYTES), np.uint8)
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
        similarity = int(shared[best]) / SKETCH_BYTES
        return Match(self._keys[rows[best]], similarity) if self._keys and similarity >= self._threshold else None

    def _slots(self, bands: NDArray[np.uint32]) -> NDArray[np.integer]:
        return (bands * _MIX) >> (33 - len(self._sketches).bit_length())

    def _grow(self, capacity: int) -> None:
        known, self._sketches = self._sketches, np.zeros((capacity, SKETCH_BYTES), np.uint8)
        self._sketches[: len(known)] = known
        self._latest = np.zeros((len(_BANDS), capacity), np.uint32)
        for table, band in zip(self._latest, known.view(np.uint32).T, strict=True):
            table[self._slots(band)] = np.arange(len(known))


def _values(text: str | Sketch) -> NDArray[np.uint8]:
    return np.frombuffer(sketch(text) if isinstance(text, str) else text, np.uint8)
