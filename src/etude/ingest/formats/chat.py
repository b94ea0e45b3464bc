"""Conversations: OpenAI's, ShareGPT's, and bare lists of turns. The last good reply is the reference."""

import re
from collections.abc import Collection
from typing import ClassVar

from etude.core.errors import InputError
from etude.core.messages import from_chat
from etude.files.rows import Row
from etude.ingest.cells import as_label, as_literal, is_empty, most
from etude.ingest.formats.layout import Cells, Flags, Found, Layout, LeftOutError
from etude.ingest.guess_columns import guess_history, guess_reference, named_reference
from etude.ingest.table import Table
from etude.ingest.turns import ROLES, Turn, as_turns, is_unweighted

_CHAT_NAME = re.compile(r"(.*[ _])?(messages|conversations?|dialog(ue)?s?|turns|chat|data|utterances)")


class Chat(Layout):
    names: ClassVar[tuple[str, ...]] = ("chat",)

    @classmethod
    def find(cls, table: Table, flags: Flags) -> Found | None:
        if not (chat := chat_column(table, flags, {flags.reference})):
            return None
        answered = ends_with_reply(table, chat)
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
            return {self.reference: reply_of(last[-1], row)} if last and replied else super().answer(row)
        for place in reversed(range(1, len(turns))):
            turn, before = turns[place], turns[place - 1]
            if turn["role"] == "assistant" and before["role"] in ("user", "tool") and not is_unweighted(turn):
                return {key: turns[:place], self.reference: reply_of(turn, row)}
        unweighted = any(map(is_unweighted, turns))
        raise LeftOutError("every reply has a weight of 0" if unweighted else "the chat has no reply to a user")


def chat_column(table: Table, flags: Flags, taken: Collection[str | None]) -> str | None:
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


def ends_with_reply(table: Table, key: str) -> bool:
    return most(table.sample().values(key), lambda cell: _roles(cell, bare=True)[-1:] == ["assistant"], 0.5)


def reply_of(turn: Turn, row: Row) -> str:
    if turn.get("tool_calls"):
        raise LeftOutError("the reply is a call of a tool that the row does not describe")
    try:
        reply = from_chat(turn).answer
    except ValueError as error:
        raise InputError(f"{row.where}: {error}. Mend or remove the row.") from None
    if not reply:
        raise LeftOutError("the reply is empty")
    return reply


def text_of(cell: object, row: Row) -> str:
    """A reply that is text, or the last of some turns."""
    return reply_of(turns[-1], row) if (turns := as_turns(cell)) else as_label(cell)


def has_unweighted_ending(cell: object) -> bool:
    match as_literal(cell):
        case [*_, dict(last)]:
            return is_unweighted(last)
    return False


def _roles(cell: object, bare: bool) -> list[str]:
    return [turn["role"] for turn in as_turns(cell, bare=bare) or ()]
