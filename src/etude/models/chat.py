"""Between messages and tokens. Sampling and training both go through here, so they cannot disagree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from etude.core.attempts import Transcript
from etude.core.errors import InputError
from etude.core.messages import Message, ToolCall, ToolSpec, for_template
from etude.models import tool_tags

_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' }}{{ '\n' }}{% endfor %}"
    "{{ 'Assistant:\n' if add_generation_prompt }}"
)
_QUOTE = "\ufdd0"  # a noncharacter: Unicode keeps it for a program's internal use
_MARK = "\ufdd1"
_UNSENT = ("name", "reasoning_content")
_PROBE = ToolSpec("probe", "A probe.", {"type": "object", "properties": {}})


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: tuple[int, ...] = ()
    loss: tuple[bool, ...] = ()
    """True for the tokens that the model wrote."""


class ChatFormat:
    """A tokenizer with its chat template, or with a plain one where it has none.

    A special token's name inside a message, such as `<|im_end|>`, is encoded as ordinary text.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer: Any = tokenizer
        self._template = None if tokenizer.chat_template else _PLAIN_TEMPLATE
        self._special = {id: token.content for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        names = sorted(self._special.values(), key=len, reverse=True)
        self._special_names = re.compile("|".join(map(re.escape, names)) or "(?!)")
        self._native_tools = self._writes_tool_tags()
        self.end_of_turn = self._find_end_of_turn()

    @property
    def template(self) -> str:
        """The one that prompts without tools are made with."""
        return self._template or str(self._tokenizer.get_chat_template())

    @property
    def template_with_tools(self) -> str:
        """One with which any engine makes the prompts that `prompt` makes, tools included."""
        if self._native_tools:
            return str(self._tokenizer.get_chat_template(tools=[_PROBE.to_chat()]))
        return tool_tags.flattening(self.template)

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> tuple[int, ...]:
        """The tokens after which the model writes its next turn."""
        return self._encode(self._render(messages, tools))

    def reply(self, ids: Sequence[int], tools: Sequence[ToolSpec] = (), turn: int = 0) -> Message:
        text = self._tokenizer.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return tool_tags.read_calls(text, turn) if tools else Message("assistant", text)

    def after_turn(self, turn: Message, results: Sequence[Message], tools: Sequence[ToolSpec]) -> tuple[int, ...]:
        """The tokens between the end of a turn and the start of the model's next: its calls' results, as templated.

        With these a conversation grows token by token, and nothing that the model wrote is decoded and encoded again.
        """
        calls = tuple(ToolCall(call.id, "probe", "{}") for call in turn.tool_calls)
        text = self._render([Message("user", "?"), Message("assistant", _MARK, tool_calls=calls), *results], tools)
        after = self._encode(text.partition(_MARK)[2])
        return after[after.index(self.end_of_turn) + 1 :] if self.end_of_turn in after else after

    def training_tokens(self, transcript: Transcript) -> list[Tokens]:
        """Every turn of the model, after exactly the prompt that it saw for that turn.

        That is one sequence, unless the template rewrites history (some drop earlier thinking). Then a turn whose
        prompt does not continue the sequence so far starts another.
        """
        sequences: list[Tokens] = []
        for index, turn in enumerate(transcript.turns):
            if turn.role != "assistant":
                continue
            history, last = [*transcript.prompt, *transcript.turns[:index]], turn is transcript.turns[-1]
            prompt, reply = self._turn(history, transcript.tools, turn, last)
            if transcript.finish != "length" or not last:
                reply += (self.end_of_turn,)
            continues = sequences and prompt[: len(sequences[-1].ids)] == sequences[-1].ids
            loss = sequences.pop().loss if continues else ()
            sequences.append(Tokens(prompt + reply, loss + (False,) * (len(prompt) - len(loss)) + (True,) * len(reply)))
        return sequences

    def _turn(
        self, history: Sequence[Message], tools: Sequence[ToolSpec], turn: Message, last: bool
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        before = self._render(history, tools)
        text = tool_tags.write_calls(turn, mend=not last)  # a broken call that is the answer is what DPO must reject
        if turn.reasoning:
            opening = "" if before.rstrip().endswith("<think>") else "<think>\n"
            text = f"{opening}{turn.reasoning.strip()}\n</think>\n\n{text.lstrip()}"
        text = self._quote(text)
        prompt, whole = self._encode(before), self._encode(before + text)
        # Encoded alone, a reply gets a leading space from some tokenizers; together, it can merge into the prompt.
        reply = whole[len(prompt) :] if whole[: len(prompt)] == prompt else self._encode(text)
        return prompt, reply

    def _render(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> str:
        if not self._native_tools:
            messages, tools = tool_tags.flatten(messages, tools), ()
        try:
            return self._apply([replace(message, text=self._quote(message.text)) for message in messages], tools)
        except TemplateError as error:
            raise InputError(f"the model's chat template refuses the prompt: {error}") from error

    def _apply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], *, then_reply: bool = True) -> str:
        # A server is sent neither, and a prompt must be the same whichever engine samples it.
        chats = [{key: chat[key] for key in chat if key not in _UNSENT} for chat in for_template(messages)]
        text: str = self._tokenizer.apply_chat_template(
            chats,
            tools=[tool.to_chat() for tool in tools] or None,
            chat_template=self._template,
            add_generation_prompt=then_reply,
            tokenize=False,
        )
        return text

    def _quote(self, text: str) -> str:
        return self._special_names.sub(rf"{_QUOTE}\g<0>{_QUOTE}", text.replace(_QUOTE, "\ufffd"))

    def _encode(self, text: str) -> tuple[int, ...]:
        ids: list[int] = []
        for index, part in enumerate(text.split(_QUOTE)):
            quoted = index % 2 == 1
            ids += self._tokenizer.encode(part, add_special_tokens=False, split_special_tokens=quoted, verbose=False)
        return tuple(ids)

    def _writes_tool_tags(self) -> bool:
        called = Message("assistant", tool_calls=(ToolCall("call_0", "probe", '{"x": 1}'),))
        try:
            text = self._apply([Message("user", "?"), called, Message("tool", "1", call_id="call_0")], [_PROBE])
        except (TemplateError, TypeError):
            return False
        return tool_tags.write_calls(called) in text and _PROBE.description in text

    def _find_end_of_turn(self) -> int:
        try:
            text = self._apply([Message("user", "?"), Message("assistant", "probe")], (), then_reply=False)
        except TemplateError as error:
            raise InputError(
                f"the chat template of {self._tokenizer.name_or_path!r} is broken: {error}. "
                "Mend it, or copy or download the model again"
            ) from error
        after = self._encode(text.rpartition("probe")[2])
        end: int | None = next((id for id in after if id in self._special), self._tokenizer.eos_token_id)
        if end is None:
            raise InputError("the model's tokenizer has no token that ends a reply")
        return end
