"""ShareGPT's `conversations`. Calls have no ids, so results pair with them by order."""

import re

from etude.core.messages import Message
from etude.logs.content import Record, group_of, packed_calls, reward_of, text_of, tool_specs
from etude.logs.conversation import Conversation, Roles

_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_RESULT = re.compile(r"<tool_response>(.*?)(?:</tool_response>|\Z)", re.DOTALL)


def claims(record: Record) -> bool:
    return isinstance(record.get("conversations"), list)


def read(record: Record, roles: Roles) -> list[Conversation]:
    messages = [Message("system", text_of(record["system"]))] if record.get("system") else []
    for turn in record["conversations"]:
        name, value = (turn["from"], turn["value"]) if "from" in turn else (turn["role"], turn["content"])
        if name == "function_call":
            messages.append(Message("assistant", tool_calls=tuple(packed_calls(value))))
            continue
        role, text = roles.of(name), text_of(value)
        if role == "assistant" and "</tool_call>" in text:
            calls = tuple(call for body in _CALL.findall(text) for call in packed_calls(body.strip()))
            messages.append(Message(role, _CALL.sub("", text).strip(), tool_calls=calls))
        elif role != "system" and text.lstrip().startswith("<tool_response>"):
            messages += [Message("tool", body.strip()) for body in _RESULT.findall(text)]
        else:
            messages.append(Message(role, text))
    return [Conversation(tuple(messages), tool_specs(record.get("tools")), reward_of(record), group_of(record))]
