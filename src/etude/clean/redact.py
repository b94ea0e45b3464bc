"""Secrets, e-mail addresses and home-folder names out of text. It goes by their look, so it is best effort."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

import re2

from etude.core.messages import Message, ToolCall

_ESCAPE = r"\\[nrtbf]|\\u[0-9a-fA-F]{4}"
_START = rf"(?:\b|{_ESCAPE})"
_QUOTE = r"""(?:\\*["'])"""
_VALUE_START = r"""[^\x00-\x20"'`\\<>\xff,.:;)}\]]"""
_IN_VALUE = r"""[^\x00-\x20"'`\\<>\xff]"""
_VALUE = rf"{_VALUE_START}{_IN_VALUE}{{5,}}"
_PHRASE = rf"""{_VALUE_START}[^\x00-\x1f"'\\<>\xff]{{3,}}"""
_PATH_START = rf"(?:\B|{_ESCAPE}|\b[a-zA-Z]|[0-9]m|/var|/usr)"
_FOLDER = r"[A-Za-z0-9_\x80-\xf4](?:[\w.\x80-\xf4-]*[\w\x80-\xf4])?"
_KEY_BODY = r"(?:[^-{}\[\]\xff]|-[^-{}\[\]\xff])*-----END [A-Z ]+-----"
_CUT_KEY_BODY = r"""(?:(?:[^A-Za-z"\\\xff]|\\+[nrt]|\\+u[0-9a-f]{4}){0,12}[A-Za-z0-9+/=]{24,})+"""
_SECRET_NAME = r"(?i:pass(?:word|wd|phrase)|secret|token|(?:api|access|secret|private|account|auth)[_-]?key|_pass|_pwd)"
_VAGUE_NAME = r"(?i:key|sig|auth|pwd|credentials?|(?:secret|token|key)_(?:base|prod|dev|live|test|[0-9]))"
_ASSIGNED = rf"{_QUOTE}?(?:\]|\*\*|: str)? {{0,3}}(?::=|=>|:\*\*|[:=]) {{0,3}}"
_OPENING = rf"(?:b?{_QUOTE}|`)?"
_ACCENTED = r"[\xc3-\xc5][\x80-\xbf]"  # Latin only: some other scripts leave no space before an address
_MAILBOX = rf"(?:[\w%+-]|{_ACCENTED})[\w.%+-]*(?:{_ACCENTED}[\w.%+-]*)*"
_DOMAIN = rf"(?:[A-Za-z][\w-]*(?:{_ACCENTED}[\w-]*)*(?:\.[\w-]+)*|[0-9]{{3}})\.[A-Za-z]{{2,}}"

_BETWEEN = b"\xff"  # stands between two texts: it is never a byte of UTF-8, and no pattern takes it
_DEEPEST = 32  # assignments within assignments, as in a URL's query
_CODE = re.compile(rb"^[$%{*]|[(\[]|^[A-Za-z_]+(\.[A-Za-z_]\w*)+\W*$|^[A-Z_]+\W*$|^[\d.,;)}\]-]+$")
_FLOAT = re.compile(rb"-?\d\.\d+e[+-]?\d+")
_TRAILER = re.compile(rb"(?<![,;.){}\]])[,;.)}\]][,;.){}\]]*$|[&;]\w+=")
_NO_ADDRESS = re.compile(rb"^git@|\.(png|jpe?g|svg|gif|webp|js|css|service|socket)$")
_ASSIGNMENTS = ("password", "key", "authorization")
"""Kinds that are known by the name before them, and not by their own look."""


def _token(pattern: str) -> str:
    return f"{_START}({pattern})"


# To add a kind, add a row. Where several match at one place, the first wins. A name's `_in_...` part is not shown.
# A pattern is matched against UTF-8 bytes, by RE2 and by `re` alike. Its one group is what gets replaced.
# The text may be JSON, so a group never takes a quote or half an escape, and a word may begin after a written `\n`.
SECRETS = {
    "private_key": rf"(-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?:{_KEY_BODY}|{_CUT_KEY_BODY}))",
    "anthropic_key": _token(r"sk-ant-[\w-]{20,}"),
    "openai_key": _token(r"sk-(?:(?:proj|svcacct|admin|or)-[\w-]{20,}|[A-Za-z0-9]{20}[\w-]*)"),
    "aws_key": _token(r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16,}"),
    "github_token": _token(r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}"),
    "gitlab_token": _token(r"gl(?:pat|rt|dt|ptt)-[\w-]{20,}"),
    "google_key": _token(r"AIza[\w-]{30,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}"),
    "huggingface_token": _token(r"hf_[A-Za-z0-9]{30,}"),
    "slack_token": _token(r"(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,}"),
    "stripe_key": _token(r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}"),
    "npm_token": _token(r"npm_[A-Za-z0-9]{30,}"),
    "pypi_token": _token(r"pypi-Ag[\w-]{20,}"),
    "sendgrid_key": _token(r"SG\.[\w-]{16,}\.[\w-]{16,}"),
    "twilio_key": _token(r"SK[0-9a-f]{32,}"),
    "groq_key": _token(r"gsk_[A-Za-z0-9]{30,}"),
    "xai_key": _token(r"xai-[A-Za-z0-9]{40,}"),
    "digitalocean_token": _token(r"do[opr]_v1_[0-9a-f]{40,}"),
    "shopify_token": _token(r"shp(?:at|ca|pa|ss)_[0-9a-f]{32,}"),
    "docker_token": _token(r"dckr_pat_[\w-]{20,}"),
    "perplexity_key": _token(r"pplx-[A-Za-z0-9]{40,}"),
    "replicate_token": _token(r"r8_[A-Za-z0-9]{30,}"),
    "tavily_key": _token(r"tvly-[\w-]{24,}"),
    "jwt": _token(r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*"),
    "telegram_token": rf"(?:{_START}|bot)([0-9]{{8,}}:AA[\w-]{{30,}})",
    "webhook": r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})",
    "url_password": r"""://[^\x00-\x20"'\\/:@\xff]*:([^\x00-\x20"'\\/<\xff]+)@[\w.-]+""",
    "authorization": rf"(?:Bearer|(?i:authorization){_ASSIGNED}{_QUOTE}?(?i:bearer|basic|token)) ([\w.~+/=-]{{12,}})",
    "password_in_quotes": rf"(?i:pass(?:word|wd|phrase)){_ASSIGNED}{_QUOTE}({_PHRASE}){_QUOTE}",
    "password": rf"{_SECRET_NAME}(?:{_ASSIGNED}| is ){_OPENING}({_VALUE})",
    "password_in_option": rf"(?:--{_SECRET_NAME} {_OPENING}|(?: -u|--user) {_OPENING}[\w.@-]+:)({_VALUE})",
    "password_in_tag": rf"<{_SECRET_NAME}>({_VALUE})</",
    "key": rf"{_VAGUE_NAME}{_ASSIGNED}{_OPENING}([\w+/][\w+/=%.-]{{19}}{_IN_VALUE}*)",
    "cookie": r"""[Cc]ookie: ([\w.-]+=[^\x00-\x1f"'`\\<\xff]{16,})""",
    "email": rf"(?:{_ESCAPE})?({_MAILBOX}@{_DOMAIN})",
    "user_in_two_words": rf":\\+[Uu]sers\\+({_FOLDER} {_FOLDER})\\+[A-Z.]",
    "user": rf"(?:{_PATH_START}/(?:home|Users)/|:\\+[Uu]sers\\+|\\\\Users(?:\\\\)+)({_FOLDER})",
    "user_in_slug": r"(?:/|[A-Z]-)-(?:home|Users)-([\w.]+)",
}

_IDS = {"id": rf"(?:{_ESCAPE})?([0-9a-fA-F]{{8}}(?:-[0-9a-fA-F]{{4}}){{3}}-[0-9a-fA-F]{{12}}|[0-9a-fA-F]{{32,}})"}
PLACEHOLDER = re.compile("|".join(f"<{name.partition('_in_')[0]}>" for name in SECRETS))
"""What stands in a secret's place."""


class Redactor:
    """Replaces each find with its kind in angle brackets, and counts it in `counts`. Time is linear in the text.

    With `ids`, UUIDs and long hashes become `<id>` too.
    """

    def __init__(self, *, ids: bool = False) -> None:
        self._finder = _finder(ids)
        self.counts: Counter[str] = Counter()

    def text(self, text: str) -> str:
        return self.texts([text])[0]

    def texts(self, texts: Sequence[str]) -> Sequence[str]:
        """One search for all, which is much faster than one for each. With no find, `texts` itself comes back."""
        changed, kinds = self._finder.apply(_BETWEEN.join([text.encode("utf-8", "replace") for text in texts]))
        if not kinds:
            return texts
        self.counts.update(kinds)
        return [part.decode() for part in changed.split(_BETWEEN)]

    def messages(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        """Their text, their reasoning and their calls' arguments, which stay valid JSON."""
        texts = [message.text for message in messages]
        for message in messages:
            if message.reasoning or message.tool_calls:
                texts += [message.reasoning, *[call.arguments for call in message.tool_calls]]
        if (redacted := self.texts(texts)) is texts:
            return tuple(messages)
        rest = iter(redacted[len(messages) :])
        return tuple(_with(one, text, rest.__next__) for one, text in zip(messages, redacted, strict=False))


def _with(message: Message, text: str, take: Callable[[], str]) -> Message:
    if not (message.reasoning or message.tool_calls):
        return message if text == message.text else replace(message, text=text)
    reasoning, calls = take(), tuple(ToolCall(call.id, call.name, take()) for call in message.tool_calls)
    return Message(message.role, text, reasoning, calls, message.call_id, message.speaker)


class _Find(NamedTuple):
    """The part of a match to replace, if it has a kind. The search goes on from its end."""

    kind: str | None
    start: int
    end: int


class _Finder:
    """RE2 finds matches of all patterns in one pass. It is slow at groups, so `re` then takes each match apart."""

    def __init__(self, patterns: dict[str, str]) -> None:
        options = re2.Options()
        options.encoding, options.never_capture, options.max_mem = re2.Options.Encoding.LATIN1, True, 2**26
        either = "|".join(patterns.values()).encode()
        self._any, self._parts = re2.compile(either, options), re.compile(either)
        self._names = list(patterns)
        self._find = lru_cache(maxsize=1024)(self._find_in)  # a home folder comes up thousands of times

    def apply(self, text: bytes) -> tuple[bytes, list[str]]:
        """The text without its finds, and their kinds."""
        pieces, kinds = [], []
        copied = position = reach = depth = 0
        while match := self._any.search(text, position):
            start, end = match.span()
            depth = depth + (end >= reach) if start < reach else 0
            find = self._find(text[start:end], depth > _DEEPEST)
            position, reach = start + find.end, max(reach, end)
            if find.kind:
                pieces += [text[copied : start + find.start], b"<%s>" % find.kind.encode()]
                kinds.append(find.kind)
                copied = position
        return b"".join([*pieces, text[copied:]]) if kinds else text, kinds

    def _find_in(self, match: bytes, too_deep: bool) -> _Find:
        name, start, end = self._taken_apart(match)
        kind, value = name.partition("_in_")[0], match[start:end]
        if too_deep or not name:
            return _Find("secret", start, end)
        if name in ("password", "password_in_option", "key"):
            value = _TRAILER.split(value, maxsplit=1)[0]
        secret = _is_secret(kind, match[:start], value)
        if kind in _ASSIGNMENTS and (not secret or self._has_own_kind(value)):
            return _Find(None, start, start)  # the value is searched in its turn
        return _Find(kind if secret else None, start, start + len(value))

    def _has_own_kind(self, value: bytes) -> bool:
        name, start, _ = self._taken_apart(value)
        return start == 0 and name not in ("", "id", "email")

    def _taken_apart(self, match: bytes) -> tuple[str, int, int]:
        """The pattern's name, and where its group is."""
        parts = self._parts.match(match)
        if parts is None or parts.lastindex is None:
            return "", 0, len(match)
        return self._names[parts.lastindex - 1], *parts.span(parts.lastindex)


def _is_secret(kind: str, before: bytes, value: bytes) -> bool:
    """Source code assigns to `token` and `password` all the time, but not such values."""
    if kind in _ASSIGNMENTS and value.startswith((b"-----BEGIN", b"Bearer")):
        return False
    shouted = before.isupper() and before.endswith(b"=")  # as in a .env file
    if kind == "password":
        quoted, named = before.endswith((b'"', b"'")), b"pass" in before.lower()
        if quoted and named:
            return not value.startswith((b"$", b"{", b"*"))
        if _FLOAT.fullmatch(value):
            return False
        random = bool(re.search(rb"\d", value)) and (named or len(value) >= 12)
        return len(value) >= 6 and not _CODE.search(value) and (random or shouted or (quoted and len(value) >= 20))
    if kind == "key":  # the name says little, so the value must look drawn at random
        mixed = len(re.findall(rb"[a-z\d][A-Z]", value)) > len(value) / 12
        return bool(re.search(rb"\d", value)) and b"(" not in value and (mixed or (shouted and value.isalnum()))
    if kind == "authorization":
        return b"asic" in before or bool(re.search(rb"\d|[a-z][A-Z]", value))
    if kind == "url_password":
        return not value.startswith((b"$", b"{", b"*"))
    if kind == "email":
        return not _NO_ADDRESS.search(value)
    return not (value.isdigit() or value.isalpha()) if kind == "id" else value not in (b"Shared", b"Public")


@cache
def _finder(ids: bool) -> _Finder:
    return _Finder(SECRETS | _IDS if ids else SECRETS)
