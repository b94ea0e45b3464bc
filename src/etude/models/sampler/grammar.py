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
from etude.core.sampling import Constrained, Constraint, Decoding
from etude.core.words import NONE
from etude.models.chat import ChatFormat
from etude.models.faults import RefusedError
from etude.models.sampler.batch import Live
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

    def matcher(self, decoding: Decoding, tools: Sequence[ToolSpec], prompt: Sequence[int]) -> Matcher | None:
        """For the form that a client asks for, or else for the policy's constraint. None if there is neither."""
        answer = self._requested(decoding.options, tools) if isinstance(decoding, Live) else None
        if answer is None and isinstance(decoding, Constrained) and (constraint := decoding.constraint):
            answer = self._calls_or_words(tools) if constraint.kind == "calls" else _answer(constraint)
        if answer is None:
            return None
        block = self._chat.reasoning_block(prompt)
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

    def _calls_or_words(self, tools: Sequence[ToolSpec]) -> str:
        """A reply in words is free, unless it begins like a call, since it may be the answer after a tool's result."""
        return f"answer: calls | /[^<\\[{{`\\s][^<]*/\n{self._calls(tools)}"

    def _requested(self, options: Mapping[str, Any], tools: Sequence[ToolSpec]) -> str | None:
        schema, choice = _schema_of(options.get("response_format")), options.get("tool_choice")
        single = options.get("parallel_tool_calls") is False
        if not tools or not (schema or choice or single or any(tool.strict for tool in tools)):
            return f"answer: {_json(schema)}" if schema else None
        match choice:
            case {"function": {"name": name}} if named := [tool for tool in tools if tool.name == name]:
                return f"answer: calls\n{self._calls(named, single=True)}"
            case "required":
                return f"answer: calls\n{self._calls(tools, single)}"
            case None if schema:
                return f"answer: calls | {_json(schema)}\n{self._calls(tools, single)}"
            case None:  # any words, but once a call has begun it is held to its schema
                mark = self._literal(self._opening)
                begun = f"begun: WORDS? {mark}" if mark.startswith("<[") else f"begun[lazy]: WORDS? {mark}"
                return f"answer: WORDS | begun rest\n{begun}\nWORDS: /(?s:.+)/\n{self._calls(tools, single)}"
        raise RefusedError("tool_choice is auto, none, required, or one of the request's functions")

    def _calls(self, tools: Sequence[ToolSpec], single: bool = False) -> str:
        """The rules `calls`, and `rest` for all of that after the opening."""
        before, between, after, again = self._call_form
        opening, before = self._literal(self._opening), before.removeprefix(self._opening)
        named = (f"{self._literal(before + tool.name + between)} tool_{at}" for at, tool in enumerate(tools))
        further = "" if single or again is None else f"({self._literal(again)} {opening} call){{0,{_MOST_CALLS - 1}}}"
        return "\n".join(
            [
                f"calls: {opening} rest",
                f"rest: call {further}",
                f"call: ({' | '.join(named)}) {self._literal(after)}",
                *(f"tool_{at}: {_json(_closed(tool.parameters))}" for at, tool in enumerate(tools)),
            ]
        )

    @cached_property
    def _opening(self) -> str:
        """What shows that a call has begun: its first added token, or else its first line."""
        first = next(filter(None, self._added.split(self._call_form[0])), "")
        return first.partition("\n")[0] or first

    @cached_property
    def _added(self) -> re.Pattern[str]:
        added = sorted(filter(str.strip, self._chat.tokenizer.get_added_vocab()), key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, added)) or '(?!)'})")

    @cached_property
    def _call_form(self) -> tuple[str, str, str, str | None]:
        """What the template writes around a call's name and its arguments, and between two calls if it can."""
        [call] = CALL.tool_calls
        one = self._chat.written_calls([call], [TOOL])
        if not (parts := re.fullmatch(f"(.*?){call.name}(.*){re.escape(call.arguments)}(.*)", one, re.DOTALL)):
            raise InputError(
                "the model's template does not write a call's arguments as JSON, so no schema holds them. "
                'With [model] tool_calls = "tags" it is asked for JSON'
            )
        again = None
        with suppress(EtudeError):  # some write one call in a turn
            two = self._chat.written_calls([call, ToolCall("call_0_1", call.name, call.arguments)], [TOOL])
            if len(two) >= 2 * len(one) and two.startswith(one) and two.endswith(one):
                again = two[len(one) : -len(one)]
        return parts[1], parts[2], parts[3], again

    def _literal(self, text: str) -> str:
        """Added tokens, such as `<tool_call>`, are named by their ids."""
        ids, parts = self._chat.tokenizer.convert_tokens_to_ids, filter(None, self._added.split(text))
        return " ".join(f"<[{ids(part)}]>" if self._added.fullmatch(part) else _quoted(part) for part in parts) or '""'


def _schema_of(response_format: object) -> Mapping[str, Any] | None:
    match response_format:
        case None:
            return None
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}} if schema:
            return schema
        case {"type": "json_object" | "json_schema"}:
            return {"type": "object"}
    raise RefusedError("response_format is text, json_object or json_schema")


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
