"""The Python in a reply, by its look. Nothing is parsed, so a mistake in the code is for the tests to find."""

import re
import textwrap
from itertools import groupby

from etude.envs.fences import line_blocks
from etude.envs.offers import Offer, among_prose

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
