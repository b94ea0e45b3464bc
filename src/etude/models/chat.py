"""Between messages and tokens. Sampling, training and exports all go through here, so they cannot disagree."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from transformers import PreTrainedTokenizerBase

from etude.core.attempts import Transcript
from etude.core.errors import InputError
from etude.core.messages import Message, ToolCall, ToolSpec
from etude.models import tool_tags
from etude.models.loading import Checkpoint, load_tokenizer
from etude.models.replies import TEXT_ALONE, ReplyFormat, schemas
from etude.models.template import CALL, PROBE, QUESTION, RESULT, TOOL, ChatTemplate

Follow = Callable[[int], tuple[str, str]]
"""Takes a reply's next token, and gives the further text and reasoning that are then certain."""

_QUOTE = "\ufdd0"  # a noncharacter: Unicode keeps it for a program's internal use
_PROMPT_END = 32  # tokens enough to hold what a template writes of the model's turn
_ANSWER = Message("assistant", PROBE)
_OWN_PARSER = "Give the model's tokenizer_config.json a response_template"


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: tuple[int, ...] = ()
    loss: tuple[bool, ...] = ()
    """True for the tokens that the model wrote."""


class ChatFormat:
    """A tokenizer with its chat template, or with a plain one where it has none.

    A special token's name inside a message, such as `<|im_end|>`, is encoded as ordinary text. A template whose replies
    cannot be read back as it writes them is refused: at once, or for its calls when tools are first offered.
    """

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, options: Mapping[str, object] | None = None, tags: bool = False
    ) -> None:
        self.tokenizer: Any = tokenizer
        self._added = {id: token for id, token in tokenizer.added_tokens_decoder.items() if token.content.strip()}
        self._special = {id: token.content for id, token in self._added.items() if token.special}
        self._special_names = _any_of(self._special.values())
        self._template = ChatTemplate(tokenizer, options or {}, tags)
        self.end_of_turn, self._end_of_calls = self._find_ends()
        self.stop_ids = frozenset({self.end_of_turn, self._end_of_calls})
        self._end = re.compile(f"(?:{_any_of([self._decode([id]) for id in self.stop_ids]).pattern})(?!{_QUOTE})")
        self._usual_prompt = self._encode(self._template.render([QUESTION]))
        self._choose_reply_format()

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Self:
        return cls(load_tokenizer(checkpoint), checkpoint.template_options, checkpoint.tool_tags)

    @property
    def template(self) -> str:
        """One with which any engine makes the prompts of `prompt`, without tools. Its arguments are set in it."""
        return self._template.source

    @property
    def template_with_tools(self) -> str:
        """Likewise, tools included."""
        return self._template.source_with_tools

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> tuple[int, ...]:
        """The tokens after which the model writes its next turn."""
        return self._encode(self._render(messages, tools))

    def reply(
        self, ids: Sequence[int], tools: Sequence[ToolSpec] = (), turn: int = 0, prompt: Sequence[int] = ()
    ) -> Message:
        """`ids` are without the stop token. `prompt` may have opened a block of reasoning; by default it is a question.

        A call that cannot be read has no name. Unless it is in tags, its arguments are the whole reply.
        """
        written, ending, controls = self._decode(ids), self._ending(prompt), self._controls(ids)
        try:
            text, reasoning, calls = self._replies.reader(ending, tools).finish(written, turn)
        except ValueError:
            text, reasoning, calls = self._replies.reader(ending, ()).finish(written, turn)
            if not self._template.calls_in_tags:
                text, calls = "", (ToolCall(f"call_{turn}_0", "", written),)
        if calls:
            text = text.rstrip()
        elif tools and self._template.calls_in_tags:
            tagged = tool_tags.read_calls(text, turn)
            text, calls = tagged.text, tagged.tool_calls
        return Message("assistant", controls.sub("", text), controls.sub("", reasoning).rstrip(), calls)

    def follow(self, prompt: Sequence[int], tools: Sequence[ToolSpec] = ()) -> Follow:
        """Reads a reply as it is drawn. The pieces add up to the start of what `reply` gives."""
        reader, ids = self._replies.reader(self._ending(prompt), tools), list[int]()
        context = told = 0

        def hear(token: int) -> tuple[str, str]:
            # New tokens are read after the last ones told, which decide their spacing. Half a character has to wait.
            nonlocal context, told
            ids.append(token)
            before, after = self._decode(ids[context:told]), self._decode(ids[context:])
            if after.endswith("\ufffd") or len(after) <= len(before):
                return "", ""
            context, told = told, len(ids)
            text, reasoning = reader.feed(after[len(before) :])
            controls = self._controls(ids)
            return controls.sub("", text), controls.sub("", reasoning)

        return hear

    def after_turn(self, turn: Message, results: Sequence[Message], tools: Sequence[ToolSpec]) -> tuple[int, ...]:
        """The tokens between the end of a turn and the start of the model's next: its calls' results, as templated.

        With these a conversation grows token by token, and nothing that the model wrote is decoded and encoded again.
        """
        calls = tuple(replace(call, arguments=CALL.tool_calls[0].arguments) for call in turn.tool_calls)
        marked = Message("assistant", tool_calls=calls) if calls and self._template.native_tools else _ANSWER
        after = self._encode(self._render([QUESTION, marked, *results], tools).partition(PROBE)[2])
        ends = self.stop_ids.intersection(after) or self._special
        return after[next((at + 1 for at, id in enumerate(after) if id in ends), 0) :]

    def written_calls(self, calls: Sequence[ToolCall], tools: Sequence[ToolSpec]) -> str:
        """A turn of these calls as the model would write it, after any reasoning."""
        _, ids = self._turn(self._render([QUESTION], tools), Message("assistant", tool_calls=tuple(calls)), tools)
        return self._decode(ids).rpartition(self._template.block.closing)[2].lstrip()

    def reasoning_block(self, prompt: Sequence[int]) -> tuple[str, str] | None:
        """What may open reasoning after the prompt, and what closes it. The first is empty if it is open already."""
        block, ending = self._template.block, self._ending(prompt)
        if not self._template.thinks or block.is_closed(ending):
            return None
        return "" if block.is_open(ending) else block.opening, block.closing

    def training_tokens(self, transcript: Transcript) -> list[Tokens]:
        """Every turn of the model, after exactly the prompt that it saw for that turn.

        That is one sequence for each conversation, unless the template rewrites history (some drop earlier
        thinking). Then a turn whose prompt does not continue the sequence so far starts another.
        """
        return [sequence for conversation in transcript.as_sampled for sequence in self._sequences(conversation)]

    def _sequences(self, transcript: Transcript) -> list[Tokens]:
        sequences: list[Tokens] = []
        for index, turn in enumerate(transcript.turns):
            if turn.role != "assistant":
                continue
            last = index == len(transcript.turns) - 1
            cut_off = last and transcript.finish == "length"
            before = self._render([*transcript.prompt, *transcript.turns[:index]], transcript.tools)
            prompt, reply = self._turn(before, turn, transcript.tools, last, cut_off)
            if not cut_off:
                reply += (self._end_of_calls if turn.tool_calls else self.end_of_turn,)
            continues = sequences and prompt[: len(sequences[-1].ids)] == sequences[-1].ids
            loss = sequences.pop().loss if continues else ()
            sequences.append(Tokens(prompt + reply, loss + (False,) * (len(prompt) - len(loss)) + (True,) * len(reply)))
        return sequences

    def _turn(
        self, before: str, turn: Message, tools: Sequence[ToolSpec], last: bool = True, cut_off: bool = False
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """A broken call that is the answer stays as it was written, since that is what DPO must reject."""
        quoted = self._quoted(turn)
        if self._template.calls_in_tags:
            quoted = replace(quoted, text=tool_tags.write_calls(quoted, mend=not last), tool_calls=())
        if any(not call.name for call in quoted.tool_calls):
            text = "".join(call.arguments for call in turn.tool_calls).replace(_QUOTE, "\ufffd")
        else:
            text = self._template.write(before, quoted, tools, self._end, cut_off)
        prompt, whole = self._encode(before), self._encode(before + text)
        # Encoded alone, a reply gets a leading space from some tokenizers; together, it can merge into the prompt.
        return prompt, whole[len(prompt) :] if whole[: len(prompt)] == prompt else self._encode(text)

    def _render(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> str:
        if tools and self._template.native_tools and not (self._replies.reads_calls or self._template.calls_in_tags):
            raise InputError(
                f"{self.tokenizer.name_or_path!r} writes tool calls in a form that no known parser reads. "
                f'{_OWN_PARSER}, or set [model] tool_calls = "tags" to ask it for another form'
            )
        return self._template.render([*map(self._quoted, messages)], [*map(self._quoted_tool, tools)])

    def _quoted_tool(self, tool: ToolSpec) -> ToolSpec:
        parameters = json.loads(self._quote(_json(dict(tool.parameters))))
        return replace(tool, description=self._quote(tool.description), parameters=parameters)

    def _quoted(self, message: Message) -> Message:
        calls = []
        for call in message.tool_calls:
            arguments = call.arguments if (parsed := call.parsed_arguments()) is None else _json(parsed)
            calls.append(replace(call, name=self._quote(call.name), arguments=self._quote(arguments)))
        text, reasoning = self._quote(message.text), self._quote(message.reasoning)
        return replace(message, text=text, reasoning=reasoning, tool_calls=tuple(calls))

    def _quote(self, text: str) -> str:
        return self._special_names.sub(rf"{_QUOTE}\g<0>{_QUOTE}", text.replace(_QUOTE, "\ufffd"))

    def _encode(self, text: str) -> tuple[int, ...]:
        ids: list[int] = []
        for index, part in enumerate(text.split(_QUOTE)):
            quoted = index % 2 == 1
            ids += self.tokenizer.encode(part, add_special_tokens=False, split_special_tokens=quoted, verbose=False)
        return tuple(ids)

    def _decode(self, ids: Sequence[int]) -> str:
        text: str = self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)
        return text

    def _ending(self, prompt: Sequence[int]) -> str:
        return self._decode((prompt or self._usual_prompt)[-_PROMPT_END:])

    def _controls(self, ids: Sequence[int]) -> re.Pattern[str]:
        """The special tokens among these, which are no part of the text. `Message.answer` needs those of reasoning."""
        return _any_of({self._special[id] for id in self._special.keys() & ids} - {"<think>", "</think>"})

    def _find_ends(self) -> tuple[int, int]:
        """The tokens that end an answer and a turn of calls. Where a template writes none, the next role's does."""

        def controls(*messages: Message, tools: Sequence[ToolSpec] = ()) -> list[int]:
            text = self._template.render([QUESTION, *messages], tools, then_reply=False)
            after = [id for id in self._encode(text.rpartition(PROBE)[2]) if id in self._added]
            return [id for id in after if id in self._special] or after

        written = controls(_ANSWER)
        end: int | None = next(iter(written or controls(_ANSWER, QUESTION)), self.tokenizer.eos_token_id)
        if end is None:
            raise InputError("the model's tokenizer has no token that ends a reply")
        if not self._template.native_tools or end in (called := controls(CALL, tools=[TOOL])):
            return end, end
        if written:
            return end, called[-1] if called else end
        return end, next((id for id in controls(CALL, RESULT, tools=[TOOL]) if id not in called), end)

    def _choose_reply_format(self) -> None:
        """The first that reads back what the template writes: with its calls if one does, or else without."""
        thought = replace(_ANSWER, reasoning="Let me see.")
        for schema in schemas(self.tokenizer, self._template):
            self._replies = ReplyFormat(schema, self._template, self._decode([self._end_of_calls]))
            if self._reads_back(thought) and (not self._template.native_tools or self._reads_back(CALL, TOOL)):
                return
        self._replies = ReplyFormat(TEXT_ALONE, self._template, "")
        if not self._reads_back(thought):
            raise InputError(
                f"{self.tokenizer.name_or_path!r} marks its reasoning or its answer in a form that no known parser "
                f"reads. {_OWN_PARSER}, or run it on a server"
            )

    def _reads_back(self, turn: Message, *tools: ToolSpec) -> bool:
        prompt, ids = self._turn(self._template.render([QUESTION], tools), turn, tools)
        read = self.reply(ids, tools, prompt=prompt)
        return (read.answer, read.tool_calls) == (turn.answer, turn.tool_calls)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _any_of(names: Collection[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")
