"""Which of the pieces of code in a reply its author stands by. Only English prose is understood."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_NEAR = 300
"""Characters of prose, on either side of a piece, that can speak of it."""

_BAD = "(?:wrong|incorrect|bad|buggy|broken|faulty|flawed|naive|tempting)"
_KIND = "(?:version|way|approach|solution|code|query|example|implementation|attempt|one|answer|block|function)"
_FAILS = (
    rf"(?:(?:\bis|\bwas|\bbe|'s) (?:\w+ly )?(?:{_BAD}|a mistake|not (?:right|correct))|(?:not|n't) work|would fail)"
)
_DO_NOT = r"(?:\bnot|n't|\bnever|\bnot to) (?:use|write|do|try|run|copy)"
_REPLACES = (
    rf"\b(?:that|above|previous|earlier|first|my)\b(?: \w+){{0,2}}? ?{_FAILS}|\b(?:my|made a) mistake",
    r"\b(?:fix(?:e[sd]|ing)?|correct(?:s|ed|ing|ion)|avoid(?:s|ing)|to avoid|without)\b[^,;:]*",
    r"\b(?:instead|rather)\b(?! of| than)|\b(?:actually|better|final|revised|should be|on reflection|i meant?)\b",
    rf"\b(?:correct|right)(?= {_KIND}|\W*$)|\b(?:use|write|do|try)(?: this\b|\W*$)",
)
_DISOWNS = (
    rf"{_DO_NOT}(?: (?:this|it|the following|something)\b[^,;:]*|\W*$)",
    r"\bavoid(?: (?:this|the following|writing|doing|using)\b[^,;:]*|\W*$)|\btempted to\b[^,;:]*",
    r"\b(?:instead of|rather than|not)(?: like)?(?: this)?\W*$",
    rf"\b{_BAD}(?= {_KIND}|\W*$)|{_FAILS}|\boriginal {_KIND}",
    r"\b(?:mistake|pitfall|counter-?example|anti-?pattern|common (?:error|bug))s?\b[^,;:]*",
)
_CUE = re.compile(f"(?P<replaces>{'|'.join(_REPLACES)})|(?P<disowns>{'|'.join(_DISOWNS)})")
_LABEL = re.compile(rf"\s*(?:#|--)\W*(?:{_BAD}(?: {_KIND})?[ \t]*(?:[^\w \t]|$)|do(?: not|n't) (?:use|do) this)")
_TAKEN_BACK = re.compile(
    rf"\W*(?:(?:but|however|wait|no|oops|hmm|note)\W+)*"
    rf"(?:(?:this|that|it|which|the (?:second|last|latter))?(?: \w+){{0,2}}? ?{_FAILS}(?! for| on| with| if| when)"
    rf"|(?:ignore|disregard|scratch|do(?: not|n't) use) (?:this|that|it|the (?:second|last|latter))\b"
    rf"|(?:use|keep|stick with|go with) the first {_KIND})"
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")


@dataclass(frozen=True, slots=True)
class Offer:
    text: str
    before: str = ""
    """The prose since the piece before it."""
    after: str = ""
    """The prose up to the next piece."""

    @property
    def replaces(self) -> bool:
        """It is brought in as a correction, or as the one to use."""
        return self._cue == "replaces"

    @property
    def disowned(self) -> bool:
        """It is shown as what not to do, or taken back at once."""
        sentence = _SENTENCE_END.split(_plain(self.after.lstrip()[:_NEAR]))[0]
        taken_back = _TAKEN_BACK.match(sentence) and not sentence.rstrip().endswith(":")  # that speaks of the next
        return bool(self._cue == "disowns" or taken_back or _LABEL.match(_plain(self.text[:_NEAR])))

    @property
    def _cue(self) -> str | None:
        """The last one, in the sentence that leads up to it."""
        sentence = _SENTENCE_END.split(_plain(self.before.rstrip()[-_NEAR:]))[-1]
        return next((cue.lastgroup for cue in reversed([*_CUE.finditer(sentence)])), None)


def among_prose(parts: Sequence[str]) -> list[Offer]:
    """`parts` are prose and code in turn, with prose first and last."""
    return [Offer(parts[at], parts[at - 1], parts[at + 1]) for at in range(1, len(parts) - 1, 2)]


def standing(offers: Sequence[Offer]) -> list[Offer]:
    """Those that are not disowned. Where that leaves none, the prose was likelier about something else."""
    return [offer for offer in offers if not offer.disowned] or [*offers]


def _plain(prose: str) -> str:
    return prose.lower().replace("\u2019", "'").replace("*", "")
