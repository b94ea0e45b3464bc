"""Words whose presence or absence changes what a short answer says, as `terms` spells them."""

from collections.abc import Set
from itertools import product

from etude.envs.answer.terms import key


def _terms(words: str) -> frozenset[str]:
    return frozenset(term for word in words.split() for term in key(word))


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
_PAIRS = {frozenset(_terms(pair.replace("/", " "))) for pair in _OPPOSITES.split()}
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
