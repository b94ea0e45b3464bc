"""Replies that are each marked good or bad, as for KTO. A prompt's good replies make one task."""

import re
from collections import defaultdict
from contextlib import suppress
from functools import cached_property

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.files.rows import Row
from etude.ingest.cells import as_label, as_whole, is_empty
from etude.ingest.formats.chat import Chat, chat_column, ends_with_reply
from etude.ingest.formats.layout import Cells, Flags, Found, LeftOutError
from etude.ingest.guess_columns import content_columns, named_inputs, named_reference
from etude.ingest.table import Table
from etude.ingest.template import Template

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


class Rated(Chat):
    names = ("rated",)
    takes = ("mark",)

    @classmethod
    def find(cls, table: Table, flags: Flags) -> Found | None:
        free = [key for key in table.columns if key not in (flags.reference, *flags.prompt)]
        if not (signs := [key for key in free if _is_marked(table, key)]):
            return None
        others = table.without(signs)
        reply = flags.reference or named_reference(others.without(flags.prompt), replies_only=True)
        chat = chat_column(others, flags, {reply})
        if not (reply or (chat and ends_with_reply(table, chat))) or (reply and _is_marked(table, reply)):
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
            unmarked = is_empty(row.values.get(self.keys.get("mark", "label")))
            raise LeftOutError("the reply has no mark" if unmarked else "the reply is marked bad")
        cells, (question, reply) = super().answer(row), self._exchange(row)
        good = {text: where for text, where in self._good[question].items() if text not in self._bad[question]}
        if reply not in good:
            raise LeftOutError("another row marks the same reply bad")
        if row.where != next(iter(good.values())):
            raise LeftOutError("an earlier row has the same prompt, and accepts this reply too")
        return cells | {self.reference: list(good)} if len(good) > 1 else cells

    def _is_good(self, row: Row) -> bool:
        return _sign(row.values.get(self.keys.get("mark", "label"))) in _GOOD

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
        marked = (row for row in self.table.rows if not is_empty(row.values.get(self.keys.get("mark", "label"))))
        return self._replies([row for row in marked if not self._is_good(row)])

    def _replies(self, rows: list[Row]) -> defaultdict[str, dict[str, str]]:
        """For each question, the first place of each of its replies."""
        replies: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for row in rows:
            with suppress(LeftOutError):
                question, reply = self._exchange(row)
                replies[question].setdefault(reply, row.where)
        return replies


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
