"""A request's words, and what people write around a request: greetings, ticket numbers and signatures.

The lists are short on purpose. They spare `copies.py` the commonest cases, and it finds others by comparing rows.
"""

import unicodedata

import regex

from etude.clean.near import UNSPACED_LETTER

_WORD = (
    rf"{UNSPACED_LETTER}|[[\p{{L}}\p{{M}}]--[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}]]+|\p{{N}}+(?:[.,:]\d+)*"
    r"|[\p{Sm}\p{So}*/^%]|(?<![\p{L}-])-(?= ?\d)"
)
_STOPS = frozenset(".,;:!?()[]\n\N{EN DASH}\N{EM DASH}。、【】؟،।")
"""What sets a clause off from the next."""
_WORDS = regex.compile(_WORD, regex.V1)
_WORDS_AND_STOPS = regex.compile(rf"({_WORD})|([{regex.escape(''.join(sorted(_STOPS)))}]|(?<= )-)", regex.V1)
_ALL = regex.compile(rf"({_WORD}|\S)|(\n)", regex.V1)
_APOSTROPHES = str.maketrans("", "", "'\N{RIGHT SINGLE QUOTATION MARK}")

_KIND = r"(?:ticket|case|ref|reference|issue|incident|request|order|id|工单|单号|チケット)"
_NUMBER = rf"(?:{_KIND}(?: ?(?:no|number|id))?[ .:#-]{{0,3}}(?:[a-z]{{1,8}}-?)?|# ?|[a-z]{{2,8}}-(?=\d{{3}}))\d[\d-]*"
_TICKET = rf"(?:[\[(【](?:{_NUMBER}|\d{{3,}})[\])】]|{_NUMBER}(?!\w))"
_HELLO = (
    r"(?:hi|hello|hey|dear|greetings|good (?:morning|afternoon|evening)|hallo|guten tag|hola|bonjour|ciao|olá"
    r"|привет|здравствуйте|안녕하세요)\b"
)
_OPENING = regex.compile(
    rf"""[\s,.:;!|>。、\N{{EN DASH}}\N{{EM DASH}}]*(?:-\s)?(?:
        (?:re|fwd?|aw|wg|sv|tr|subject|回复|转发|答复|返信|転送)\ ?:
        |(?-x:{_TICKET})
        |(?-x:{_HELLO})(?:(?:\ [\p{{L}}.]{{1,20}}){{1,2}}(?=[,!:\n])|\ there\b)?
        |(?:please|pls)\b
        |你好|您好|请问|こんにちは|すみません|お世話になっております|สวัสดี(?:ครับ|ค่ะ)?
    )""",
    regex.X,
)
_THANKS = (
    r"(?:(?:many )?thanks|thank you|thx|(?:(?:best|kind|warm) )?regards|best wishes|best(?=,)|cheers|(?:yours )?"
    r"sincerely|sent from my|danke|viele grüße|mit freundlichen grüßen|merci|cordialement|gracias|saludos|спасибо)\b"
)
_LAST_TICKET = (
    rf"(?:(?<=[.,;!?\n。-] {{0,4}})|(?=[\[(【]|ticket|ref)|(?<!(?:order|invoice|issue|number) )(?=#)){_TICKET}"
)
"""In "Where is order 12?" the number is part of the request."""
_CLOSING = regex.compile(
    rf"(?:(?<=[.,;!?\n。] {{0,4}})(?:{_THANKS}|(?:--|\N{{EM DASH}})\s)[^?]*"
    rf"|(?:(?<![a-z])(?:{_THANKS}(?:,(?:\s\p{{L}}+){{1,2}})?|please|pls|{_LAST_TICKET})"
    r"|谢谢|よろしくお願いします|ขอบคุณ(?:ครับ|ค่ะ)?)[\s.!?。]*)\Z"
)
_LONGEST_CLOSING = 200
_MOST_LAYERS = 8


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().translate(_APOSTROPHES).strip()


def words(text: str) -> list[str]:
    """Of a folded text. Numbers and operators count as words, as does each letter of a script without spaces."""
    return _WORDS.findall(text)


def clauses(text: str, punctuation: bool = False) -> tuple[tuple[str, ...], dict[int, str]]:
    """The words, with or without the punctuation, and the stops by the number of words before them."""
    found: list[str] = []
    stops: dict[int, str] = {}
    for word, stop in (_ALL if punctuation else _WORDS_AND_STOPS).findall(text):
        if word:
            found.append(word)
        if stop or (punctuation and word in _STOPS):
            stops[len(found)] = stops.get(len(found), "")[:3] + (stop or word)
    return tuple(found), stops


def request(text: str) -> str:
    """A folded text without what surrounds the request, unless that is all there is."""
    for _ in range(_MOST_LAYERS):
        if not (opening := _OPENING.match(text)) or not _WORDS.search(text, opening.end()):
            break
        text = text[opening.end() :]
    for _ in range(_MOST_LAYERS):
        closing = _CLOSING.search(text, max(0, len(text) - _LONGEST_CLOSING))
        if not closing or not _WORDS.search(text, 0, closing.start()):
            break
        text = text[: closing.start()]
    return text.removeprefix(" - ")
