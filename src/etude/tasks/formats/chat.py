"""Files for fine-tuning: conversations, pairs of a chosen and a rejected reply, and replies marked good or bad."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import ClassVar

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.messages import from_chat
from etude.files.rows import Row
from etude.tasks.formats.layout import Cells, Flags, Found, Layout, LeftOutError
from etude.tasks.guess_columns import (
    content_columns,
    guess_history,
    guess_reference,
    named_inputs,
    named_reference,
    named_references,
)
from etude.tasks.guess_grading import is_number
from etude.tasks.prompts import ROLES, Template, Turn, as_turns, is_unweighted
from etude.tasks.table import Table, as_label, as_literal, as_whole, is_empty, most

_CHAT_NAME = re.compile(r"(.*[ _])?(messages|conversations?|dialog(ue)?s?|turns|chat|data|utterances)")
_BETTER = re.compile(r"(?<![a-z])(chosen|preferred|accepted|winner|winning|better|good)|(?<=_)[wj]$")
_WORSE = ("rejected", "non_preferred", "dispreferred", "loser", "losing", "worse", "bad", "l", "k")
_WORDS = {"good": "bad", "up": "down", "thumbs_up": "thumbs_down", "\U0001f44d": "\U0001f44e"} | {
    "desirable": "undesirable",
    "accepted": "rejected",
    "chosen": "rejected",
    "correct": "incorrect",
}
_SIGNS = [("true", "false"), ("1", "0"), ("1", "-1"), ("yes", "no")]
_GOOD = {*_WORDS, *(good for good, _ in _SIGNS)}
_MEANS_GOOD = re.compile(
    r"(is[ _]?|was[ _]|user[ _]|human[ _])?(label|kto[ _]tag|thumbs?([ _]?up)?|good|ok|correct|accepted|approved|liked?"
    r"|desirable|helpful|preferred|chosen|passed|rating|feedback|(up)?vote|score|reward)"
)
_KNOWN_ANSWER = re.compile(r"^refs?$|reference|expected|gold|truth|target|ideal|correct|solution")
_MODELS_REPLY = re.compile(r"predict\w+|(model|llm|generated)[ _](answer|output|response)|output|response|completion")


class Chat(Layout):
    """OpenAI's, ShareGPT's, and bare lists of turns. The last good reply is the reference."""

    names: ClassVar[tuple[str, ...]] = ("chat",)

    @classmethod
    def find(cls, table: Table, flags: Flags) -> Found | None:
        if not (chat := _chat_column(table, flags, {flags.reference})):
            return None
        answered = _ends_with_reply(table, chat)
        reference = flags.reference or named_reference(table.without({chat}), replies_only=answered)
        if reference := reference or (None if answered else guess_reference(table, [chat])):
            return Found("chat", {"prompt": chat, "reference": reference}, inputs=[chat])
        note = "Each row is a chat. The reference is its last reply, but never one with a weight of 0."
        return Found("chat", {"prompt": chat}, note, [chat])

    def prompt_key(self, row: Row) -> str:
        unnamed = "messages" if is_empty(row.values.get("prompt")) and "messages" in row.values else "prompt"
        return self.keys.get("prompt", unnamed)

    def ask(self, row: Row) -> Cells:
        key = self.prompt_key(row)
        if not (turns := as_turns(row.values.get(key), bare=True)):
            return {}
        if stranger := next((turn["role"] for turn in turns if turn["role"] not in ROLES), None):
            raise LeftOutError(f'a turn is from "{stranger[:40]}", who is neither user nor assistant')
        return {key: turns}

    def answer(self, row: Row) -> Cells:
        key, given = self.prompt_key(row), row.values.get(self.reference)
        if not is_empty(given) or not (turns := as_turns(row.values.get(key), bare=True)):
            last = as_turns(given)
            replied = last and last[-1]["role"] == "assistant"
            return {self.reference: _reply_of(last[-1], row)} if last and replied else super().answer(row)
        for place in reversed(range(1, len(turns))):
            turn, before = turns[place], turns[place - 1]
            if turn["role"] == "assistant" and before["role"] in ("user", "tool") and not is_unweighted(turn):
                return {key: turns[:place], self.reference: _reply_of(turn, row)}
        unweighted = any(map(is_unweighted, turns))
        raise LeftOutError("every reply has a weight of 0" if unweighted else "the chat has no reply to a user")


class Preference(Chat):
    """As for DPO. The prompt has a column of its own, or begins both replies."""

    names = ("preference",)
    takes = ("rejected",)

    @classmethod
    def find(cls, table: Table, flags: Flags) -> Found | None:
        sample = table.sample()
        pairs = [pair for pair in _pairs(table) if flags.reference in (None, pair[0])]
        if len(pairs) == 1 and named_references(table) and most(sample.values(pairs[0][0]), is_number):
            return None  # counts of votes, say
        if not pairs:
            return None
        # Others, such as chosen_rating and rejected_rating, are about the replies.
        chosen, rejected = max(pairs, key=lambda pair: _length(sample, pair[0]))
        fields = {"reference": chosen, "rejected": rejected}
        note = "Each row has a chosen and a rejected reply. The chosen one is the reference."
        others = table.without({key for pair in _pairs(table) for key in pair})
        if most(sample.values(chosen), lambda cell: len(as_turns(cell) or ()) > 1):
            prompt = [*flags.prompt, *named_inputs(others), "prompt"][0]
        else:
            prompt = _chat_column(others, flags, ()) or ("" if content_columns(others) else "prompt")
        asked = {"prompt": prompt} if prompt in table.columns else {}
        return Found("preference", asked | fields, note, [prompt] if prompt else [])

    def ask(self, row: Row) -> Cells:
        key = self.keys.get("prompt", "prompt" if self.reference in row.values else self.prompt_key(row))
        own, before = row.values.get(key), (as_turns(row.values.get(self.reference)) or [])[:-1]
        if before and before[0]["role"] == "assistant":
            before = (as_turns(own) or [{"role": "user", "content": own}]) + before
        if before:
            return super().ask(Row({key: before}, row.where))
        return {key: start} if (start := self._shared_start(row)) else super().ask(row)

    def answer(self, row: Row) -> Cells:
        chosen, rejected = (row.values.get(key) for key in (self.reference, self.keys.get("rejected", "")))
        if is_empty(chosen):
            raise LeftOutError("there is no chosen reply")
        if as_label(chosen) == as_label(rejected):
            raise LeftOutError("the chosen reply is also the rejected one")
        text = _reply_of(turns[-1], row) if (turns := as_turns(chosen)) else as_label(chosen)
        return {self.reference: text.removeprefix(self._shared_start(row)).strip()}

    def _shared_start(self, row: Row) -> str:
        """In whole words, where the file has nothing else to ask with."""
        if self.settings.template or "prompt" in self.keys or "prompt" in self.table.columns:
            return ""
        sides = [row.values.get(key) for key in (self.reference, self.keys.get("rejected", ""))]
        if any(is_empty(side) or as_turns(side) for side in sides):
            return ""
        chosen, rejected = map(as_label, sides)
        shared = chosen[: sum(takewhile(bool, map(eq, chosen, rejected)))]
        return shared[: max(map(shared.rfind, " \n\t"), default=0) + 1].rstrip()


class Rated(Chat):
    """As for KTO. A prompt's good replies make one task."""

    names = ("rated",)
    takes = ("mark",)

    @classmethod
    def find(cls, table: Table, flags: Flags) -> Found | None:
        free = [key for key in table.columns if key not in (flags.reference, *flags.prompt)]
        if not (signs := [key for key in free if _is_marked(table, key)]):
            return None
        others = table.without(signs)
        reply = flags.reference or named_reference(others.without(flags.prompt), replies_only=True)
        chat = _chat_column(others, flags, {reply})
        if not (reply or (chat and _ends_with_reply(table, chat))) or (reply and _is_marked(table, reply)):
            return None
        if reply and not flags.layout and not _could_be_rated(others, reply):
            return None
        marks = [key for key in signs if _MEANS_GOOD.fullmatch(key) or _is_marked(table, key, in_words=True)]
        if not (marks := marks or (signs if flags.layout else [])):
            if reply and not flags.reference:
                _refuse_unknown_marks(table, signs, named_inputs(others))
            return None
        if len(marks) > 1:
            raise InputError(
                f"Cannot tell which column of {table.path.name} marks a reply as good: {table.quoted(marks)}. "
                "Remove all but one, or pass --layout table with --reference COLUMN."
            )
        fields = ({"prompt": chat} if chat else {}) | ({"reference": reply} if reply else {}) | {"mark": marks[0]}
        note = (
            f"{table.quoted(marks)} marks each reply as good or bad, and only good ones are references. "
            "To learn the marks themselves, name that column with --reference, and the others with --prompt."
        )
        return Found("rated", fields, note, [chat] if chat else [])

    def answer(self, row: Row) -> Cells:
        if not self._is_good(row):
            unmarked = is_empty(self._mark(row))
            raise LeftOutError("the reply has no mark" if unmarked else "the reply is marked bad")
        cells, (question, reply) = super().answer(row), self._exchange(row)
        good = {text: where for text, where in self._good[question].items() if text not in self._bad[question]}
        if reply not in good:
            raise LeftOutError("another row marks the same reply bad")
        if row.where != next(iter(good.values())):
            raise LeftOutError("an earlier row has the same prompt, and accepts this reply too")
        return cells | {self.reference: list(good)} if len(good) > 1 else cells

    def _mark(self, row: Row) -> object:
        return row.values.get(self.keys.get("mark", "label"))

    def _is_good(self, row: Row) -> bool:
        return _sign(self._mark(row)) in _GOOD

    def _exchange(self, row: Row) -> tuple[str, str]:
        cells = {**row.values, **self.ask(row), **Chat.answer(self, row)}
        asking = sorted(self._placeholders) or [self.prompt_key(row)]
        question = digest([cells.get(key) for key in (*asking, "system", self.keys.get("history", ""))])
        return question, as_label(cells[self.reference])

    @cached_property
    def _placeholders(self) -> frozenset[str]:
        return Template.parse(self.settings.template or "", self.table.columns).names

    @cached_property
    def _good(self) -> defaultdict[str, dict[str, str]]:
        return self._replies([row for row in self.table.rows if self._is_good(row)])

    @cached_property
    def _bad(self) -> defaultdict[str, dict[str, str]]:
        marked = (row for row in self.table.rows if not is_empty(self._mark(row)))
        return self._replies([row for row in marked if not self._is_good(row)])

    def _replies(self, rows: list[Row]) -> defaultdict[str, dict[str, str]]:
        """For each question, the first place of each of its replies."""
        replies: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for row in rows:
            with suppress(LeftOutError):
                question, reply = self._exchange(row)
                replies[question].setdefault(reply, row.where)
        return replies


def has_unweighted_ending(cell: object) -> bool:
    match as_literal(cell):
        case [*_, dict(last)]:
            return is_unweighted(last)
    return False


def _chat_column(table: Table, flags: Flags, taken: Collection[str | None]) -> str | None:
    """The one in which a user speaks, unless it is only the history of a question in another column."""
    sample, history = table.sample(), guess_history(table)

    def is_chat(key: str) -> bool:
        bare = bool(flags.layout == "chat" or _CHAT_NAME.fullmatch(key))
        return most(sample.values(key), lambda cell: "user" in _roles(cell, bare), 0.5)

    keys = [key for key in flags.prompt or table.columns if key not in taken and key != history and is_chat(key)]
    if len(flags.prompt) > 1 or not keys:
        return None
    if usual := next((key for key in ("prompt", "messages") if key in keys), None):
        return usual
    if len(keys) > 1:
        raise InputError(
            f"{table.path.name} has several chats a row: {table.quoted(keys)}. Name one with --prompt COLUMN."
        )
    return keys[0]


def _ends_with_reply(table: Table, key: str) -> bool:
    return most(table.sample().values(key), lambda cell: _roles(cell, bare=True)[-1:] == ["assistant"], 0.5)


def _reply_of(turn: Turn, row: Row) -> str:
    if turn.get("tool_calls"):
        raise LeftOutError("the reply is a call of a tool that the row does not describe")
    try:
        reply = from_chat(turn).answer
    except ValueError as error:
        raise InputError(f"{row.where}: {error}. Mend or remove the row.") from None
    if not reply:
        raise LeftOutError("the reply is empty")
    return reply


def _roles(cell: object, bare: bool) -> list[str]:
    return [turn["role"] for turn in as_turns(cell, bare=bare) or ()]


def _pairs(table: Table) -> Iterator[tuple[str, str]]:
    for key in table.columns:
        if word := _BETTER.search(key):
            twins = (f"{key[: word.start()]}{worse}{key[word.end() :]}" for worse in _WORSE)
            twin = next((twin for twin in twins if twin in table.columns), None)
            if twin and not most(table.sample().values(key), lambda cell: as_label(cell).lower() in ("true", "false")):
                yield key, twin


def _length(table: Table, key: str) -> int:
    return sum(len(as_label(cell)) for cell in table.values(key))


def _could_be_rated(table: Table, reply: str) -> bool:
    """Not a known answer, beside which a mark grades some model. Nor a text alone, of which a mark is the label."""
    others = set(content_columns(table)) - {reply}
    return bool(others) and not _KNOWN_ANSWER.search(reply) and not any(map(_MODELS_REPLY.fullmatch, others))


def _sign(cell: object) -> str:
    return as_whole(cell).lower().replace(" ", "_")


def _is_marked(table: Table, key: str, *, in_words: bool = False) -> bool:
    pairs = [{*pair, ""} for pair in (*_WORDS.items(), *([] if in_words else _SIGNS))]
    seen: set[str] = set()
    for row in table.rows:
        seen.add(_sign(row.values.get(key)))
        if not any(seen <= pair for pair in pairs):
            return False
    return seen != {""}


def _refuse_unknown_marks(table: Table, signs: list[str], inputs: list[str]) -> None:
    """A column that differs between the replies to one prompt is about the replies."""
    prompts = [digest([row.values.get(key) for key in inputs]) for row in table.rows]
    for key in signs if inputs else ():
        if len(set(zip(prompts, map(_sign, table.values(key)), strict=True))) > 1.5 * len(set(prompts)):
            raise InputError(
                f"{table.quoted([key])} of {table.path.name} seems to mark each reply, but its name does not say which "
                "way. If true means good, pass --layout rated. To learn every reply, pass --layout table."
            )
