"""Anthropic's messages, where results are blocks of a user message."""

from typing import Any

from etude.core.messages import Message
from etude.logs.content import Record, group_of, reward_of, text_of, tool_call, tool_specs
from etude.logs.conversation import Conversation, Roles

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_OWN_BLOCKS = frozenset({*_CALLS, "tool_result", "thinking", "redacted_thinking"})


def claims(record: Record) -> bool:
    """A chat without any such block reads the same as OpenAI's."""
    for chat in record.get("messages", ()):
        if isinstance(content := chat.get("content"), list):
            for part in content:
                if isinstance(part, dict) and part.get("type") in _OWN_BLOCKS:
                    return True
    return False


def read(record: Record, roles: Roles) -> list[Conversation]:
    messages = [Message("system", text_of(record["system"]))] if record.get("system") else []
    for chat in record["messages"]:
        if (role := roles.of(chat["role"])) == "assistant":
            messages += reply(blocks_of(chat["content"]))
        else:
            results, texts = results_and_texts(blocks_of(chat["content"]))
            messages += [*results, Message(role, "\n".join(texts))] if texts else results
    return [Conversation(tuple(messages), tool_specs(record.get("tools")), reward_of(record), group_of(record))]


def blocks_of(content: Any) -> list[Record]:
    return content if isinstance(content, list) else [{"type": "text", "text": text_of(content)}]


def reply(blocks: list[Record]) -> list[Message]:
    """The reply, and after it the results of any tools that the provider ran within it."""
    texts, thoughts, calls, results = [], [], [], []
    for block in blocks:
        if (kind := block["type"]) in _CALLS:
            calls.append(tool_call(block.get("id"), block["name"], block.get("input")))
        elif kind == "thinking":
            thoughts.append(text_of(block["thinking"]))
        elif kind.endswith("tool_result"):
            results.append(_result(block))
        elif kind != "redacted_thinking" and not (text := text_of(block)).isspace():
            texts.append(text)
    return [Message("assistant", "\n".join(texts), "\n\n".join(thoughts), tuple(calls)), *results]


def results_and_texts(blocks: list[Record]) -> tuple[list[Message], list[str]]:
    results = [_result(block) for block in blocks if block["type"] == "tool_result"]
    return results, [text for block in blocks if block["type"] != "tool_result" and (text := text_of(block))]


def _result(block: Record) -> Message:
    return Message("tool", text_of(block.get("content")), call_id=str(block.get("tool_use_id")))
