"""Tool calls as text: `<tool_call>{"name": ..., "arguments": ...}</tool_call>`.

Qwen's and Hermes's chat templates write calls this way. A model whose template has no tools, or writes them another
way, is taught the same tags in its system text.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from etude.core.messages import Message, ToolCall
from etude.core.tools import ToolSpec

_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_CLOSING = re.compile(r"</(?=(?:tool_call|think)>)")
_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')
_INSTRUCTIONS = """You can use these tools:
{tools}

To use one, reply with:
<tool_call>
{{"name": "the tool's name", "arguments": {{"an argument": "its value"}}}}
</tool_call>"""


def read_calls(text: str, turn: int) -> Message:
    """A model's text as a message. Tags inside its reasoning are not calls."""
    thinking, close, answer = text.rpartition("</think>")
    calls = tuple(_call(body.strip(), f"call_{turn}_{index}") for index, body in enumerate(_CALL.findall(answer)))
    if not calls:
        return Message("assistant", text)
    return Message("assistant", thinking + close + _CALL.sub("", answer).rstrip(), tool_calls=calls)


def write_calls(message: Message) -> str:
    """A message's text with its calls: the inverse of `read_calls`."""
    return "\n".join(filter(None, [message.text, *map(_tag, message.tool_calls)]))


def flatten(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> list[Message]:
    """The conversation in system, user and assistant text alone."""
    flat: list[Message] = []
    for before, message in zip([None, *messages], messages, strict=False):
        if message.role != "tool":
            flat.append(Message(message.role, write_calls(message)))
            continue
        earlier = flat.pop().text + "\n" if before and before.role == "tool" else ""
        flat.append(Message("user", f"{earlier}<tool_response>\n{message.text}\n</tool_response>"))
    if not tools:
        return flat
    listing = "\n".join(json.dumps(tool.to_chat()["function"], ensure_ascii=False) for tool in tools)
    instructions = _INSTRUCTIONS.format(tools=listing)
    if flat[0].role == "system":
        return [replace(flat[0], text=f"{flat[0].text}\n\n{instructions}"), *flat[1:]]
    return [Message("system", instructions), *flat]


def _call(body: str, call_id: str) -> ToolCall:
    whole = ToolCall(call_id, "", body).parsed_arguments()
    if whole is None:
        name = _NAME.search(body)
        return ToolCall(call_id, name[1] if name else "", body)
    return ToolCall(call_id, str(whole.get("name", "")), json.dumps(whole.get("arguments", {}), ensure_ascii=False))


def _tag(call: ToolCall) -> str:
    body = json.dumps({"name": call.name, "arguments": call.parsed_arguments() or {}}, ensure_ascii=False)
    body = _CLOSING.sub(r"<\\/", body)  # the same text to JSON, and no longer a tag
    return f"<tool_call>\n{body}\n</tool_call>"
