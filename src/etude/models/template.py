"""From messages to text, by the model's own chat template.

Whatever a template must be told, or cannot do, is put before it as Jinja. So an export holds one template that makes
the same prompts in any engine.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jinja2 import TemplateError

from etude.core.errors import InputError
from etude.core.messages import Message, ToolCall, ToolSpec, for_template
from etude.models import tool_tags

PROBE = "zqxv"
"""A word that no template writes itself."""
QUESTION = Message("user", "?")
TOOL = ToolSpec("probe", f"{PROBE}.", {"type": "object", "properties": {"x": {"type": "string", "description": "x"}}})
CALL = Message("assistant", tool_calls=(ToolCall("call_0_0", TOOL.name, json.dumps({"x": PROBE})),))
RESULT = Message("tool", "1", call_id="call_0_0")

# Noncharacters, which Unicode keeps for a program's internal use
_TEXT, _REASONING = "\ufdd1", "\ufdd2"
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_PLAIN = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' }}{{ '\n' }}{% endfor %}"
    "{{ 'Assistant:\n' if add_generation_prompt }}"
)
_CONTENT_AS_PARTS = """
{%- set parts = namespace(messages=[]) -%}
{%- for message in messages -%}
  {%- set content = [{"type": "text", "text": message.content}] if message.content is string else message.content -%}
  {%- set parts.messages = parts.messages + [{"role": message.role, "content": content}] -%}
{%- endfor -%}
{%- set messages = parts.messages -%}
""".strip()
_SYSTEM_AS_USER = r"""
{%- set folded = namespace(messages=[], text="") -%}
{%- for message in messages -%}
  {%- if message.role == "system" -%}
    {%- set folded.text = folded.text ~ message.content ~ "\n\n" -%}
  {%- elif folded.text and message.role == "user" -%}
    {%- set folded.messages = folded.messages + [{"role": "user", "content": folded.text ~ message.content}] -%}
    {%- set folded.text = "" -%}
  {%- else -%}
    {%- set folded.messages = folded.messages + [message] -%}
  {%- endif -%}
{%- endfor -%}
{%- set messages = folded.messages + ([{"role": "user", "content": folded.text | trim}] if folded.text else []) -%}
""".strip()


@dataclass(frozen=True, slots=True)
class Block:
    """The marks around reasoning, which a prompt may leave open or close before the model writes."""

    opening: str
    closing: str
    gap: str = ""
    """Between the block and the answer."""

    def around(self, reasoning: str) -> str:
        return f"{self.opening}\n{reasoning}\n{self.closing}{self.gap}"

    def is_open(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.opening)

    def is_closed(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.closing)


THINK = Block("<think>", "</think>", "\n\n")
_BLOCKS = (Block("<|channel>thought", "<channel|>"), Block("[THINK]", "[/THINK]"), THINK)


class ChatTemplate:
    """A tokenizer's template with `options` as its arguments, or a plain one where it has none."""

    def __init__(self, tokenizer: Any, options: Mapping[str, object], tags: bool) -> None:
        self._tokenizer = tokenizer
        given = tokenizer.chat_template
        self.original: str = tokenizer.get_chat_template(tools=[TOOL.to_chat()]) if given else _PLAIN
        self.source = self._adapted(tokenizer.get_chat_template() if given else _PLAIN, options)
        self._with_tools = self._adapted(self.original, options)
        self.block = next((block for block in _BLOCKS if block.closing in self.original), THINK)
        self.thinks = self.block.opening in self.original or self.block.closing in self.original
        self._writes_reasoning = PROBE in self._try(self.source, QUESTION, Message("assistant", "a", PROBE))

        called = self._try(self._with_tools, QUESTION, CALL, RESULT, tools=[TOOL])
        self.knows_tools = TOOL.description in called and PROBE in called.replace(TOOL.description, "")
        self.native_tools = self.knows_tools and not tags
        self.calls_in_tags = not self.native_tools or tool_tags.write_calls(CALL) in called
        twice = self._try(self._with_tools, QUESTION, replace(CALL, tool_calls=CALL.tool_calls * 2), tools=[TOOL])
        self._one_call = self.native_tools and twice.count(PROBE) <= called.count(PROBE)

    @property
    def source_with_tools(self) -> str:
        return self._with_tools if self.native_tools else tool_tags.flattening(self.source)

    def render(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), *, then_reply: bool = True) -> str:
        self._check_calls(messages)
        if not self.native_tools:
            messages, tools = tool_tags.flatten(messages, tools), ()
        try:
            return self._apply(self._with_tools if tools else self.source, messages, tools, then_reply)
        except (TemplateError, TypeError) as error:
            raise InputError(f"the model's chat template refuses the conversation: {error}") from error

    def write(self, prompt: str, turn: Message, tools: Sequence[ToolSpec], end: re.Pattern[str], cut_off: bool) -> str:
        """What a model writes after `prompt` to make this turn, up to its `end`.

        The template writes all that surrounds the text and the reasoning. Those are put in afterwards, as it might
        trim them.
        """
        self._check_calls([turn])
        opened, closed = self.block.is_open(prompt), self.block.is_closed(prompt)
        if not turn.reasoning and (opened or closed or self._writes_reasoning or self.block is not THINK):
            turn = _reasoning_apart(turn)
        reasoning = "" if closed else turn.reasoning.strip()
        text = turn.text.lstrip() if reasoning else turn.text
        if turn.reasoning and not (self.thinks or self._writes_reasoning):
            text, reasoning = THINK.around(reasoning) + text.lstrip(), ""
        marked = replace(turn, text=_TEXT if text or not turn.tool_calls else "", reasoning="")
        frame = self._frame(marked, tools, end)
        if opened or reasoning:
            thought = self._frame(replace(marked, reasoning=_REASONING), tools, end)
            if _REASONING not in thought:
                thought = self.block.around(_REASONING) + self._after_block(frame)
                thought = thought.replace(f"\n{_REASONING}", _REASONING) if opened else thought
            written = prompt[prompt.rindex(self.block.opening) :] if opened else ""
            frame = thought[len(written) if thought.startswith(written) else thought.index(_REASONING) :]
        elif closed:
            frame = self._after_block(frame, keep_gap=prompt.endswith(self.block.closing))

        if cut_off and not turn.tool_calls:
            frame = "".join(frame.partition(_REASONING if reasoning and not text else _TEXT)[:2])
        before, mark, after = frame.partition(_TEXT)
        # Where a template puts space around the text, a sampled text holds that space already.
        before = before.rstrip() if text[:1].isspace() else before
        after = after.lstrip() if text[-1:].isspace() else after
        return before.replace(_REASONING, reasoning) + (text if mark else "") + after

    def _frame(self, turn: Message, tools: Sequence[ToolSpec], end: re.Pattern[str]) -> str:
        """The turn as the answer to a question, without its heading and its end."""
        tools = tools if self.native_tools else ()
        source = self._with_tools if tools else self.source
        opening, closing = re.escape(self.block.opening), re.escape(self.block.closing)
        try:
            prompt = self._apply(source, [QUESTION], tools, then_reply=True)
            whole = self._apply(source, [QUESTION, turn], tools, then_reply=False)
        except (TemplateError, TypeError) as error:
            raise InputError(f"the model's chat template cannot write a turn to train on: {error}") from error
        heading = re.sub(rf"(?:{opening}\s*(?:{closing})?|{closing})\s*\Z", "", prompt)
        # Some templates move the system text or the tools when a question is no longer the last message.
        heading = heading if whole.startswith(heading) else heading[heading.rindex(QUESTION.text) :]
        return end.split(whole.partition(heading)[2], maxsplit=1)[0] if heading in whole else turn.text

    def _check_calls(self, messages: Sequence[Message]) -> None:
        if self._one_call and any(len(message.tool_calls) > 1 for message in messages):
            raise InputError(
                "the model's chat template cannot write several calls in one turn. "
                'Leave out the tasks that need them, or set [model] tool_calls = "tags"'
            )

    def _after_block(self, frame: str, keep_gap: bool = False) -> str:
        _, closing, answer = frame.partition(self.block.closing)
        return frame if not closing else answer if keep_gap else answer.lstrip()

    def _adapted(self, source: str, options: Mapping[str, object]) -> str:
        for name, value in sorted(options.items()):
            start, end = f"{{#- chat_template_kwargs -#}}{{%- set {name} = ", " -%}\n"
            source = re.sub(f"{re.escape(start)}.*\n", "", source)  # as an export's has it
            source = start + json.dumps(value, ensure_ascii=False) + end + source
        asked = Message("user", PROBE)
        if PROBE not in self._try(source, asked) and PROBE in self._try(_CONTENT_AS_PARTS + source, asked):
            source = _CONTENT_AS_PARTS + source
        try:
            shown = self._apply(source, [asked], (), then_reply=True)
        except (TemplateError, TypeError) as error:
            raise self._broken(str(error)) from error
        if PROBE not in shown:
            raise self._broken("it leaves the question out")
        system = self._try(source, Message("system", PROBE), QUESTION, then_reply=True)
        return source if PROBE in system else _SYSTEM_AS_USER + source

    def _broken(self, reason: str) -> InputError:
        return InputError(
            f"the chat template of {self._tokenizer.name_or_path!r} is broken: {reason}. "
            "Check [model] chat_template_kwargs, mend the template, or copy or download the model again"
        )

    def _try(self, source: str, *messages: Message, tools: Sequence[ToolSpec] = (), then_reply: bool = False) -> str:
        try:
            return self._apply(source, messages, tools, then_reply)
        except (TemplateError, TypeError):
            return ""

    def _apply(self, source: str, messages: Sequence[Message], tools: Sequence[ToolSpec], then_reply: bool) -> str:
        chats = list(for_template(messages))
        for chat, message in zip(chats, messages, strict=True):
            chat.pop("name", None)  # a server is not sent it, and a prompt must be the same whichever engine makes it
            chat |= dict.fromkeys(_REASONING_KEYS if message.reasoning else (), message.reasoning)
        text: str = self._tokenizer.apply_chat_template(
            chats,
            tools=[tool.to_chat() for tool in tools] or None,
            chat_template=source,
            add_generation_prompt=then_reply,
            tokenize=False,
        )
        return text


def _reasoning_apart(turn: Message) -> Message:
    """A server without a reasoning parser leaves the block in the text, and so do teachers and references."""
    reasoning, closing, text = turn.text.partition(THINK.closing)
    if not closing and not reasoning.lstrip().startswith(THINK.opening):
        return turn
    return replace(turn, text=text.lstrip(), reasoning=reasoning.lstrip().removeprefix(THINK.opening))
