"""OpenAI's chat messages, with the variants of tau-bench and LLaMA-Factory, and the items of the Responses API."""

from typing import Any

from etude.core.messages import Message, ToolCall
from etude.logs.content import Record, UnknownError, group_of, packed_calls, reward_of, text_of, tool_call, tool_specs
from etude.logs.conversation import Conversation, Roles


def claims(record: Record) -> bool:
    return isinstance(record.get("messages", record.get("traj")), list)


def read(record: Record, roles: Roles) -> list[Conversation]:
    chats = record["messages" if "messages" in record else "traj"]
    if isinstance(response := record.get("response", record), dict) and response.get("choices"):
        chats = [*chats, response["choices"][0]["message"]]
    messages = [Message("system", text_of(record["system"]))] if record.get("system") else []
    for chat in chats:
        add_message(messages, chat, roles)
    tools = tool_specs(record.get("tools") or record.get("functions"))
    return [Conversation(tuple(messages), tools, reward_of(record), group_of(record))]


def add_message(messages: list[Message], chat: Record, roles: Roles) -> None:
    if "role" not in chat and "type" in chat:
        add_item(messages, read_item(chat))
    elif (role := roles.of(chat["role"])) == "assistant":
        messages.append(_reply(chat))
    else:
        call_id = chat.get("tool_call_id") if role == "tool" else None
        messages.append(Message(role, text_of(chat.get("content")), call_id=str(call_id) if call_id else None))


def read_item(item: Record) -> Message:
    """A Responses item that has no role: reasoning, a call or a result."""
    kind = item["type"]
    if kind == "reasoning":
        return Message("assistant", reasoning=text_of(item.get("content") or item.get("summary")))
    if kind.endswith("_output"):
        return Message("tool", text_of(item.get("output", item.get("tools"))), call_id=str(item.get("call_id")))
    if not kind.endswith("_call"):
        raise UnknownError("item", kind)
    arguments = item.get("arguments") or item.get("input") or item.get("action")
    call = tool_call(item.get("call_id") or item.get("id"), item.get("name") or kind.removesuffix("_call"), arguments)
    return Message("assistant", tool_calls=(call,))


def add_item(messages: list[Message], item: Message) -> None:
    """Items that follow each other in the order reasoning, text, calls make one reply."""
    last = messages[-1] if messages else None
    if last and last.role == item.role == "assistant" and (item.tool_calls or not (last.text or last.tool_calls)):
        reasoning = "\n\n".join(filter(None, [last.reasoning, item.reasoning]))
        messages[-1] = Message("assistant", last.text or item.text, reasoning, last.tool_calls + item.tool_calls)
    elif item.role != "assistant" or item.text or item.reasoning or item.tool_calls:
        messages.append(item)


def _reply(chat: Record) -> Message:
    content = chat.get("content") or chat.get("refusal")
    reasoning = chat.get("reasoning_content") or chat.get("reasoning")
    calls = list(map(_call, chat["tool_calls"])) if chat.get("tool_calls") else []
    if chat.get("function_call"):
        calls.append(_call(chat["function_call"]))
    if isinstance(content, list):
        kinds = [(part.get("type") if isinstance(part, dict) else "text", part) for part in content]
        calls += [call for kind, part in kinds if kind == "tool_call" for call in packed_calls(part.get("value", part))]
        reasoning = [reasoning, *(part for kind, part in kinds if kind == "reasoning")]
        content = [part for kind, part in kinds if kind not in ("tool_call", "reasoning")]
    return Message("assistant", text_of(content), text_of(reasoning or ""), tuple(calls))


def _call(call: Any) -> ToolCall:
    function = call.get("function") or call.get("custom") or call
    return tool_call(call.get("id"), function["name"], function.get("arguments", function.get("input")))
