"""SWE-agent's and mini-swe-agent's trajectories. Only the first user message is a person's: the rest are results."""

import re
from dataclasses import replace

from etude.core.messages import Message
from etude.logs.content import Record, group_of, reward_of, text_of
from etude.logs.conversation import INTERRUPTION, Conversation, Roles
from etude.logs.formats.openai import add_message

_COMMAND = re.compile(r"^```[\w-]*[^\S\n]*\n.*?\n```", re.DOTALL | re.MULTILINE)


def claims(record: Record) -> bool:
    if "history" in record:
        return "role" in record["history"][0] and bool(
            {"trajectory", "info"} & record.keys() or "agent" in record["history"][0]
        )
    if "trajectory_format" in record:
        return str(record["trajectory_format"]).startswith("mini-swe-agent")
    results = record.get("messages", ())[3:8:2]
    return any(isinstance(text := chat.get("content"), str) and text.startswith("<returncode>") for chat in results)


def read(record: Record, roles: Roles) -> list[Conversation]:
    messages: list[Message] = []
    asked, actions = False, 0
    for chat in record.get("history") or record["messages"]:
        role = str(chat.get("role")).strip().lower()
        interrupt = str((chat.get("extra") or {}).get("interrupt_type"))
        if chat.get("is_demo") or role == "exit":
            continue
        if interrupt.startswith("User"):
            messages += [INTERRUPTION] * (interrupt != "UserNewTask") + [Message("user", text_of(chat["content"]))]
        elif role == "user" and asked:
            messages.append(Message("tool", text_of(chat["content"])))
        else:
            for item in chat["output"] if chat.get("object") == "response" else [chat]:
                add_message(messages, item, roles)
            asked = asked or role == "user"
            if chat.get("tool_call_ids"):
                messages[-1] = replace(messages[-1], call_id=str(chat["tool_call_ids"][0]))
            if role == "assistant" and not messages[-1].tool_calls:
                actions += bool(chat.get("action") or _COMMAND.search(messages[-1].text))
    return [Conversation(tuple(messages), reward=reward_of(record), group=group_of(record), text_actions=actions)]
