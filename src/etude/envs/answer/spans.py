"""Places in a text."""

from collections.abc import Iterable

from etude.envs.answer import cues

Span = tuple[int, int]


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
