"""Where the code of a reply may be. Nothing is parsed here: a model's text is compiled only in the sandbox."""

import re
from collections.abc import Sequence

from etude.core.attempts import Transcript
from etude.envs.code.assembly import defines
from etude.envs.offers import Offer, standing
from etude.envs.python_text import fenced_python, is_body, python_offers, statements
from etude.envs.replies import last_text

_DEFINITION = re.compile(r"(?:#.*\n\s*+)*+(?:import \w|from [\w.]+ import |def \w|class \w|@\w)")
_BOUND = re.compile(
    r"(?:@.*\n)*+(?:def|class) (?P<defined>\w+)|(?:from [\w.]+ )?import (?P<imported>[^#]+)"
    r"|(?P<constant>[A-Z_]\w*) ?[=:]"
)
_NAME = re.compile(r"\w+")


def raw_reply(transcript: Transcript) -> str:
    """The reply with its first line's indentation, which a body needs."""
    if not transcript.reply:
        return ""
    text = last_text(transcript)
    return re.sub(r"\A\s*\n", "", text.rpartition("</think>")[2].replace("\r\n", "\n")).rstrip()


def pieces(reply: str, entry_point: str) -> list[str]:
    """The whole reply, which may be code with a fence in a string; then its likeliest part."""
    offers = python_offers(reply)
    if fenced_python(reply) and not _versions(offers, entry_point):  # bare code, and then a fence with its use
        offers = [*python_offers(reply.partition("```")[0]), *offers]
    part = _program(offers, entry_point) if offers else ""
    return [piece for piece in dict.fromkeys([reply, part.strip("\n")]) if piece.strip()]


def _versions(offers: Sequence[Offer], entry_point: str) -> list[Offer]:
    """Each is the function, or its body. After the function, a body is a quotation unless it is said to replace it."""
    versions, defined = [], False
    for offer in offers:
        if whole := defines(offer.text, entry_point):
            defined = defined or not offer.disowned
        if whole or (is_body(offer.text) and (not defined or offer.replaces)):
            versions.append(offer)
    return versions


def _program(offers: list[Offer], entry_point: str) -> str:
    """The last version that the reply stands by, with the imports and helpers that it has elsewhere."""
    if not (versions := standing(_versions(offers, entry_point))):
        return offers[0].text
    if not defines(code := versions[-1].text, entry_point):
        return code
    at = offers.index(versions[-1])
    setup = [
        offer.text
        for offer in offers[:at]
        if _DEFINITION.match(offer.text) and not offer.disowned and entry_point not in _NAME.findall(offer.text)
    ]
    code = "\n".join([*setup, code])
    later = [offer.text for offer in offers[at + 1 :] if not offer.disowned]
    own = {name for statement in statements(code) for name in _bound(statement)}
    above = _needed(code, [offer.text for offer in offers[:at]], own)
    return "\n".join([*above, code, *_needed("\n".join([*above, code]), later, {entry_point})])


def _needed(code: str, others: Sequence[str], settled: set[str]) -> list[str]:
    """The imports, definitions and constants of `others` that the code names, or that those name. The last of each."""
    found = [statement for other in others for statement in statements(other)]
    places = {name: at for at, one in enumerate(found) if not settled & (names := _bound(one)) for name in names}
    needed, waiting = set[int](), [code]
    while waiting:
        new = {places[name] for name in _NAME.findall(waiting.pop()) if name in places} - needed
        needed |= new
        waiting += [found[at] for at in new]
    return [found[at] for at in sorted(needed)]


def _bound(statement: str) -> set[str]:
    found = _BOUND.match(statement)
    return set(_NAME.findall(found[found.lastgroup or 0])) - {"as"} if found else set()
