"""Claude Code's session files.

Lines are read in file order: following `parentUuid` back from the last one would lose the results of parallel calls.
The tree only serves to find rewinds. A rewound branch, like a subagent's work, is a conversation of its own.
"""

import re
from dataclasses import dataclass, field

from etude.core.messages import Message, Speaker
from etude.logs.content import Record, UnknownError, text_of
from etude.logs.conversation import INTERRUPTION, Conversation, Roles, take_back
from etude.logs.formats.anthropic import blocks_of, reply, results_and_texts

_BOOKKEEPING = frozenset(
    "progress file-history-snapshot file-history-delta queue-operation summary custom-title ai-title last-prompt "  # noqa: SIM905
    "permission-mode mode agent-name agent-color agent-setting tag pr-link worktree-state attribution-snapshot "
    "content-replacement".split()
)
_NOTICE = re.compile(r"\s*<(local-command-\w+|task-notification|bash-(input|stdout|stderr)|ide_\w+|[\w-]+-hook)>")
_REMINDERS = re.compile(r"(?:\s*<system-reminder>.*?(?:</system-reminder>|\Z))+\s*", re.DOTALL)
_COMMAND = re.compile(r"\s*<command-(?:name|message)>")
_COMMAND_PART = re.compile(r"<command-(name|args)>(.*?)(?:</command-\1>|\Z)", re.DOTALL)


def claims(record: Record) -> bool:
    if (kind := record.get("type")) is None:
        return False
    if "sessionId" in record or "parentUuid" in record or kind in _BOOKKEEPING:
        return True
    return kind in ("user", "assistant") and "role" in record.get("message", ())


@dataclass(slots=True)
class _Thread:
    asker: Speaker
    messages: list[Message] = field(default_factory=list)
    replies: dict[str, int] = field(default_factory=dict)
    """Where the reply with each id is in `messages`."""
    requests: int = 0


class Session:
    def __init__(self, _roles: Roles) -> None:
        self._id = ""
        self._threads: dict[str | None, _Thread] = {}
        self._ended: list[Conversation] = []
        self._requests_at: dict[str, int] = {}
        """For every line so far, the number of human requests up to it."""

    def add(self, record: Record) -> list[Conversation]:
        kind, uuid = record["type"], record.get("uuid")
        if uuid in self._requests_at:
            return []
        if kind not in _BOOKKEEPING and kind not in ("user", "assistant", "attachment", "system"):
            raise UnknownError("record type", kind)
        before = self._requests_at.get(record.get("parentUuid", ""))
        if kind in _BOOKKEEPING:
            if uuid and before is not None:
                self._requests_at[uuid] = before
            return []

        session = str(record.get("sessionId", self._id))
        if session != self._id and before is None:  # a resumed session has its parent line here, and goes on
            self._close()
            self._id = session
        self._read(record, before)
        ended, self._ended = self._ended, []
        return ended

    def finish(self) -> list[Conversation]:
        self._close()
        return self._ended

    def _close(self) -> None:
        for thread in self._threads.values():
            self._end(thread.messages)
        self._threads, self._requests_at = {}, {}

    def _end(self, messages: list[Message]) -> None:
        self._ended.append(Conversation(tuple(messages), group=self._id))

    def _read(self, record: Record, before: int | None) -> None:
        agent = str(record.get("agentId", "")) if record.get("isSidechain") else None
        thread = self._threads.get(agent)
        if thread and agent == "" and record.get("parentUuid", "") is None:  # older subagents have no id
            self._end(thread.messages)
            thread = None
        if thread is None:
            thread = self._threads[agent] = _Thread("human" if agent is None else "agent")
        if record["type"] == "assistant":
            _add_reply(thread, record)
        elif messages := _heard(record, thread.asker):
            requests = sum(message.speaker == "human" for message in messages)
            if messages[-1].speaker == "human" and record["type"] == "user" and before is not None:
                self._rewind(thread, before)
            thread.messages += messages
            thread.requests += requests
        if uuid := record.get("uuid"):
            self._requests_at[uuid] = thread.requests

    def _rewind(self, thread: _Thread, requests: int) -> None:
        if requests < thread.requests:
            self._end(take_back(thread.messages, thread.requests - requests))
            thread.requests, thread.replies = requests, {}


def _add_reply(thread: _Thread, record: Record) -> None:
    """A reply is written as one line for each block, and results can come between them."""
    message = record["message"]
    if record.get("isApiErrorMessage") or message.get("model") == "<synthetic>":
        return
    part, *results = reply(blocks_of(message["content"]))
    if (index := thread.replies.get(message.get("id"))) is None:
        if "id" in message:
            thread.replies[str(message["id"])] = len(thread.messages)
        thread.messages.append(part)
    else:
        known = thread.messages[index]
        calls = known.tool_calls + tuple(call for call in part.tool_calls if call not in known.tool_calls)
        text, reasoning = _joined(known.text, part.text), _joined(known.reasoning, part.reasoning)
        thread.messages[index] = Message("assistant", text, reasoning, calls)
    thread.messages += results


def _joined(first: str, second: str) -> str:
    return f"{first}\n\n{second}" if first and second and first != second else first or second


def _heard(record: Record, asker: Speaker) -> list[Message]:
    """What a line that is not the agent's own adds."""
    if record["type"] == "attachment":
        queued = record["attachment"]
        typed = queued["type"] == "queued_command" and queued.get("commandMode", "prompt") == "prompt"
        return _sorted_out([text_of(queued["prompt"])], asker) if typed else []
    if record["type"] == "system":
        text = text_of(record.get("content"))
        return _sorted_out([text], asker) if _COMMAND.match(text) else []
    results, texts = results_and_texts(blocks_of(record["message"]["content"]))
    if not texts:
        return results
    injected = record.get("isMeta") or record.get("isCompactSummary")
    by_harness = injected or (record.get("origin") or {}).get("kind", "human") != "human"
    return results + _sorted_out(texts, "environment" if by_harness else asker)


def _sorted_out(texts: list[str], asker: Speaker) -> list[Message]:
    """The harness's notices among the texts, and then the rest as one message of the asker."""
    notices, typed = [], []
    for text in texts:
        if reminders := _REMINDERS.match(text):
            notices.append(Message("user", reminders[0].strip(), speaker="environment"))
            text = text[reminders.end() :]
        command = dict(_COMMAND_PART.findall(text)) if _COMMAND.match(text) else None
        if text.startswith(INTERRUPTION.text[:-1]):
            notices.append(INTERRUPTION)
        elif command and command.get("args", "").strip():
            typed.append(f"{command.get('name', '').strip()} {command['args'].strip()}")
        elif command is not None or _NOTICE.match(text):
            notices.append(Message("user", text, speaker="environment"))
        elif text:
            typed.append(text)
    return [*notices, Message("user", "\n".join(typed), speaker=asker)] if typed else notices
