"""The teacher, behind a journal of its replies. Resuming is running again, with the journal answering what it can."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from etude.core.hashing import digest
from etude.core.messages import Message
from etude.core.sampling import Decoding, Model
from etude.files.state import make_folder
from etude.models.estimate import tokens_in


@dataclass(frozen=True, slots=True)
class _Entry:
    reply: str
    tokens: int


class Teacher:
    def __init__(self, model: Model, journal: Path, max_tokens: int) -> None:
        self.capacity = model.capacity
        self.tokens = 0
        """Those of replies from the journal too. They are estimated where the engine does not count."""
        self._model, self._journal, self._max_tokens = model, journal, max_tokens
        self._entries = _read(journal)

    def knows(self, messages: Sequence[Message], temperature: float, seed: int = 0) -> bool:
        """Whether the journal has the reply."""
        return digest(messages, Decoding(temperature, self._max_tokens), seed) in self._entries

    async def reply(self, messages: Sequence[Message], temperature: float, seed: int = 0) -> str:
        """Empty if it was cut off. Raises as `Model.sample` does."""
        decoding = Decoding(temperature, self._max_tokens)
        if (key := digest(messages, decoding, seed)) not in self._entries:
            [made] = await self._model.sample(messages, (), decoding, [seed])
            used = (made.prompt_tokens or tokens_in(messages)) + (made.completion_tokens or tokens_in([made.message]))
            self._entries[key] = _Entry("" if made.cut_off else made.message.answer, used)
            with self._journal.open("a", encoding="utf-8") as file:
                # The line break comes first, so that it ends a line which a crash left unfinished.
                file.write("\n" + json.dumps({"key": key} | asdict(self._entries[key])))
        self.tokens += self._entries[key].tokens
        return self._entries[key].reply


def _read(journal: Path) -> dict[str, _Entry]:
    make_folder(journal.parent)
    journal.touch()
    entries = {}
    for line in journal.read_bytes().splitlines():
        with suppress(ValueError, KeyError, TypeError):
            entry = json.loads(line)
            entries[entry["key"]] = _Entry(entry["reply"], entry["tokens"])
    return entries
