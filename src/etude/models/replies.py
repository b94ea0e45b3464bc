"""From a model's text to its reasoning, answer and calls, by the response templates of `transformers` and TRL."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from types import SimpleNamespace
from typing import Any

from transformers.utils.chat_parsing import ResponseParser
from transformers.utils.chat_parsing.response_templates import load_response_template

from etude.core.messages import ToolCall, ToolSpec
from etude.models.template import THINK, ChatTemplate
from etude.models.tool_tags import as_call

Schema = Mapping[str, Any]
"""A response template of `transformers`."""

TEXT_ALONE: Schema = {"fields": {"content": {"content": "text"}}}

_OPENED = "\ufdd3"  # a noncharacter, in place of a `<think>` that the prompt holds
_NAMED_CALL = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
_MISTRAL: Schema = {
    "fields": {
        "reasoning_content": {"open": "[THINK]", "close": "[/THINK]", "content": "text"},
        "tool_calls": {
            "open_pattern": r"\[TOOL_CALLS\](?P<name>[\w.-]+)\[ARGS\]",
            "close_pattern": r"(?=\[TOOL_CALLS\])",
            "repeats": True,
            "content": "json",
            "transform": _NAMED_CALL,
        },
        "content": {"content": "text"},
    }
}
# TRL's patterns miss a hyphen in a tool's name and gpt-oss naming the tool after the channel, and find LFM's in prose.
_CORRECTIONS = {
    r"\[|,\s*)": r"\[|,(?<=<\|tool_call_start\|>[\s\S]*)\s*)",
    r"\s*\w+\(": r"\s*[\w.-]+\(",
    r"(?P<name>\w+)": r"(?P<name>[\w.-]+)",
    r"(?P<name>\S+?)<\|channel\|>commentary\s+json": (
        r"(?P<name>[\w.-]+)(?:<\|channel\|>commentary)?\s*(?:<\|constrain\|>)?(?:json)?"
    ),
}


def schemas(tokenizer: Any, template: ChatTemplate) -> Iterator[Schema]:
    """Those that may fit, likeliest first. TRL knows a template by its exact text, so its others are worth a try."""
    if own := getattr(tokenizer, "response_template", None):
        yield own
    if template.knows_tools:
        from trl import chat_template_utils as known

        named: Any = SimpleNamespace(chat_template=template.original)
        with suppress(ValueError):
            yield known.add_response_schema(named).response_template
        yield from (one for name, one in vars(known).items() if name.endswith("_template") and isinstance(one, dict))
        yield _MISTRAL


class ReplyFormat:
    """A response template, made to agree with the chat template on where reasoning starts.

    Several of TRL's take a block that never closes for the answer, so `<think>` is always read in one way.
    """

    def __init__(self, schema: Schema, template: ChatTemplate, end_of_calls: str) -> None:
        self._block = template.block
        fields = {name: dict(field) for name, field in schema["fields"].items()}
        calls, content = fields.pop("tool_calls", None), fields.pop("content", {})
        if not content.keys() & {"open", "open_pattern"}:
            content = {"content": "text"}  # the sampler ends a turn, at a token: its name in the text does not
        self._opened = self._block.opening + "\n"
        if self._block is THINK and (not fields or THINK.closing in str(fields)):
            opening = rf"\A(?:{_OPENED}|\s*<think>)\s*" if fields or template.thinks else rf"\A{_OPENED}\s*"
            fields = {"reasoning": {"open_pattern": opening, "close_pattern": r"\s*</think>\s*", "content": "text"}}
            self._opened = _OPENED
        fields["content"] = content
        self._without_calls = self._with_calls = _compiled(fields)
        self.reads_calls = calls is not None and template.native_tools
        self._last = ""
        if calls is not None and self.reads_calls:
            for key, (wrong, right) in product(calls.keys() & {"open_pattern", "close_pattern"}, _CORRECTIONS.items()):
                calls[key] = calls[key].replace(wrong, right)
            self._with_calls = _compiled(fields | {"tool_calls": calls})
            closing = str(calls.get("close_pattern") or calls.get("close")).replace("\\", "")
            self._last = end_of_calls if end_of_calls in closing else ""

    def reader(self, prompt: str, tools: Sequence[ToolSpec]) -> "Reader":
        """For the reply to a prompt that ends so. Calls are read only where tools were offered."""
        parser = ResponseParser(
            self._with_calls if tools else self._without_calls,
            prefix=self._opened if self._block.is_open(prompt) else "",
            tools=[tool.to_chat() for tool in tools],
        )
        return Reader(parser, self._last if tools else "")


class Reader:
    """Reads one reply, whole or in pieces. Either way the text is the same, so a stream adds up to its message."""

    def __init__(self, parser: ResponseParser, last: str) -> None:
        self._parser, self._last = parser, last
        self._calls: list[Any] = []
        self._broken = False

    def feed(self, piece: str) -> tuple[str, str]:
        """The further text and reasoning that are now certain."""
        try:
            return ("", "") if self._broken else self._sort(self._parser.feed(piece))
        except (ValueError, TypeError, LookupError, RecursionError):
            self._broken = True
            return "", ""

    def finish(self, rest: str, turn: int) -> tuple[str, str, tuple[ToolCall, ...]]:
        """The text and reasoning not yet given, and all calls. Raises ValueError if a call cannot be read."""
        try:
            text, reasoning = self._sort([*self._parser.feed(rest + self._last), *self._parser.finalize()[1]])
            calls = tuple(as_call(call["function"], f"call_{turn}_{at}") for at, call in enumerate(self._calls))
        except (TypeError, LookupError, AttributeError, RecursionError) as error:
            raise ValueError("a call has another shape") from error
        return text.removesuffix(self._last), reasoning.removesuffix(self._last), calls

    def _sort(self, events: Sequence[Mapping[str, Any]]) -> tuple[str, str]:
        text = reasoning = ""
        for event in events:
            match event:
                case {"field": "tool_calls", "value": value}:
                    self._calls += value if isinstance(value, list) else [value]
                case {"field": "content", "text": piece}:
                    text += piece
                case {"field": field, "text": piece} if field != "tool_calls":
                    reasoning += piece
        return text, reasoning


def _compiled(fields: Mapping[str, Any]) -> Any:
    return load_response_template({"start_anchor": "\0", "fields": dict(fields)})  # a prefix is only ever an opening
