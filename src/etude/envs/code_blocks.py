"""The pieces of code in a reply, and which of them its author stands by.

Only English prose is understood. Python is known by its look and never parsed, so its mistakes are for tests to find.
"""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

# A language is a word alone on the fence's line. The last block may lack its closing fence.
_BLOCK = re.compile(
    r"```++(?:[ \t]*+(?!select\b)[\w+-]++[ \t]*+\r?\n|(?:sqlite|sql|json)\s)?(.*?)(?:```+|\Z)", re.I | re.S
)
_OPENING = re.compile(r"(?P<indent>[ \t]*+)[^`]*+(?P<fence>`{3,}+)[ \t]*+(?P<language>[\w+-]*+)[^`]*+")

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

_LANGUAGES = ("", "python", "python3", "py")
_CODE_LINE = re.compile(
    r"""[ \t]++(?![-*][ ])\S
    |(?:async[ ])?(?:def[ ]\w++[ ]?[(\[]|class[ ]\w++[(:\[]|for[ ].+[ ]in[ ].*:
    |(?:if|elif|while|with|match)\b.*[:(]\s*+(?:$|\#))
    |if[ ].+:[ ](?:return|raise)\b|(?:else|try|finally|except\b.*):
    |(?:return|yield|raise|assert|del|global|pass)\b|import[ ]\w|from[ ][\w.]++[ ]import[ ]
    |\w[\w.]*+(?:\[.*\]|(?:,[ ]?\w++)++|:[ ][\w\[\], |]+)?[ ]?(?:[-+*/%|&^]|//)?=[^=]|[\w.]++\(.*(?<![.:])$
    |@\w|[)\]}]|"{3}|'{3}""",
    re.VERBOSE,
)
_SESSION = re.compile(r"\s*+(?:>>>|\$ )")
_RESULT = re.compile(r"(?:^|:)[ \t]*+(?:return|yield)\b", re.MULTILINE)
_NO_BODY = re.compile(r"""\A["'#]|^[ \t]*+(?:(?:async[ \t]++)?def|class)[ \t]""", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Block:
    language: str
    text: str
    start: int
    """The number of its opening line."""
    end: int
    """The number of the first line after it."""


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


def split_at_fences(text: str) -> list[str]:
    """Prose and the content of a block in turn, with prose first and last."""
    return [part.strip() for part in _BLOCK.split(text)]


def line_blocks(text: str) -> list[Block]:
    """For code, whose indentation counts and whose strings may hold backticks."""
    lines, blocks, number = text.split("\n"), [], 0
    while number < len(lines):
        if block := block_at(lines, number):
            blocks.append(block)
        number = block.end if block else number + 1
    return blocks


def block_at(lines: list[str], start: int) -> Block | None:
    """The block that this line opens. It ends at a fence that is as long and no further indented, or with the text."""
    if not (opening := _OPENING.fullmatch(lines[start])):
        return None
    indent, fence = opening["indent"], opening["fence"]
    closing = re.compile(rf"[ \t]{{0,{len(indent)}}}`{{{len(fence)},}}+\s*")
    end = start + 1
    while end < len(lines) and not closing.fullmatch(lines[end]):
        end += 1
    body = "".join(f"{line.removeprefix(indent)}\n" for line in lines[start + 1 : end])
    if end == len(lines) and body.rstrip().endswith(fence):  # closed on the last line of code
        body = body.rstrip().removesuffix(fence) + "\n"
    return Block(opening["language"].lower(), body, start, end + 1)


def among_prose(parts: Sequence[str]) -> list[Offer]:
    """`parts` are prose and code in turn, with prose first and last."""
    return [Offer(parts[at], parts[at - 1], parts[at + 1]) for at in range(1, len(parts) - 1, 2)]


def standing(offers: Sequence[Offer]) -> list[Offer]:
    """Those that are not disowned. Where that leaves none, the prose was likelier about something else."""
    return [offer for offer in offers if not offer.disowned] or [*offers]


def python_offers(reply: str) -> list[Offer]:
    """The fenced blocks of Python or, without any, the runs of lines that look like it. No interactive session."""
    offers = fenced_python(reply) or _bare(reply)
    cut = (Offer(_before_session(offer.text), offer.before, offer.after) for offer in offers)
    return [offer for offer in cut if offer.text.strip()]


def fenced_python(reply: str) -> list[Offer]:
    lines, blocks, parts, end = reply.split("\n"), line_blocks(reply), [], 0
    for block in blocks:
        parts += ["\n".join([*lines[end : block.start], lines[block.start].partition("```")[0]]), block.text]
        end = block.end
    offers = zip(among_prose([*parts, "\n".join(lines[end:])]), blocks, strict=True)
    return [offer for offer, block in offers if block.language in _LANGUAGES and block.text.strip()]


def is_body(code: str) -> bool:
    """Whether it must be the inside of a function: it returns or yields, outside any definition of its own."""
    own = (one for one in statements(flush(code)) if not _NO_BODY.search(one))
    return any(map(_RESULT.search, own))


def flush(body: str) -> str:
    """Without indentation. Servers strip a reply, so the first line may have lost its own already."""
    first, _, rest = body.strip("\n").partition("\n")
    dedented = textwrap.dedent(rest).lstrip("\n")
    if first[:1].isspace() or (first.rstrip().endswith(":") and not dedented[:1].isspace()):
        return textwrap.dedent(body).strip("\n")
    return f"{first}\n{dedented}".rstrip("\n")


def statements(code: str) -> list[str]:
    """The outermost ones, each with its decorators and all that is indented below it."""
    found: list[list[str]] = []
    for line, quoted in _lines(code):
        if not found or not (quoted or line[:1] in " \t#)]}" or found[-1][-1].startswith("@")):
            found.append([])
        found[-1].append(line)
    return ["\n".join(lines) for lines in found]


def _plain(prose: str) -> str:
    return prose.lower().replace("\u2019", "'").replace("*", "")


def _bare(reply: str) -> list[Offer]:
    marked, in_code = [], False
    for line, quoted in _lines(reply):
        if line.strip() and not line.startswith("#"):
            in_code = quoted or _CODE_LINE.match(line[:1000]) is not None
        marked.append((in_code, line))
    parts = ["\n".join(line for _, line in run) for _, run in groupby(marked, key=lambda one: one[0])]
    return among_prose([*[""] * marked[0][0], *parts, *[""] * marked[-1][0]])


def _before_session(code: str) -> str:
    if _SESSION.match(code):
        return ""
    lines = _lines(code)
    end = next((at for at, (line, quoted) in enumerate(lines) if line.startswith(">>>") and not quoted), None)
    return "\n".join(line for line, _ in lines[:end])


def _lines(code: str) -> list[tuple[str, bool]]:
    """Each with whether it starts inside a triple-quoted string."""
    lines, opened = [], ""
    for line in code.split("\n"):
        lines.append((line, bool(opened)))
        for quotes in re.findall(r"\"{3}|'{3}", line):
            opened = "" if quotes == opened else opened or quotes
    return lines
