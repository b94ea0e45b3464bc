"""OpenCode's sessions, from `opencode export` or from its database. A message is a list of typed parts."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from etude.core.messages import Message, Speaker
from etude.logs.content import Record, RefusedError, text_of, tool_call, unpacked
from etude.logs.conversation import INTERRUPTION, Conversation, Roles, take_back

_USERS_COMMAND = "The following tool was executed by the user"
_WORDS = ("text", "reasoning", "tool", "file", "subtask")
_BOOKKEEPING = ("step-start", "step-finish", "snapshot", "patch", "agent", "retry", "compaction")
_NEW_PART = "OpenCode wrote a kind of part that Etude does not know. Such parts are left out."
_INLINED = ("text/plain", "application/x-directory")
"""Attachments whose content is in the synthetic parts beside them."""


def claims(record: Record) -> bool:
    """Also the pieces that older versions kept in a file each, and the events of `opencode run`, to refuse them."""
    if "info" in record:
        return "messages" in record and str(record["info"]["id"]).startswith("ses_")
    if "sessionID" not in record or "content" in record or "messages" in record:
        return False
    return str(record.get("part", record)["id"]).startswith(("msg_", "prt_"))


def read(record: Record, _roles: Roles) -> list[Conversation]:
    if "info" not in record:
        raise RefusedError("a piece of a session; name opencode.db, or the output of `opencode export SESSION`")
    session = record["info"]
    asker: Speaker = "agent" if session.get("parentID") else "human"
    undone = (unpacked(session.get("revert")) or {}).get("messageID")
    messages: list[Message] = []
    undone_from, commanded, caveat = None, False, ""
    for stored in record["messages"]:
        info, parts = unpacked(stored["info"]), list(map(unpacked, stored["parts"]))
        if any(part["type"] not in _WORDS + _BOOKKEEPING for part in parts):
            caveat = _NEW_PART
        if undone and undone == info.get("id", stored.get("id")):
            undone_from = len(messages)
        if info["role"] == "user":
            commanded = any(part.get("synthetic") and part.get("text") == _USERS_COMMAND for part in parts)
            messages += [] if commanded else _heard(parts, asker)
        else:
            messages += _command(parts) if commanded else _answered(info, parts)
            commanded = False
    requests = 0 if undone_from is None else sum(one.speaker == "human" for one in messages[undone_from:])
    threads = [messages, take_back(messages, requests)]
    return [Conversation(tuple(thread), group=str(session["id"]), caveat=caveat) for thread in threads]


def exports(path: Path) -> Iterator[Record]:
    """The database's sessions, oldest first, with their JSON still packed. Raises sqlite3.Error."""
    # Without a write-ahead log nobody has it open, and a reader that is merely read-only would leave a new log behind.
    mode = "mode=ro" if Path(f"{path.resolve()}-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
        database.text_factory = lambda text: text.decode(errors="replace")
        for id, parent, revert in database.execute(
            "SELECT id, parent_id, revert FROM session ORDER BY time_created, id"
        ):
            parts = defaultdict(list)
            for owner, data in database.execute(
                "SELECT message_id, data FROM part WHERE session_id = ? ORDER BY id", [id]
            ):
                parts[owner].append(data)
            rows = database.execute("SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id", [id])
            messages = [{"id": owner, "info": data, "parts": parts[owner]} for owner, data in rows]
            yield {"info": {"id": id, "parentID": parent, "revert": revert}, "messages": messages}


def _heard(parts: list[Record], asker: Speaker) -> list[Message]:
    added: list[str] = []
    typed: list[str] = []
    for part in parts:
        if part["type"] == "text" and not part.get("ignored"):
            (added if part.get("synthetic") else typed).append(text_of(part["text"]))
        elif part["type"] == "subtask":
            typed.append(text_of(part["prompt"]))
        elif part["type"] == "file" and part["mime"] not in _INLINED:
            typed.append("[file]")
    said: dict[Speaker, list[str]] = {"environment": added, asker: typed}
    return [Message("user", "\n".join(texts), speaker=speaker) for speaker, texts in said.items() if any(texts)]


def _command(parts: list[Record]) -> list[Message]:
    """One that the user ran. It is stored as a call of the agent's."""
    runs = (part["state"] for part in parts if part["type"] == "tool")
    texts = (f"$ {run['input']['command']}\n{text_of(run.get('output'))}" for run in runs)
    return [Message("user", text, speaker="environment") for text in texts]


def _answered(info: Record, parts: list[Record]) -> list[Message]:
    """As in OpenCode's own requests, a reply that the provider failed to finish is left out."""
    error = info.get("error") or {}
    if not (aborted := error.get("name") == "MessageAbortedError") and error:
        return []
    if info.get("summary"):
        summary = _joined(parts, "text")
        return [Message("user", summary, speaker="environment")] if summary else []
    steps: list[list[Record]] = [[]]
    for part in parts:
        if part["type"] == "step-start":  # older versions keep all the steps of a turn in one message
            steps.append([])
        steps[-1].append(part)
    return [message for step in steps for message in _step(step)] + [INTERRUPTION] * aborted


def _step(parts: list[Record]) -> list[Message]:
    """A call that has not ended has no result."""
    tools = [part for part in parts if part["type"] == "tool"]
    calls = tuple(tool_call(tool["callID"], tool["tool"], tool["state"].get("input")) for tool in tools)
    reply = Message("assistant", _joined(parts, "text"), _joined(parts, "reasoning"), calls)
    results = [
        Message("tool", text_of(state.get("output", state.get("error"))), call_id=call.id)
        for call, tool in zip(calls, tools, strict=True)
        if (state := tool["state"])["status"] in ("completed", "error")
    ]
    return [reply, *results] if reply.text or reply.reasoning or calls else []


def _joined(parts: list[Record], kind: str) -> str:
    return "\n\n".join(text for part in parts if part["type"] == kind and (text := text_of(part["text"]).strip()))
