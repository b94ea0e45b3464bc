"""Whether a reply's final answer is the reference's phrase. Rules decide the clear cases, and a model the rest."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import pairwise

from etude.core.attempts import Verdict
from etude.envs.answer import cues
from etude.envs.answer.entailment import can_judge, entailment
from etude.envs.answer.expected import NO_ANSWER, NOT_RIGHT, SEVERAL, Expected
from etude.envs.answer.final import Mention, final_answer, question_in
from etude.envs.answer.terms import (
    COUNTRIES,
    DECISIVE,
    DIRECTIONS,
    FILLER,
    MONTHS,
    NEGATIONS,
    QUALIFIERS,
    TRAILERS,
    Phrases,
    Term,
    is_number,
    key,
    opposed,
    terms,
)
from etude.envs.answer.words import Span, mentions

_NAME = re.compile(r"(?:[A-Z][\w.'-]*+ ?){2,4}")
_DIGIT = re.compile(r"\d")
_YEAR = re.compile(r"1\d{3}|20\d\d")
_SHORT = 8
"""Terms, at most, of a phrase that may be written as one word or as initials."""
_ENTAILED = 0.5
_NEARLY_SURE, _SURE = 0.96, 0.98
"""For an answer that shares no word with the reference, and both ways for a name: the model confuses rare words."""
_STEM = 6
"""Letters. Words that begin with as many alike count as shared."""
_MOST = 5
"""Of the reference's mentions that are looked at, and of the references that the model is asked about."""
_LONG = 15
"""Terms. A longer reference is compared with the whole answer, and a shorter one with the sentence that answers."""
_ITEM = 3
"""Terms, at most, in an item of a list."""


def same_phrase(reply: str, expected: Expected) -> Verdict:
    """References that were once read in the wrong encoding are mended, since no right reply would repeat that."""
    if not all(map(str.isascii, expected.references)):
        from ftfy import fix_encoding

        expected = replace(expected, references=tuple(map(fix_encoding, expected.references)))
    return _Answer(reply, expected).verdict()


class _Answer:
    def __init__(self, reply: str, expected: Expected) -> None:
        self._reply, self._expected, self._terms = reply, expected, terms(reply)
        self._all = list(_phrases(expected.references).mentions(reply, self._terms))
        if not key(symbols := expected.references[0]):
            self._all = [Mention(*span, symbols) for span in mentions(symbols, reply)]
        final = final_answer(reply, expected.task.prompt, self._all, "text")
        self._given, self._sentences = final.mentions[:_MOST], final.sentences
        self._span = (final.sentences[0][0], final.sentences[-1][1]) if final.sentences else (0, 0)

    def verdict(self) -> Verdict:
        if self._given:
            if self._hedges():
                return Verdict.failed(SEVERAL, cause="format")
            right = any(map(self._stands, self._given))
        elif any(self._span[0] <= one.start < self._span[1] for one in self._all):
            right = False  # it denies the reference
        elif not self._new(self._within(self._span)) or cues.REFUSAL.search(self._reply, *self._span):
            return Verdict.failed(NO_ANSWER, cause="format")
        else:
            right = self._paraphrases()
        return Verdict.passed() if right else Verdict.failed(NOT_RIGHT)

    def _hedges(self) -> bool:
        """Whether it offers something else beside the reference."""
        reply, (start, end) = self._reply, self._span
        if not self._others(self._span):
            return False
        if len(cues.GUESS.findall(reply, start, end)) > 1:
            return True
        for one in self._given:
            before = cues.OR_BEFORE.search(reply, max(one.start - cues.NEAR, start), one.start)
            after = cues.OR_AFTER.match(reply, one.end, min(one.end + cues.NEAR, end))
            if before or after or self._is_in_list(one):
                return True
        later = [span for span in self._sentences if span[0] >= self._given[-1].end]
        return any(len(self._others(span)) <= _ITEM for span in later if cues.GUESS.search(reply, *span))

    def _is_in_list(self, mention: Mention[str]) -> bool:
        """Of short items, and nothing else. A place may come with the other parts of its address."""
        start, end = max(self._span[0], self._reply.rfind(":", 0, mention.start)), self._span[1]
        breaks = [hit for hit in cues.LIST_BREAK.finditer(self._reply, start, end) if not self._covered(hit.start())]
        items = [span for span in pairwise([start, *(hit.start() for hit in breaks), end]) if self._within(span)]
        others = [span for span in items if self._others(span)]
        if any(span[0] <= mention.start < span[1] for span in others) or not others:
            return False
        if any(len(self._others(span)) > _ITEM for span in others) or any(map(self._is_prose, items[1:])):
            return False
        if any(term.text in NEGATIONS or term.text in MONTHS for span in others for term in self._within(span)):
            return False
        commas = all(hit[0] == "," for hit in breaks if hit.end() < end)
        is_address = (len(items) == 2 and mention.start < others[0][0]) or "where" in key(self._question)
        return not (commas and is_address)

    def _is_prose(self, item: Span) -> bool:
        """Only the first item may be led up to, as in `It is tin, lead`."""
        return any(term.text in FILLER - {"and"} and not self._covered(term.start) for term in self._within(item))

    def _stands(self, mention: Mention[str]) -> bool:
        """Whether the reference is the answer, and not a part of another name, or a word in passing."""
        sentence = self._sentence_of(mention)
        for term in self._within((sentence[0], mention.start))[-1:]:
            bounds = term.text in ("before", "after") and mention.value.isdigit()
            changes = bounds or term.text in QUALIFIERS or self._reply[term.end : mention.start] == "_"
            if changes and term.text not in self._asked and self._touch(term.end, mention.start):
                return False
        rest = self._within((mention.end, sentence[1]))
        for term in self._new(rest[:1]):
            goes_on = self._reply[term.start].isupper() or len(rest) == 1 or self._reply[mention.end] in "-_"
            if goes_on and self._touch(mention.end, term.start) and term.text not in TRAILERS:
                return self._entails(mention.value, self._reply[mention.start : term.end])
        hearsay = cues.HEARSAY.search(self._reply, max(mention.start - cues.NEAR, 0), mention.start)
        if hearsay and self._others(self._span):
            return False
        others = self._others(sentence)
        if not others and (sentence == self._best or not self._others(self._best)):
            return True
        if not rest and cues.CONTRAST.search(self._reply, sentence[0], mention.start):
            return True
        before = self._within((sentence[0], mention.start))
        if others == before[-len(others) :] == self._others(self._span) and len(others) < _ITEM:
            return not NEGATIONS & {term.text for term in others}  # as in "President Abraham Lincoln"
        negated = any(term.text in NEGATIONS for term in self._clause_before(mention, sentence))
        first, last = sorted((sentence, self._best))
        return self._entails(
            self._reply[first[0] : last[1]], mention.value, otherwise=not negated and (first == last or not others)
        )

    def _clause_before(self, mention: Mention[str], sentence: Span) -> list[Term]:
        starts = [hit.end() for hit in cues.CLAUSE_BREAK.finditer(self._reply, sentence[0], mention.start)]
        return self._within((max([sentence[0], *starts]), mention.start))

    def _paraphrases(self) -> bool:
        unclear = []
        for reference in self._expected.references:
            span = self._span if len(key(reference)) > _LONG else self._best
            said = self._reply[span[0] : span[1]]
            words = [term.text for term in self._within(span)]
            if found := _agrees(words, reference, self._asked):
                return True
            if found is None:
                unclear.append((said, reference, {word[:_STEM] for word in words}))
        return any(self._is_paraphrase(*one) for one in unclear[:_MOST])

    def _is_paraphrase(self, said: str, reference: str, stems: Set[str]) -> bool:
        if not stems.isdisjoint(word[:_STEM] for word in set(key(reference)) - FILLER - self._asked):
            return self._entails(said, reference)
        if reference[0].isupper():
            return self._entails(said, reference, least=_SURE) and self._entails(reference, said, least=_SURE)
        return self._entails(said, reference, least=_NEARLY_SURE)

    def _entails(self, given: str, wanted: str, *, least: float = _ENTAILED, otherwise: bool = False) -> bool:
        """`otherwise` holds where there is no model to ask."""
        if not can_judge(model := self._expected.settings.entailment, wanted):
            return otherwise
        question = self._question if self._question[-1:] in "?.:" else f"{self._question}?"
        return entailment(model, self._expected.root, question, re.sub(r"[*`]", "", given).strip(), wanted) >= least

    @cached_property
    def _question(self) -> str:
        return question_in(self._expected.task.prompt)

    @cached_property
    def _asked(self) -> frozenset[str]:
        return frozenset(key(self._question)) - FILLER

    @cached_property
    def _best(self) -> Span:
        """The sentence that answers: of those that say something new, the first with most of the question's words."""
        telling = [span for span in self._sentences[:100] if self._new(self._within(span))] or self._sentences
        return max(telling, key=lambda span: len(self._asked & {term.text for term in self._within(span)}))

    def _sentence_of(self, mention: Mention[str]) -> Span:
        return next((span for span in self._sentences if span[1] > mention.start), self._span)

    def _within(self, span: Span) -> list[Term]:
        first, last = (bisect_left(self._terms, at, key=lambda term: term.start) for at in span)
        return self._terms[first:last]

    def _new(self, some: Sequence[Term]) -> list[Term]:
        return [term for term in some if term.text not in FILLER and term.text not in self._asked and term.text != "or"]

    def _others(self, span: Span) -> list[Term]:
        """What could be another answer. Where the question offers the reference, it may offer that one too."""
        rest = [term for term in self._within(span) if term.text not in FILLER and not self._covered(term.start)]
        return [term for term in rest if term.text != "or"] if self._is_offered else self._new(rest)

    @cached_property
    def _is_offered(self) -> bool:
        return "or" in self._asked and self._asked >= set(key(self._given[0].value)) - FILLER

    def _covered(self, at: int) -> bool:
        """By a reference, or inside a number or a date."""
        mention = bisect_left(self._all, at + 1, key=lambda one: one.start)
        term = bisect_left(self._terms, at, key=lambda one: one.start)
        return bool((mention and at < self._all[mention - 1].end) or (term and at < self._terms[term - 1].end))

    def _touch(self, end: int, start: int) -> bool:
        return self._reply[end:start] in (" ", "-", "_")


@lru_cache(maxsize=256)
def _phrases(references: tuple[str, ...]) -> Phrases[str]:
    return Phrases({reference: reference for reference in references})


def _agrees(said: Sequence[str], reference: str, asked: Set[str]) -> bool | None:
    """What rules can say of an answer that does not hold the reference word for word. None where it is unclear.

    `said` has the terms of the answer, and `asked` those of the question.
    """
    wanted = key(reference)
    given, needed = ([word for word in words if word not in FILLER and word not in asked] for words in (said, wanted))
    hedges = "or" in said and "or" not in wanted and len(wanted) <= _SHORT
    if hedges or not given or not needed or _contradicts(said, wanted, asked):
        return False
    if given == needed or ("and" in wanted and set(given) == set(needed)) or _is_alias(given, needed):
        return True
    if _is_its_year(said, wanted) or _is_short_for(given, needed, reference):
        return True
    name = [word for word in said if word not in FILLER]
    if _NAME.fullmatch(reference) and 1 < len(name) <= _SHORT // 2 and name[-1] == wanted[-1]:
        letters = min(3, len(name[0]), len(wanted[0]))  # a first name may be an initial, or short for the other
        return name[0][:letters] == wanted[0][:letters]
    return None


def _contradicts(said: Sequence[str], wanted: Sequence[str], asked: Set[str]) -> bool:
    given, needed = set(said), set(wanted)
    numbers, needed_numbers = (Counter(filter(_DIGIT.search, words)) for words in (said, wanted))
    if (numbers - needed_numbers).keys() - asked and (needed_numbers - numbers).keys() - asked:
        return True
    alike = bool(given & NEGATIONS) == bool(needed & NEGATIONS)
    if not alike and given - FILLER - NEGATIONS == needed - FILLER - NEGATIONS:
        return True
    if given - FILLER < needed and (needed - given - asked) & DECISIVE:
        return True
    roles = {word: direction for direction, word in pairwise(wanted) if direction in DIRECTIONS}
    swapped = [word for one, word in pairwise(said) if one in DIRECTIONS and roles.get(word, one) != one]
    return len(swapped) > 1 or (alike and opposed(given, needed))


def _is_alias(given: Sequence[str], needed: Sequence[str]) -> bool:
    """As `FedEx Field` is of `FedExField`, and `World Health Organization` of `WHO`."""
    whole, words = sorted((given, needed), key=len)
    if any({tuple(given), tuple(needed)} <= names for names in COUNTRIES):
        return True
    if not len(whole) < len(words) <= _SHORT or any(map(is_number, words)):
        return False
    return "".join(whole) in ("".join(words), "".join(word[0] for word in words))


def _is_its_year(said: Sequence[str], wanted: Sequence[str]) -> bool:
    """Of a reference that is a date, with no other day or month."""
    given, date = ([word for word in words if is_number(word) or word in MONTHS] for words in (said, wanted))
    is_date = set(wanted) - FILLER == set(date) and bool(MONTHS & set(date))
    return is_date and any(map(_YEAR.fullmatch, given)) and set(given) <= set(date) and not NEGATIONS & set(said)


def _is_short_for(given: Sequence[str], needed: Sequence[str], reference: str) -> bool:
    """The end of a phrase, where English has the main word, if that is at least half of it; or a place without its
    region."""
    if "," in reference and reference[0].isupper() and not any(map(is_number, needed)):
        if len(given) > 1 and list(given) == list(needed[-len(given) :]):
            return len(given) > len(key(reference.rpartition(",")[2]))
        return list(given) == [word for word in key(reference.partition(",")[0]) if word not in FILLER]
    left_out = needed[: len(needed) - len(given)]
    is_end = [*left_out, *given] == list(needed) and len(left_out) <= len(given)
    return is_end and reference.isascii() and not any(map(is_number, left_out)) and "and" not in key(reference)
