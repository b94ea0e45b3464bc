"""Pairs of a chosen and a rejected reply, as for DPO. The prompt has a column of its own, or begins both."""

import re
from collections.abc import Iterator
from itertools import takewhile
from operator import eq

from etude.files.rows import Row
from etude.ingest.cells import as_label, is_empty, most
from etude.ingest.formats.chat import Chat, chat_column, text_of
from etude.ingest.formats.layout import Cells, Flags, Found, LeftOutError
from etude.ingest.guess_columns import content_columns, named_inputs, named_references
from etude.ingest.guess_grading import is_number
from etude.ingest.table import Table
from etude.ingest.turns import as_turns

_BETTER = re.compile(r"(?<![a-z])(chosen|preferred|accepted|winner|winning|better|good)|(?<=_)[wj]$")
_WORSE = ("rejected", "non_preferred", "dispreferred", "loser", "losing", "worse", "bad", "l", "k")


class Preference(Chat):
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
            prompt = chat_column(others, flags, ()) or ("" if content_columns(others) else "prompt")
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
        return {self.reference: text_of(chosen, row).removeprefix(self._shared_start(row)).strip()}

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


def _pairs(table: Table) -> Iterator[tuple[str, str]]:
    for key in table.columns:
        if word := _BETTER.search(key):
            twins = (f"{key[: word.start()]}{worse}{key[word.end() :]}" for worse in _WORSE)
            twin = next((twin for twin in twins if twin in table.columns), None)
            if twin and not most(table.sample().values(key), lambda cell: as_label(cell).lower() in ("true", "false")):
                yield key, twin


def _length(table: Table, key: str) -> int:
    return sum(len(as_label(cell)) for cell in table.values(key))
