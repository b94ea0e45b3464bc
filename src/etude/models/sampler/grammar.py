"""A constraint as a grammar for llguidance, which says what tokens may come next. Reasoning stays free."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer
from torch import Tensor

from etude.core.errors import AttemptError, EtudeError, InputError, gist
from etude.core.messages import ToolCall, ToolSpec
from etude.core.sampling import Constraint
from etude.core.words import NONE
from etude.models.chat import ChatFormat
from etude.models.template import CALL, TOOL

_JSON_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?", "lenient": True}
_MOST_CALLS = 8


class Matcher:
    """For one sample. `opening` may start its reasoning, or is empty if that has begun; `closing` ends it."""

    def __init__(self, matcher: LLMatcher, opening: Sequence[int] = (), closing: Sequence[int] = ()) -> None:
        self._matcher, self._opening, self._closing = matcher, list(opening[:1]), list(closing)
        self._consumed: list[int] = []

    def forbidden(self, tokens: list[int]) -> Tensor | None:
        """True for each token that may not follow these. None where any may."""
        if (answer := self._answer(tokens)) is None:
            return None
        if answer[: len(self._consumed)] != self._consumed:  # the sample has started again
            self._matcher.reset()
            self._consumed = []
        self._matcher.consume_tokens(answer[len(self._consumed) :])
        self._consumed = answer
        forbidden = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8) == 0
        if self._matcher.is_error():
            raise AttemptError(f"the constraint failed: {self._matcher.get_error().partition(chr(10))[0]}")
        forbidden[[] if tokens else self._opening] = False
        return forbidden

    def _answer(self, tokens: list[int]) -> list[int] | None:
        if not self._closing or tokens[: len(self._opening)] != self._opening:
            return list(tokens)
        ends = range(len(self._closing), len(tokens) + 1)
        return next((tokens[end:] for end in ends if tokens[end - len(self._closing) : end] == self._closing), None)


class Grammars:
    """For one model. Nothing is built until a constraint is met."""

    def __init__(self, chat: ChatFormat, stop_ids: Collection[int], vocabulary: int) -> None:
        self._chat, self._stop_ids, self._vocabulary = chat, sorted(stop_ids), vocabulary
        self._compiled = lru_cache(maxsize=16)(self._compile)

    def matcher(self, constraint: Constraint, tools: Sequence[ToolSpec], prompt: Sequence[int]) -> Matcher:
        block = self._chat.reasoning_block(prompt)
        answer = self._calls(tools) if constraint.kind == "calls" else _answer(constraint)
        gap = "/\\n{1,2}/? " if block else ""
        marks = (self._chat.tokenizer.encode(mark, add_special_tokens=False) for mark in block or ())
        return Matcher(self._compiled(f"start: {gap}answer\n{answer}").deep_copy(), *marks)

    def _compile(self, grammar: str) -> LLMatcher:
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise AttemptError(f"the constraint cannot be applied: {gist(ValueError(matcher.get_error()))}")
        return matcher

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        from llguidance.hf import from_tokenizer

        try:
            return from_tokenizer(
                self._chat.tokenizer, max(self._vocabulary, len(self._chat.tokenizer)), self._stop_ids
            )
        except ValueError as error:
            raise InputError(f"llguidance cannot read the model's tokenizer: {gist(error)}") from None

    def _calls(self, tools: Sequence[ToolSpec]) -> str:
        """A reply in words is free, unless it begins like a call, since it may be the answer after a tool's result."""
        before, between, after, again = self._call_form
        named = (f"{self._literal(before + tool.name + between)} tool_{at}" for at, tool in enumerate(tools))
        further = f"({self._literal(again)} call){{0,{_MOST_CALLS - 1}}}" if again is not None else ""
        return "\n".join(
            [
                f"answer: call {further} | /[^<\\[{{`\\s][^<]*/",
                f"call: ({' | '.join(named)}) {self._literal(after)}",
                *(f"tool_{at}: {_json(_closed(tool.parameters))}" for at, tool in enumerate(tools)),
            ]
        )

    @cached_property
    def _call_form(self) -> tuple[str, str, str, str | None]:
        """What the template writes around a call's name and its arguments, and between two calls if it can."""
        [call] = CALL.tool_calls
        one = self._chat.written_calls([call], [TOOL])
        if not (parts := re.fullmatch(f"(.*?){call.name}(.*){re.escape(call.arguments)}(.*)", one, re.DOTALL)):
            raise InputError("the model's template does not write a call's arguments as JSON, so no schema holds them")
        again = None
        with suppress(EtudeError):  # some write one call in a turn
            two = self._chat.written_calls([call, ToolCall("call_0_1", call.name, call.arguments)], [TOOL])
            if len(two) >= 2 * len(one) and two.startswith(one) and two.endswith(one):
                again = two[len(one) : -len(one)]
        return parts[1], parts[2], parts[3], again

    def _literal(self, text: str) -> str:
        """Added tokens, such as `<tool_call>`, are named by their ids."""
        added = {name: id for name, id in self._chat.tokenizer.get_added_vocab().items() if name.strip()}
        names = "|".join(map(re.escape, sorted(added, key=len, reverse=True))) or "(?!)"
        parts = filter(None, re.split(f"({names})", text))
        return " ".join(f"<[{added[part]}]>" if part in added else _quoted(part) for part in parts) or '""'


def _answer(constraint: Constraint) -> str:
    if constraint.kind == "json":
        return f"answer: {_json(json.loads(constraint.schema))}"
    label = f"LABEL: {' | '.join(map(_quoted, constraint.labels))}"
    if constraint.kind == "label":
        return f"answer: LABEL\n{label}"
    return f'answer: LABEL (/[,;] / LABEL){{0,{len(constraint.labels)}}} | "{NONE}"\n{label}'


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _json(schema: Mapping[str, Any]) -> str:
    return f"%json {json.dumps(_in_any_order(schema) | {'x-guidance': _JSON_OPTIONS})}"


def _closed(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"additionalProperties": False, **schema}


def _in_any_order(schema: Mapping[str, Any]) -> dict[str, Any]:
    """llguidance keeps to the order of `properties`, and a model has its own. So optional keys become patterns."""
    if not isinstance(fields := schema.get("properties"), Mapping) or schema.get("additionalProperties") is not False:
        return dict(schema)
    fields = {name: _in_any_order(one) if isinstance(one, Mapping) else one for name, one in fields.items()}
    free = [name for name in fields if name not in schema.get("required", ()) and re.fullmatch(r"[\w -]+", name)]
    patterns = {f"^{name}$": fields.pop(name) for name in free}
    return {**schema, "properties": fields} | ({"patternProperties": patterns} if patterns else {})
