"""Model calls as conversations. Calls that extend one another form one; any other call starts another."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from etude.core.attempts import Transcript
from etude.core.messages import Message, ToolSpec
from etude.core.sampling import total


def added_to(
    conversation: Transcript, messages: Sequence[Message], tools: Sequence[ToolSpec]
) -> Sequence[Message] | None:
    """What a request adds to the conversation. None unless it repeats all of it, and adds no reply of its own.

    A reply that was cut off, or has a broken call, ends its conversation: a template would not write it as it was.
    """
    said, last = (*conversation.prompt, *conversation.turns), conversation.turns[-1]
    if conversation.finish != "stop" or any(call.parsed_arguments() is None for call in last.tool_calls):
        return None
    added = messages[len(said) :]
    if not added or tuple(tools) != conversation.tools or any(one.role == "assistant" for one in added):
        return None
    return added if all(map(_alike, reversed(said), reversed(messages[: len(said)]))) else None


def with_call(conversations: Sequence[Transcript], call: Transcript) -> tuple[Transcript, ...]:
    """`call` is a request, as its prompt, and the reply to it. Of several that it extends, the latest goes on."""
    for at, one in reversed(list(enumerate(conversations))):
        if added := added_to(one, call.prompt, call.tools):
            longer = replace(
                with_tokens_of(one, [one, call]), turns=(*one.turns, *added, *call.turns), finish=call.finish
            )
            return (*conversations[:at], longer, *conversations[at + 1 :])
    return (*conversations, call)


def with_tokens_of(transcript: Transcript, parts: Iterable[Transcript]) -> Transcript:
    counts = [(one.prompt_tokens, one.completion_tokens) for one in parts]
    read, written = (total([one[side] for one in counts]) for side in (0, 1))
    return replace(transcript, prompt_tokens=read, completion_tokens=written)


def calls_in(transcript: Transcript) -> Iterator[Transcript]:
    """Each request of its conversations, with the reply. One without conversations comes back whole."""
    if transcript.conversations is None:
        yield transcript
    for one in transcript.conversations or ():
        for at, turn in enumerate(one.turns):
            if turn.role == "assistant":
                finish = one.finish if at == len(one.turns) - 1 else "stop"
                yield Transcript((*one.prompt, *one.turns[:at]), (turn,), one.tools, finish)


def counterparts(chosen: Transcript, rejected: Transcript) -> Iterator[tuple[Transcript, Transcript]]:
    """The conversations in which two attempts answered the same differently: the first, and any with equal prompts.

    The first answer one task, even where the agent has put a time or a folder's name into its prompt.
    """
    if chosen.conversations is None and rejected.conversations is None:
        yield chosen, rejected
        return
    others = {(one.prompt, str(one.tools)): one for one in rejected.as_sampled[1:]}
    later = ((one, others.get((one.prompt, str(one.tools)))) for one in chosen.as_sampled[1:])
    for better, worse in (*zip(chosen.as_sampled[:1], rejected.as_sampled, strict=False), *later):
        if worse and better.written != worse.written:
            yield better, worse


def _alike(said: Message, repeated: Message) -> bool:
    """Clients write a call's arguments anew, with other spaces, as templates do."""

    def plain(message: Message) -> object:
        calls = [(call.id, call.name, json.dumps(call.parsed_arguments())) for call in message.tool_calls]
        return message.role, message.text, message.reasoning, message.call_id, calls

    return said == repeated or plain(said) == plain(repeated)
