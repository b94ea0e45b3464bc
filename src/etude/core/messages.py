"""Messages and tools, and their form in OpenAI's chat format."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]
Speaker = Literal["system", "human", "agent", "environment"]

_USUAL_SPEAKER: dict[Role, Speaker] = {"system": "system", "user": "human", "assistant": "agent", "tool": "environment"}


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""

    def parsed_arguments(self) -> dict[str, Any] | None:
        """None unless the arguments are a JSON object. No text at all counts as no arguments."""
        try:
            arguments = json.loads(self.arguments or "{}")
        except (ValueError, RecursionError):
            return None
        return arguments if isinstance(arguments, dict) else None


@dataclass(frozen=True, slots=True, init=False)
class Message:
    role: Role
    text: str = ""
    reasoning: str = ""
    """Reasoning that a server sent apart from the text. Reasoning inside the text stays there."""
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    speaker: Speaker | None = None
    """Defaults to the role's usual speaker. A grader's feedback has the role `user` and the speaker `environment`."""
    extra: str = field(default="", compare=False, repr=False)
    """What a chat server wants back with it, such as thought signatures. It is stored, but never compared or hashed."""

    def __init__(
        self,
        role: Role,
        text: str = "",
        reasoning: str = "",
        tool_calls: tuple[ToolCall, ...] = (),
        call_id: str | None = None,
        speaker: Speaker | None = None,
        extra: str = "",
    ) -> None:
        if role not in _USUAL_SPEAKER:
            raise ValueError(f"a message's role is one of {', '.join(_USUAL_SPEAKER)}, not {role!r}")
        # Logs make millions of messages, and a frozen dataclass's own way to fill its slots takes twice as long.
        _set_role(self, role)
        _set_text(self, text)
        _set_reasoning(self, reasoning)
        _set_calls(self, tool_calls)
        _set_call_id(self, call_id)
        _set_speaker(self, speaker or _USUAL_SPEAKER[role])
        _set_extra(self, extra)

    @property
    def answer(self) -> str:
        """The text after any `<think>` block. Some templates open the block themselves, so the closing tag decides."""
        answer = self.text.rpartition("</think>")[2].strip()
        return "" if answer.startswith("<think>") else answer


_set_role, _set_text, _set_reasoning, _set_calls, _set_call_id, _set_speaker, _set_extra = (
    vars(Message)[slot.name].__set__ for slot in fields(Message)
)


def to_chat(message: Message) -> dict[str, Any]:
    """The message as a chat server takes it. Broken tool arguments become `{}`, since servers refuse them."""
    chat: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.tool_calls:
        chat["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments if call.parsed_arguments() else "{}"},
            }
            for call in message.tool_calls
        ]
    if message.call_id is not None:
        chat["tool_call_id"] = message.call_id
    return chat


def for_template(messages: Iterable[Message]) -> Iterator[dict[str, Any]]:
    """As chat templates and trainers take them: arguments are an object, and a result names its tool."""
    names = {}
    for message in messages:
        chat = to_chat(message)
        for written, call in zip(chat.get("tool_calls", ()), message.tool_calls, strict=True):
            written["function"]["arguments"] = call.parsed_arguments() or {}
            names[call.id] = call.name
        if message.call_id in names:
            chat["name"] = names[message.call_id]
        yield chat | {"reasoning_content": message.reasoning} if message.reasoning else chat


def from_chat(chat: object) -> Message:
    """Read one message in OpenAI's chat format. Raises ValueError for any other shape, and for images or audio."""
    if not isinstance(chat, Mapping) or "role" not in chat:
        raise ValueError('a message is an object with "role" and "content"')
    if not isinstance(chat.get("tool_calls") or [], list):
        raise ValueError("a message's tool_calls is a list")
    role: Any = str(chat["role"]).strip().lower()
    text, thinking = _text_and_thinking(chat.get("content"))
    return Message(
        role="system" if role == "developer" else role,
        text=text or _text(chat.get("refusal")),
        reasoning=_text(chat.get("reasoning_content") or chat.get("reasoning")) or thinking,
        tool_calls=tuple(_tool_call(call, index) for index, call in enumerate(chat.get("tool_calls") or ())),
        call_id=chat.get("tool_call_id"),
    )


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON schema."""
    strict: bool = False
    """Whether a server is asked to keep a call's arguments to the schema."""

    def to_chat(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": dict(self.parameters)}
        return {"type": "function", "function": function | {"strict": True} if self.strict else function}


def chat_format(form: object) -> object:
    """The `text.format` of a Responses request, as a chat request's `response_format`."""
    if isinstance(form, dict) and form.get("type") == "json_schema":
        return {"type": "json_schema", "json_schema": {key: one for key, one in form.items() if key != "type"}}
    return form


def _text_and_thinking(content: object) -> tuple[str, str]:
    """Mistral sends reasoning as parts of the content."""
    if not isinstance(content, list):
        return _text(content), ""
    text, thinking = [], []
    for part in content:
        if isinstance(part, Mapping) and part.get("type") == "thinking":
            thinking.append(part.get("thinking"))
        else:
            text.append(part)
    return _text(text), _text(thinking)


def _text(content: object) -> str:
    match content:
        case None:
            return ""
        case str():
            return content.encode(errors="replace").decode()  # JSON can hold lone surrogates; UTF-8 cannot
        case list():
            return "".join(_text(part) for part in content)
        case {"text": str(text)} | {"refusal": str(text)}:
            return _text(text)
    raise ValueError("a message's content is text, or a list of text parts")


def _tool_call(call: object, index: int) -> ToolCall:
    if not isinstance(call, Mapping) or not isinstance(function := call.get("function"), Mapping):
        raise ValueError('a tool call is an object with a "function"')
    arguments = function.get("arguments") or ""
    return ToolCall(
        id=str(call.get("id") or f"call_{index}"),
        name=_text(function.get("name")),
        arguments=_text(arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)),
    )
