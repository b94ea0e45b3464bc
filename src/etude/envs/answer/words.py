"""Words and their places in a text, in any script. Where one writes no spaces, each character counts as a word."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

import regex

from etude.envs.answer import cues

Span = tuple[int, int]
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"

_LETTER = rf"[\w--{UNSPACED}]"
_TOKEN = regex.compile(rf"{UNSPACED}\p{{M}}*|[\S--{UNSPACED}]+", regex.V1)
# A number keeps its sign and its point, or 3.5 would equal -35.
_PUNCTUATION = regex.compile(r"(?!(?<=\d)\.\d|(?<!\S)-\d)[\p{P}$+<=>^`|~]")
_MARKS = regex.compile(r"[\p{M}--\u034f]{30}(?=[\p{M}--\u034f])", regex.V1)
_ARTICLES = ("a", "an", "the")
# Inside a word, a hyphenated word or a number, or between a number and its sign.
_INSIDE = (
    rf"(?<={_LETTER})-?{_LETTER}|(?<={_LETTER}-){_LETTER}"
    r"|(?<=\d)[.,]\d|(?<=\d[.,]|-)\d"
)


def fold(text: str) -> str:
    """Equal for texts that differ only in case, outer space, no-break spaces or the encoding of accents."""
    return normal("NFC", text.strip().casefold().replace("\u00a0", " ").replace("\u202f", " "))


def tokens(text: str) -> list[str]:
    """As SQuAD counts them: without case, punctuation or English articles."""
    bare = _PUNCTUATION.sub("", fold(normal("NFKC", text)))
    return [token for token in _TOKEN.findall(bare) if token not in _ARTICLES]


def mentions(phrase: str, text: str) -> list[Span]:
    """The spans where `phrase` stands as whole words, in any case."""
    if len(phrase) == 1 and phrase.isascii() and phrase.isalpha():
        return [hit.span() for hit in _letter(phrase).finditer(text)]
    return [hit.span() for hit in _phrase(phrase).finditer(text)]


def normal(form: Literal["NFC", "NFKC", "NFKD"], text: str) -> str:
    """Sorting a run of accents takes quadratic time, so long runs are broken up, as in Unicode's stream-safe form."""
    return text if text.isascii() else unicodedata.normalize(form, _MARKS.sub("\\g<0>\u034f", text))


def boxes(text: str) -> list[Span]:
    r"""The content of each closed `\boxed{}`. A recursive pattern would read to the end from each unclosed one."""
    opened, found = [], []
    for brace in cues.BRACE.finditer(text) if "box" in text else ():
        if brace[0] != "}":
            opened.append(brace)
        elif opened and (opening := opened.pop())["box"]:
            found.append((opening.end(), brace.start()))
    return found


def filled(text: str, spans: Iterable[Span], filler: str) -> str:
    """With every place where it was."""
    parts, done = [], 0
    for start, end in spans:
        parts += [text[done:start], filler * (end - start)]
        done = end
    return "".join(parts) + text[done:]


@lru_cache(maxsize=1024)
def _phrase(phrase: str) -> regex.Pattern[str]:
    words = r"\s+".join(map(regex.escape, phrase.split()))
    return regex.compile(rf"(?!{_INSIDE}){words}(?!{_INSIDE})", regex.V1 | regex.IGNORECASE)


@lru_cache
def _letter(letter: str) -> regex.Pattern[str]:
    """A letter used as a label: not the article, the pronoun, or part of "e.g." or "I'd"."""
    goes_on = r" (?!(?:is|was|and|or|because|since|seems)\b)\p{Ll}"
    as_word = {"A": rf"(?<=(?:^|[.!?\n])\W*)A{goes_on}", "I": rf"I{goes_on}"}.get(letter.upper(), "(?!)")
    label = rf"(?!{as_word}){letter.upper()}|{letter.lower()}(?=[).,:]|\W*$| (?:and|or)\b)"
    joint = r"[-.'\u2019]?"
    return regex.compile(rf"(?<!{_LETTER}{joint})(?:{label})(?!{joint}{_LETTER})", regex.V1)
