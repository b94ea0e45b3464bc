"""A row's prompt: its own text or chat, or the project's template, after the project's system text."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle
from typing import Any, Self

from etude.core.errors import InputError
from etude.core.messages import Message, from_chat
from etude.files.rows import Row, column_key
from etude.tasks.settings import TaskSettings
from etude.tasks.table import Table, as_json, as_label, as_literal, as_text, is_empty

Turn = dict[str, Any]
ROLES = (
    dict.fromkeys(("system", "developer"), "system")
    | dict.fromkeys(("user", "human", "prompter", "customer", "client"), "user")
    | dict.fromkeys(
        ("assistant", "gpt", "chatgpt", "bot", "chatbot", "model", "ai", "agent", "bing", "bard"), "assistant"
    )
    | {"tool": "tool"}
)

_NAME = re.compile(r"[^\W\d][\w -]*")
_BRACES = re.compile(rf"\{{(?P<escaped>\{{{_NAME.pattern}\}})\}}|\{{(?P<name>[^{{}}\n]+)\}}")
_SPEAKERS = ("role", "from", "speaker", "author", "sender", "type")
_TEXTS = ("content", "value", "text", "message", "utterance", "parts")
_EXCHANGES = (("human", "assistant"), ("user", "assistant"), ("user", "bot"), ("input", "output"))
_SPOKEN = re.compile(r"(?:^\s*|\n\n)(Human|Assistant): ?")
_CHAT = re.compile(r"""\s*\[\s*\{\s*["']""")


@dataclass(frozen=True, slots=True)
class Template:
    """Text with `{column}` placeholders. Other braces, such as JSON's, are text. `{{name}}` is the text `{name}`."""

    text: str
    names: frozenset[str]
    """The keys of its placeholders."""

    @classmethod
    def parse(cls, text: str, known: Collection[str]) -> Self:
        """A placeholder is a `known` key in braces, or anything else in braces that looks like a name."""
        inside = (column_key(match["name"]) for match in _BRACES.finditer(text) if match["name"])
        return cls(text, frozenset(key for key in inside if key in known or _NAME.fullmatch(key)))

    @classmethod
    def literal(cls, text: str) -> str | None:
        """A template that gives this very text. None if its braces cannot be spelled."""
        spelled = re.sub(rf"\{{{_NAME.pattern}\}}", r"{\g<0>}", text)
        return spelled if cls.parse(spelled, ()).fill({}) == text else None

    def fill(self, values: Mapping[str, object]) -> str:
        """One pass, so braces in the values stay text. A missing value is empty."""

        def replace(match: re.Match[str]) -> str:
            if match["escaped"]:
                return match["escaped"]
            key = column_key(match["name"])
            return as_text(values.get(key)) if key in self.names else match[0]

        return _BRACES.sub(replace, self.text)


@dataclass(frozen=True, slots=True)
class Prompt:
    messages: tuple[Message, ...]
    subject: tuple[str, ...]
    """What the row itself asks, without the project's wording."""
    answer: str | None = None
    """The assistant's message that ended the row's chat. It is taken off `messages`."""


class Prompter:
    """Checks `system` and `template` against the file's columns once, and then writes each row's prompt."""

    def __init__(self, settings: TaskSettings, table: Table, fields: Mapping[str, str]) -> None:
        """`fields` leads from a task's fields to the keys of their columns."""
        self._fields = fields
        self._history = fields.get("history") if settings.layout else None
        self._keys = {column_key(field): key for field, key in fields.items()} | {key: key for key in table.columns}
        self._system = self._parse("system", settings.system or "", table)
        self._template = self._parse("template", settings.template or "", table)
        self._names = self._system.names | self._template.names
        self._subject = sorted(
            {self._keys[name] for name in self._template.names - {"choices"} or self._names & self._keys.keys()}
        )
        if not settings.template:
            self._check_prompt_column(table)
        elif not self._subject:
            raise InputError(f"[tasks] template uses no {{column}} of {table.path.name}. {table.listing}")

    @property
    def uses_choices(self) -> bool:
        return "choices" in self._names

    @property
    def shown(self) -> Sequence[str]:
        """The keys of the template's columns."""
        return self._subject

    def prompt(self, row: Row, choices: Sequence[str]) -> Prompt:
        values = {name: row.values.get(self._keys[name]) for name in self._names - {"choices"}}
        if self.uses_choices:
            values["choices"] = _listed(tuple(choices))
        own = self._from_template(row, values) if self._template.text else self._from_column(row)
        if self._history:
            own = _after_history(own, row, self._history)
        system = self._system.fill(values)
        if is_empty(system) or any(message.role == "system" for message in own.messages):
            return own
        return Prompt((_system_message(system), *own.messages), own.subject, own.answer)

    def _from_template(self, row: Row, values: Mapping[str, Any]) -> Prompt:
        subject = tuple(as_label(row.values.get(key)) for key in self._subject)
        if not any(subject):
            raise InputError(
                f"{row.where}: the row has no {' or '.join(self._subject)}. Fill it in, or remove the row."
            )
        return Prompt((Message("user", self._template.fill(values)),), subject)

    def _from_column(self, row: Row) -> Prompt:
        key = self._fields["prompt"]
        if key == "prompt" and is_empty(row.values.get(key)) and "messages" in row.values:
            key = "messages"
        value = as_json(row.values.get(key)) if key == "messages" else row.values.get(key)
        if is_empty(value):
            raise InputError(f"{row.where}: the row has no {key}. Fill it in, or remove the row.")
        if key == "messages" and isinstance(value, str) and _CHAT.match(value):
            raise InputError(f"{row.where}: messages is not valid JSON, or is nested too deeply. Mend the cell.")
        if isinstance(value, list | dict):
            return _from_chat(value, f"{row.where}: {key}")
        return Prompt((Message("user", as_text(value)),), (as_label(value),))

    def _parse(self, setting: str, text: str, table: Table) -> Template:
        template = Template.parse(text, self._keys)
        for name in sorted(template.names - {"choices"}):
            literal = f"For the text {{{name}}}, write {{{{{name}}}}}."
            if name not in self._keys:
                raise InputError(
                    f"[tasks] {setting} uses {{{name}}}, which is no column of {table.path.name}. "
                    f"{table.listing} {literal}"
                )
            if self._keys[name] == self._fields.get("reference"):
                raise InputError(
                    f"[tasks] {setting} uses {{{name}}}, the reference: the model would see the answer. "
                    f"Remove it. {literal}"
                )
        return template

    def _check_prompt_column(self, table: Table) -> None:
        if "prompt" not in self._fields:
            raise InputError(
                f"{table.path.name} has no prompt column. {table.listing} "
                f"Name the right ones under [tasks], as in: {self._example(table)}"
            )
        if self._fields["prompt"] == self._fields.get("reference"):
            raise InputError("[tasks] fields takes prompt and reference from one column. Give each its own.")

    def _example(self, table: Table) -> str:
        free = [name for key, name in table.columns.items() if key not in self._fields.values()] or ["COLUMN"]
        fields = {"prompt": free[0]}
        if "reference" not in self._fields and len(free) > 1:
            fields["reference"] = free[-1]
        fields |= {field: table.columns[key] for field, key in self._fields.items() if field != key}
        pairs = (f"{field} = {json.dumps(name, ensure_ascii=False)}" for field, name in fields.items())
        return f"fields = {{ {', '.join(pairs)} }}"


def as_turns(cell: object, *, bare: bool = False) -> list[Turn] | None:
    """A conversation in OpenAI's format, however the cell spells its turns. None for what is no conversation.

    With `bare`, plain texts or pairs of them are the two sides in turn.
    """
    match value := as_literal(cell):
        case {"messages": list(messages)}:
            return as_turns(messages, bare=bare)
        case dict():
            return _turns(value)
        case str():
            return _transcript(value)
        case [_, *_] if all(isinstance(item, dict) for item in value):
            parts = [_turns(item) for item in value]
            return [turn for part in parts for turn in part or ()] if all(parts) else None
        case [_, *_] if bare:
            paired = all(isinstance(item, list) and len(item) == 2 for item in value)
            texts = [text for pair in value for text in pair] if paired else value
            return _in_turn(texts) if all(isinstance(text, str) for text in texts) else None
    return None


def is_unweighted(turn: Turn) -> bool:
    """A fine-tuning file gives a weight of 0 to a reply that must not be learned."""
    return as_label(turn.get("weight")) in ("0", "false")


def _turns(item: Mapping[str, Any]) -> list[Turn] | None:
    values = {column_key(key): value for key, value in item.items()}
    speaker, text = (next((key for key in keys if key in values), None) for keys in (_SPEAKERS, _TEXTS))
    if speaker and (text or "tool_calls" in values):
        role = as_label(values[speaker]).lower()
        if role in ROLES or speaker in ("role", "from"):
            return [values | {"role": ROLES.get(role, role), "content": values.get(text or "")}]
    sides = next((sides for sides in _EXCHANGES if all(isinstance(values.get(side), str) for side in sides)), None)
    return _in_turn([values[side] for side in sides]) if sides else None


def _transcript(text: str) -> list[Turn] | None:
    before, *parts = _SPOKEN.split(text)
    if before or len(parts) < 4:
        return None
    spoken = zip(parts[::2], parts[1::2], strict=True)
    turns: list[Turn] = [{"role": ROLES[speaker.lower()], "content": said.strip()} for speaker, said in spoken]
    return turns if turns[-1]["content"] else turns[:-1]


def _in_turn(texts: list[Any]) -> list[Turn]:
    return [{"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), texts)]


def _after_history(own: Prompt, row: Row, key: str) -> Prompt:
    cell = row.values.get(key)
    if is_empty(cell) or as_json(cell) == []:
        return own
    if not (turns := as_turns(cell, bare=True)):
        raise InputError(f"{row.where}: {key} must be a list of turns, or of pairs of a question and its reply.")
    earlier = _messages(turns, f"{row.where}: {key}")
    return Prompt((*earlier, *own.messages), (*_subject(earlier), *own.subject), own.answer)


def _messages(chat: object, place: str) -> list[Message]:
    try:
        return [from_chat(message) for message in (chat if isinstance(chat, list) else [chat])]
    except (TypeError, ValueError) as error:
        advice = 'Set [tasks] layout = "chat"' if as_turns(chat) else "For other values, set a template"
        raise InputError(f"{place} is neither text nor a chat: {error}. {advice}.") from None


def _subject(messages: Sequence[Message]) -> tuple[str, ...]:
    return tuple(message.text for message in messages if message.role != "system")


def _from_chat(chat: object, place: str) -> Prompt:
    messages, answer = _messages(chat, place), None
    if messages and messages[-1].role == "assistant" and not messages[-1].tool_calls:
        answer = messages.pop().answer
    if not messages or messages[-1].role not in ("user", "tool"):
        raise InputError(f"{place} leaves the model nothing to answer. End it with a user's message.")
    return Prompt(tuple(messages), _subject(messages), answer)


@lru_cache(maxsize=16)
def _listed(choices: tuple[str, ...]) -> str:
    separator = "\n" if any("," in choice for choice in choices) else ", "
    return separator.join(choices)


@lru_cache(maxsize=16)
def _system_message(text: str) -> Message:
    """Cached so that a large file's tasks share one copy of a long system text."""
    return Message("system", text)
