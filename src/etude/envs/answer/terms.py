"""A text as terms: its words and numbers, each in one spelling, and without articles.

Case, accents, width, punctuation and an English plural do not count. `four` is `4`, `km` is `kilometres`, and a date
is its day, month and year in that order.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import lru_cache
from itertools import product
from typing import Generic, NamedTuple, TypeVar

import regex

from etude.envs.answer.final import Mention
from etude.envs.answer.numerals import UNITS, Number, numerals
from etude.envs.answer.words import UNSPACED, normal

T = TypeVar("T")

_MONTH_NAMES = "january february march april may june july august september october november december"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_MONTHS = _MONTH_NAMES.split()
MONTHS = frozenset(_MONTHS)
_SAME = (
    {month[:3]: month for month in _MONTHS}
    | {word: str(at) for at, word in enumerate(_ORDINALS.split(), 1)}
    | {"sept": "september", "&": "and", "n't": "not", "cannot": "not", "st": "saint", "mt": "mount", "dr": "doctor"}
)
_UNSAID = ("a", "an", "the", "'s", "")
_LETTERS = str.maketrans({"\u00f8": "o", "\u0142": "l", "\u0111": "d", "\u00e6": "ae", "\u0153": "oe", "\u0131": "i"})
_NARROW = {code: code - 0xFEE0 for code in range(0xFF10, 0xFF5B) if chr(code).isalnum()}
_SYLLABLE = rf"[{UNSPACED}\p{{Hangul}}]"  # Korean joins its endings to a name
_LETTER = rf"[\p{{L}}\p{{M}}\p{{N}}--{_SYLLABLE}]"
_TERM = regex.compile(
    rf"\\[a-z]+|{_SYLLABLE}\p{{M}}*|(?:\p{{L}}\.){{2,9}}|{_LETTER}+?(?=n['\u2019]t\b)|n['\u2019]t\b|(?<=\w)['\u2019]s\b"
    rf"|{_LETTER}++(?:\+\+?|#)?(?!\w)|{_LETTER}++|(?<!\S)--?\p{{L}}\w*|[&+=\p{{So}}]|(?<!answer)[<>](?!/?answer)",
    regex.V1,
)
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}])\p{M}+")
_MONTH = "|".join(f"{month[:3]}(?:{month[3:]})?" for month in _MONTHS)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATE = regex.compile(
    rf"\b(?:(?P<year>\d{{4}})-(?P<number>0[1-9]|1[0-2])-(?P<day>\d\d)"
    rf"|{_DAY}(?: of)? (?P<month>{_MONTH})\b|(?P<month>{_MONTH})\.? {_DAY}(?![.,]\d))\b",
    regex.IGNORECASE,
)
_ORDINAL_ENDING = re.compile(r"(?:st|nd|rd|th)\b")
_ARTICLE = re.compile(r"(?:a|(?<!\w )A)[ _]+\W{0,3}\w")  # but not the A of "vitamin A is"
_DIGIT = re.compile(r"\d")
_UNIT_NAMES = {unit: name for name, unit in sorted(UNITS.items(), key=lambda one: len(one[0])) if name[-1] != "s"}


class Term(NamedTuple):
    text: str
    start: int
    end: int


def terms(text: str) -> list[Term]:
    found, done, text = [], 0, text if text.isascii() else text.translate(_NARROW)
    for date in _DATE.finditer(text) if _DIGIT.search(text) else ():
        month = _MONTHS[int(date["number"]) - 1] if date["number"] else _SAME[date["month"][:3].lower()]
        parts = filter(None, (str(int(date["day"])), month, date["year"]))
        found += [*_with_numbers(text, done, date.start()), *(Term(part, *date.span()) for part in parts)]
        done = date.end()
    return found + list(_with_numbers(text, done, len(text)))


@lru_cache(maxsize=4096)
def key(text: str) -> tuple[str, ...]:
    """Equal for two spellings of one phrase."""
    return tuple(term.text for term in terms(text))


def is_number(term: str) -> bool:
    return term.lstrip("-").replace("/", "").isdigit()


def opposed(some: Set[str], others: Set[str]) -> bool:
    """Whether a word that only the one has is the opposite of a word that only the other has."""
    mine, theirs = some - others, others - some
    if any(pair & mine and pair & theirs for pair in _PAIRS):
        return True
    return any(
        len(word) > 3 and prefix + word in against
        for own, against in ((mine, theirs), (theirs, mine))
        for word, prefix in product(own, _PREFIXES)
    )


class Phrases(Generic[T]):
    """Finds phrases in a text, however they are spelled. Of two that overlap, the first and longest counts."""

    def __init__(self, phrases: Mapping[str, T]) -> None:
        self._by_first: dict[str, list[tuple[tuple[str, ...], T]]] = {}
        for words, value in sorted(((key(one), value) for one, value in phrases.items()), key=lambda one: -len(one[0])):
            if words:
                self._by_first.setdefault(words[0], []).append((words, value))

    def mentions(self, text: str, found: Sequence[Term] | None = None) -> Iterator[Mention[T]]:
        found = terms(text) if found is None else found
        words, done = tuple(term.text for term in found), 0
        for at, term in enumerate(found):
            for phrase, value in self._by_first.get(term.text, ()) if term.start >= done else ():
                if words[at : at + len(phrase)] == phrase:
                    done = found[at + len(phrase) - 1].end
                    yield Mention(term.start, done, value)
                    break


def _with_numbers(text: str, start: int, end: int) -> Iterator[Term]:
    offset = start
    for numeral in numerals(text[start:end]):
        left, right = offset + numeral.start, offset + numeral.end
        if ending := _ORDINAL_ENDING.match(text, right):
            right = ending.end()
        yield from _words(text, start, left)
        yield from (Term(part, left, right) for part in _spelling(numeral.number))
        start = right
    yield from _words(text, start, end)


def _spelling(number: Number) -> Iterator[str]:
    yield str(number.value if number.scale == "%" else number.whole)
    if number.scale == "%":
        yield "percent"
    if number.unit:
        yield _UNIT_NAMES[number.unit]


def _words(text: str, start: int, end: int) -> Iterator[Term]:
    for hit in _TERM.finditer(text, start, end):
        if (word := _plain(hit[0])) not in _UNSAID or (word == "a" and not _ARTICLE.match(text, hit.start())):
            yield Term(word, *hit.span())


@lru_cache(maxsize=65536)
def _plain(word: str) -> str:
    if word.startswith("\\"):
        return "" if word[1:] in ("boxed", "text", "textbf", "mathrm", "mathbf") else word[1:]
    word = word.replace("\u2019", "'").replace(".", "").casefold()
    if not word.isascii():
        word = unicodedata.normalize("NFC", _ACCENTS.sub("", normal("NFKD", word))).casefold().translate(_LETTERS)
    if word in _SAME or word in _UNSAID:
        return _SAME.get(word, word)
    return _singular(word)


def _singular(word: str) -> str:
    if len(word) < 4 or not word.isascii() or word[-1] != "s" or word.endswith(("ss", "us", "is")):
        return word
    if word.endswith("ies") and len(word) > 4:
        return word[:-3] + "y"
    return word[:-2] if word.endswith(("ches", "shes", "sses", "xes")) else word[:-1]


def _terms(words: str) -> frozenset[str]:
    return frozenset(term for word in words.split() for term in key(word))


# Terms that bear on what a short answer says. They come last, since the functions above spell them.
FILLER = _terms(
    """it its this that these those there here they their he she his her i my me we our you your is are was were be been
    being am do does did has have had can ca wo will would of in on at to for by as with from and also just about around
    approximately roughly some which what who whom whose where when why how so then well sure certainly okay ok yes
    answer final correct question probably likely actually definitely but according based passage text think believe
    say says said called known named"""
)
"""They carry no answer of their own."""

NEGATIONS = _terms(
    "not no never none neither nor nothing nobody without nicht kein keine pas nunca n\u00e3o \u043d\u0435"
) | {*"\u4e0d\u6ca1\u672a\u975e\u65e0"}

QUALIFIERS = _terms(
    """north south east west northern southern eastern western central equatorial upper lower inner outer new old great
    greater lesser little papua anti non counter pre post ex semi sub vice deputy assistant former step half grand minus
    negative un junior jr"""
)
"""With one of these, a name is that of something else: South Sudan, New York, a vice president."""

TRAILERS = _terms("fc inc ltd llc plc co corp corporation company ad ce too indeed here now")
"""With one of these, a name is still the same."""

DIRECTIONS = _terms("from to into by than before after")
"""A word that follows another of these has another role."""

_OPPOSITES = """before/after above/below over/under more/less more/fewer most/least north/south east/west left/right
    up/down inside/outside on/off with/without open/closed open/shut higher/lower increase/decrease maximum/minimum
    northern/southern eastern/western upper/lower earlier/later am/pm bc/ad import/export"""
_PAIRS = {_terms(pair.replace("/", " ")) for pair in _OPPOSITES.split()}
_PREFIXES = ("anti", "counter", "non", "un", "in", "im", "il", "ir", "dis", "de", "a")

DECISIVE = QUALIFIERS | NEGATIONS | (frozenset().union(*_PAIRS) - FILLER)
"""No answer may leave one of these out."""

COUNTRIES = [
    {tuple(word for word in key(name) if word not in FILLER) for name in names.split("/")}
    for names in (
        "USA/US/America/United States/United States of America",
        "UK/Britain/Great Britain/United Kingdom",
        "Holland/Netherlands",
        "USSR/Soviet Union",
    )
]
