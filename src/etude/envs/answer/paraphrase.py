"""What rules can say of an answer that does not hold the reference word for word."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from itertools import pairwise

from etude.envs.answer.lexicon import COUNTRIES, DECISIVE, DIRECTIONS, FILLER, NEGATIONS, opposed
from etude.envs.answer.terms import MONTHS, is_number, key

_NAME = re.compile(r"(?:[A-Z][\w.'-]*+ ?){2,4}")
_DIGIT = re.compile(r"\d")
_YEAR = re.compile(r"1\d{3}|20\d\d")
_SHORT = 8
"""Terms, at most, of a phrase that may be written as one word or as initials."""


def agrees(said: Sequence[str], reference: str, asked: Set[str]) -> bool | None:
    """None where it is unclear. `said` has the terms of the answer, and `asked` those of the question."""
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
