"""Which rows of a table ask the same thing in nearly the same words.

Two rows are near copies when one run of words, give or take a typo, is all of both but for clauses at its ends.
A share of common words, as in `duplicates.py`, cannot tell that: it is low for "Hi, refund?" and "Refund?", and
high for two questions on one passage. Text that many rows share is no evidence, and equal answers are some.
A paraphrase is missed. Each row is compared with a bounded number of others, and their order does not matter.
"""

import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from os.path import commonprefix

import numpy as np
import regex
from scipy.cluster.hierarchy import DisjointSet

from etude.clean.duplicates import UNSPACED_LETTER

_WORD = (
    rf"{UNSPACED_LETTER}|[[\p{{L}}\p{{M}}]--[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}]]+|\p{{N}}+(?:[.,:]\d+)*"
    r"|[\p{Sm}\p{So}*/^%]|(?<![\p{L}-])-(?= ?\d)"
)
_STOPS = frozenset(".,;:!?()[]\n\N{EN DASH}\N{EM DASH}。、【】؟،।")
"""What sets a clause off from the next."""
_WORDS = regex.compile(_WORD, regex.V1)
_WORDS_AND_STOPS = regex.compile(rf"({_WORD})|([{regex.escape(''.join(sorted(_STOPS)))}]|(?<= )-)", regex.V1)
_ALL = regex.compile(rf"({_WORD}|\S)|(\n)", regex.V1)
_APOSTROPHES = str.maketrans("", "", "'\N{RIGHT SINGLE QUOTATION MARK}")
_CELL = "\x1e"

# Greetings, ticket numbers and signatures. The lists are short on purpose: comparing rows finds the rarer ones.
_KIND = r"(?:ticket|case|ref|reference|issue|incident|request|order|id|工单|单号|チケット)"
_NUMBER = rf"(?:{_KIND}(?: ?(?:no|number|id))?[ .:#-]{{0,3}}(?:[a-z]{{1,8}}-?)?|# ?|[a-z]{{2,8}}-(?=\d{{3}}))\d[\d-]*"
_TICKET = rf"(?:[\[(【](?:{_NUMBER}|\d{{3,}})[\])】]|{_NUMBER}(?!\w))"
_HELLO = (
    r"(?:hi|hello|hey|dear|greetings|good (?:morning|afternoon|evening)|hallo|guten tag|hola|bonjour|ciao|olá"
    r"|привет|здравствуйте|안녕하세요)\b"
)
_OPENING = regex.compile(
    rf"""[\s,.:;!|>。、\N{{EN DASH}}\N{{EM DASH}}]*(?:-\s)?(?:
        (?:re|fwd?|aw|wg|sv|tr|subject|回复|转发|答复|返信|転送)\ ?:
        |(?-x:{_TICKET})
        |(?-x:{_HELLO})(?:(?:\ [\p{{L}}.]{{1,20}}){{1,2}}(?=[,!:\n])|\ there\b)?
        |(?:please|pls)\b
        |你好|您好|请问|こんにちは|すみません|お世話になっております|สวัสดี(?:ครับ|ค่ะ)?
    )""",
    regex.X,
)
_THANKS = (
    r"(?:(?:many )?thanks|thank you|thx|(?:(?:best|kind|warm) )?regards|best wishes|best(?=,)|cheers|(?:yours )?"
    r"sincerely|sent from my|danke|viele grüße|mit freundlichen grüßen|merci|cordialement|gracias|saludos|спасибо)\b"
)
_LAST_TICKET = (
    rf"(?:(?<=[.,;!?\n。-] {{0,4}})|(?=[\[(【]|ticket|ref)|(?<!(?:order|invoice|issue|number) )(?=#)){_TICKET}"
)
"""In "Where is order 12?" the number is part of the request."""
_CLOSING = regex.compile(
    rf"(?:(?<=[.,;!?\n。] {{0,4}})(?:{_THANKS}|(?:--|\N{{EM DASH}})\s)[^?]*"
    rf"|(?:(?<![a-z])(?:{_THANKS}(?:,(?:\s\p{{L}}+){{1,2}})?|please|pls|{_LAST_TICKET})"
    r"|谢谢|よろしくお願いします|ขอบคุณ(?:ครับ|ค่ะ)?)[\s.!?。]*)\Z"
)
_LONGEST_CLOSING = 200
_MOST_LAYERS = 8

_FEW = 10
"""So many rows can share a text by being copies, however small the table."""
_MANY = 100
"""So many wordings do not, however large."""
_LONGEST_CHAIN = 30
"""Wordings that may be joined link by link."""
_END = 200
"""Words at each end of a text, by which its copies are looked for."""
_ANCHORS = 4
_NEIGHBOURS = 3
_TELLING = 6
"""Rare phrases in common that show two rows to be copies whatever their answers."""
_SIGNATURE = 16
"""Rare phrases that may surround even the shortest request."""


def near_copies(texts: Sequence[Sequence[str]], answers: Sequence[str]) -> list[list[int]]:
    """The numbers of rows that are near copies, set by set. A row has a text for each cell; its answer may be empty."""
    wordings = _wordings(_without_frame([_CELL.join(map(folded, cells)) for cells in texts]), answers)
    wordings.sort(key=lambda one: (min(one.answers, default=""), one.words, tuple(texts[one.rows[0]])))
    phrases, sets = _Phrases(wordings), DisjointSet(range(len(wordings)))
    for one, here, other, there in phrases.meetings():
        if sets.connected(one, other) or not (overlap := _overlap(wordings[one], here, wordings[other], there)):
            continue
        size = sets.subset_size(one) + sets.subset_size(other)
        if size <= _LONGEST_CHAIN and overlap.suffices(*phrases.compare(one, other)):
            sets.merge(one, other)
    rows = (sorted(row for number in alike for row in wordings[number].rows) for alike in sets.subsets())
    return sorted(alike for alike in rows if len(alike) > 1)


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().translate(_APOSTROPHES).strip()


def words(text: str) -> list[str]:
    """Of a folded text. Numbers and operators count as words, as does each letter of a script without spaces."""
    return _WORDS.findall(text)


def _clauses(text: str, punctuation: bool = False) -> tuple[tuple[str, ...], dict[int, str]]:
    """The words, with or without the punctuation, and the stops by the number of words before them."""
    found: list[str] = []
    stops: dict[int, str] = {}
    for word, stop in (_ALL if punctuation else _WORDS_AND_STOPS).findall(text):
        if word:
            found.append(word)
        if stop or (punctuation and word in _STOPS):
            stops[len(found)] = stops.get(len(found), "")[:3] + (stop or word)
    return tuple(found), stops


def _request(text: str) -> str:
    """A folded text without what surrounds the request, unless that is all there is."""
    for _ in range(_MOST_LAYERS):
        if not (opening := _OPENING.match(text)) or not _WORDS.search(text, opening.end()):
            break
        text = text[opening.end() :]
    for _ in range(_MOST_LAYERS):
        closing = _CLOSING.search(text, max(0, len(text) - _LONGEST_CLOSING))
        if not closing or not _WORDS.search(text, 0, closing.start()):
            break
        text = text[: closing.start()]
    return text.removeprefix(" - ")


@dataclass(frozen=True, slots=True)
class _Wording:
    words: tuple[str, ...]
    stops: dict[int, str]
    answers: set[str]
    rows: list[int]


def _without_frame(texts: list[str]) -> list[str]:
    """Without the clauses with which every row starts or ends, since a greeting or a signature may lie inside them."""
    if len(set(texts)) <= _FEW:
        return texts
    for _end in range(2):
        shared = commonprefix(texts)  # noqa: RUF071 (these are no paths)
        cut = max(shared.rfind(stop) for stop in (": ", ". ", " .", "\n", '"', _CELL)) + 1
        texts = [text[cut:].strip()[::-1] for text in texts]
    return texts


def _wordings(texts: Sequence[str], answers: Sequence[str]) -> list[_Wording]:
    """Rows whose requests have the same words. In a template, what was taken off may be all that the row asks."""

    def gather(rows: Sequence[int], whole: bool) -> list[_Wording]:
        found: dict[tuple[str, ...], _Wording] = {}
        for row in sorted(rows, key=texts.__getitem__):
            cells = texts[row].split(_CELL)
            words, stops = _clauses("\n".join(cells if whole else map(_request, cells)), punctuation=whole)
            words = tuple(vocabulary.setdefault(word, word) for word in words)
            wording = found.setdefault(words, _Wording(words, stops, set(), []))
            wording.rows.append(row)
            wording.answers.update(filter(None, [answers[row]]))
        return list(found.values())

    def is_template(rows: Sequence[int]) -> bool:
        if (count := len({texts[row] for row in rows})) == 1:
            return False
        varied = max(Counter(answers[row] for row in rows).values()) < 0.8 * len(rows)
        if count > _FEW:
            return varied or count > len(texts) / 10
        return varied and all(any(map(str.isdigit, texts[row])) for row in rows)

    vocabulary: dict[str, str] = {}
    return [
        wording
        for alike in gather(range(len(texts)), whole=False)
        for wording in (gather(alike.rows, whole=True) if not alike.words or is_template(alike.rows) else [alike])
    ]


class _Phrases:
    """Every three words in a row, counting two blanks at each end of a wording, and where else they occur.

    The middle of a long wording is left out.
    """

    def __init__(self, wordings: Sequence[_Wording]) -> None:
        hashes = array("q")
        self._skipped = [max(0, len(wording.words) - 2 * _END) for wording in wordings]
        for wording, skipped in zip(wordings, self._skipped, strict=True):
            padded = ("", "", *wording.words[:_END], *wording.words[_END + skipped :], "", "")
            hashes.extend(map(hash, zip(padded, padded[1:], padded[2:], strict=False)))
        sizes = [min(len(wording.words), 2 * _END) + 2 for wording in wordings]
        self._starts: list[int] = np.cumsum([0, *sizes]).tolist()
        self._owners = np.repeat(np.arange(len(wordings), dtype=np.int32), sizes)
        self._hashes = np.asarray(hashes)
        self._order = self._hashes.argsort(kind="stable")
        self._places = np.empty_like(self._order)
        self._places[self._order] = np.arange(len(hashes))

        first = np.diff(self._hashes[self._order], prepend=0) != 0
        phrase = first.cumsum()
        holders = np.bincount(phrase[first | (np.diff(self._owners[self._order], prepend=-1) != 0)])
        self._holders = holders[phrase][self._places]
        self._most = min(max(_FEW, len(wordings) // 10), _MANY, max(3, len(wordings) // 2))

    def meetings(self) -> Iterator[tuple[int, int, int, int]]:
        """Two wordings, each with the place of a rare phrase that they share: the rarest of each part of the first."""
        rarity = np.where((self._holders > 1) & (self._holders <= self._most), self._holders, _MANY + 1)
        for one, (start, end) in enumerate(pairwise(self._starts)):
            own, step, met = rarity[start:end].tolist(), -((start - end) // _ANCHORS), {one}
            for part in range(0, end - start, step):
                if (rarest := min(own[part : part + step])) > _MANY:
                    continue
                here = own.index(rarest, part)
                place, wanted = self._places.item(start + here), self._hashes.item(start + here)
                for found in self._order[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS + 1].tolist():
                    if self._hashes.item(found) == wanted and (other := self._owners.item(found)) not in met:
                        met.add(other)
                        there = found - self._starts[other]
                        back = min(here, there, 1)  # to the middle of the phrase, which is never past an end
                        yield one, self._word(one, here - back), other, self._word(other, there - back)

    def compare(self, one: int, other: int) -> tuple[int, int]:
        """How many rare phrases both have, and how many the one with more has alone."""
        mine, theirs = self._rare(one), self._rare(other)
        shared = len(mine & theirs)
        return shared, max(len(mine), len(theirs)) - shared

    def _word(self, wording: int, place: int) -> int:
        return place if place < _END else place + self._skipped[wording]

    def _rare(self, wording: int) -> set[int]:
        own = slice(self._starts[wording], self._starts[wording + 1])
        return set(self._hashes[own][self._holders[own] <= self._most].tolist())


@dataclass(frozen=True, slots=True)
class _Overlap:
    same_answer: bool
    whole: bool
    """The run is all of one of the two."""
    doubtful: bool
    """They differ in a way that often changes what is asked."""

    def suffices(self, shared: int, alone: int) -> bool:
        if self.same_answer and self.whole and not self.doubtful:
            return alone <= shared + _SIGNATURE
        if self.same_answer:
            return shared >= (_TELLING if self.doubtful else 3) and alone <= shared
        return self.whole and not self.doubtful and shared >= _TELLING and alone <= shared


def _overlap(one: _Wording, here: int, other: _Wording, there: int) -> _Overlap | None:
    """The run of words through the two places, if what is left at both ends could be a greeting or a signature."""
    same_answer = not one.answers.isdisjoint(other.answers) or not (one.answers or other.answers)
    doubtful, slips, whole = False, 0, [True, True]
    for forward in (True, False):
        if forward:
            mine, theirs = one.words[here:], other.words[there:]
        else:
            mine, theirs = one.words[:here][::-1], other.words[:there][::-1]
        steps, typos, edits = _run(mine, theirs, forward)
        left = [len(mine) - steps[-1][0], len(theirs) - steps[-1][1]]
        slips, doubtful = slips + typos + edits, doubtful or edits > 0
        whole = [was and not rest for was, rest in zip(whole, left, strict=True)]
        sign = 1 if forward else -1
        if all(left):
            if not (same_answer and one.answers):
                return None
            places = ((here + sign * i, there + sign * j) for i, j in reversed(steps))
            cut = next(((i, j) for i, j in places if i in one.stops and j in other.stops), None)
            if cut is None or _asks(one, cut[0], forward) or _asks(other, cut[1], forward):
                return None
        elif any(left):
            longer, place = (one, here + sign * steps[-1][0]) if left[0] else (other, there + sign * steps[-1][1])
            if place not in longer.stops:
                if max(left) > 2:
                    return None
                doubtful = True
            elif not same_answer and _asks(longer, place, forward):
                return None
    return _Overlap(same_answer, any(whole), doubtful) if slips <= 1 + len(one.words) // 12 else None


def _asks(wording: _Wording, place: int, after: bool) -> bool:
    """Whether there is a question after that place, or before it."""
    return any("?" in stop or "؟" in stop for at, stop in wording.stops.items() if (at > place) == after)


def _run(mine: Sequence[str], theirs: Sequence[str], forward: bool) -> tuple[list[tuple[int, int]], int, int]:
    """The places up to which the two agree, and how many typos and other edits lie on the way."""
    steps, i, j, typos, edits = [(0, 0)], 0, 0, 0, 0
    while i < len(mine) and j < len(theirs):
        if mine[i] == theirs[j]:
            i, j = i + 1, j + 1
        elif skip := _typo(mine[i : i + 2], theirs[j : j + 2], forward):
            i, j, typos = i + skip[0], j + skip[1], typos + 1
        elif skip := _edit(mine[i : i + 3], theirs[j : j + 3]):
            i, j, edits = i + skip[0], j + skip[1], edits + 1
        else:
            break
        steps.append((i, j))
    return steps, typos, edits


def _typo(mine: Sequence[str], theirs: Sequence[str], forward: bool) -> tuple[int, int] | None:
    """How many words of each a slip of the hand takes up: a letter wrong, missing or swapped, or a space missing."""
    one, other = mine[0], theirs[0]
    if not (one.isalpha() and other.isalpha()):
        return None
    order = 1 if forward else -1
    if one == "".join(theirs[::order]):
        return 1, 2
    if other == "".join(mine[::order]):
        return 2, 1
    if abs(len(one) - len(other)) > 1 or max(len(one), len(other)) < 3:
        return None
    at = len(commonprefix([one, other]))  # noqa: RUF071
    one, other = one[at:], other[at:]
    swapped = one[:2] == other[:2][::-1] and one[2:] == other[2:]
    return (1, 1) if swapped or one[1:] in (other, other[1:]) or one == other[1:] else None


def _edit(mine: Sequence[str], theirs: Sequence[str]) -> tuple[int, int] | None:
    """The same for a word left out, another long number, or another letter in a script without spaces."""
    one, other = mine[0], theirs[0]
    numbers = one.isdigit() and other.isdigit() and min(len(one), len(other)) >= 5
    letters = all(len(word) == 1 and word.isalpha() and not word.isascii() for word in (one, other))
    if (numbers or letters) and mine[1:] == theirs[1:]:
        return 1, 1
    if one.isalpha() and mine[1:] == theirs[:2]:
        return 1, 0
    return (0, 1) if other.isalpha() and theirs[1:] == mine[:2] else None
