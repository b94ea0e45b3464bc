"""Amp's threads: Anthropic's messages, but a result lies in the record of its tool's run."""

from typing import Any

from etude.core.messages import Message
from etude.logs.content import Record, text_of
from etude.logs.conversation import Conversation, Roles
from etude.logs.formats.anthropic import blocks_of, reply

_ENDED = ("done", "error", "cancelled", "rejected-by-user")
_TEXTS = ("output", "content", "diff", "message")


def claims(record: Record) -> bool:
    if "v" in record and "messages" in record and str(record.get("id")).startswith("T-"):
        return True
    contents = (chat.get("content") for chat in record.get("messages", ()))
    blocks = (block for content in contents if isinstance(content, list) for block in content)
    return any(isinstance(block, dict) and "toolUseID" in block for block in blocks)


def read(record: Record, roles: Roles) -> list[Conversation]:
    messages: list[Message] = []
    for chat in record["messages"]:
        blocks = blocks_of(chat["content"])
        if chat["role"] == "info":
            messages += [Message("user", text, speaker="environment") for text in map(_notice, blocks) if text]
        elif (role := roles.of(chat["role"])) == "assistant":
            messages += reply(blocks)
        else:
            ended = (block for block in blocks if block["type"] == "tool_result" and block["run"]["status"] in _ENDED)
            messages += [Message("tool", _outcome(block["run"]), call_id=str(block["toolUseID"])) for block in ended]
            texts = [text for block in blocks if block["type"] != "tool_result" and (text := text_of(block))]
            messages += [Message(role, "\n".join(texts))] if texts else []
    return [Conversation(tuple(messages))]


def _outcome(run: Record) -> str:
    if run["status"] == "done":
        return _text(run.get("result"))
    return ": ".join(filter(None, (run["status"], _text(run.get("error") or run.get("reason")))))


def _text(result: Any) -> str:
    """What a command printed, a file holds or an edit changed. Any other object becomes JSON."""
    if not isinstance(result, dict) or not (keys := [key for key in _TEXTS if isinstance(result.get(key), str)]):
        return text_of(result)
    return text_of(result[keys[0]]) + (f"\nExit code: {result['exitCode']}" if result.get("exitCode") else "")


def _notice(block: Record) -> str:
    """A command that the user ran, or the summary of a long thread."""
    if block["type"] == "manual_bash_invocation":
        return f"$ {block['args']['cmd']}\n{_outcome(block['toolRun'])}"
    summary = block.get("summary", block)
    return text_of(summary.get("summary", summary) if isinstance(summary, dict) else summary)
