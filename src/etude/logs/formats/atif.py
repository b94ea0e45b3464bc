"""The Agent Trajectory Interchange Format. Files that a trajectory refers to are read only if the user names them."""

from collections.abc import Iterator

from etude.core.messages import Message, Speaker
from etude.logs.content import Record, UnknownError, group_of, text_of, tool_call, tool_specs
from etude.logs.conversation import Conversation, Roles


def claims(record: Record) -> bool:
    return "steps" in record and str(record.get("schema_version")).startswith("ATIF")


def read(record: Record, roles: Roles, asker: Speaker = "human") -> list[Conversation]:
    own = [step for step in record["steps"] if not step.get("is_copied_context")]  # the schema bars those from training
    messages = tuple(message for step in own for message in _step(step, asker))
    tools = tool_specs((record.get("agent") or {}).get("tool_definitions"))
    subagents = [one for inner in record.get("subagent_trajectories") or () for one in read(inner, roles, "agent")]
    return [Conversation(messages, tools, group=group_of(record)), *subagents]


def _step(step: Record, asker: Speaker) -> Iterator[Message]:
    source, text = step["source"], text_of(step.get("message"))
    results = (step.get("observation") or {}).get("results") or ()
    if source == "agent":
        calls = step.get("tool_calls") or ()
        made = tuple(
            tool_call(call.get("tool_call_id"), call["function_name"], call.get("arguments")) for call in calls
        )
        yield Message("assistant", text, text_of(step.get("reasoning_content")), made)
        yield from (
            Message("tool", text_of(one.get("content")), call_id=str(one.get("source_call_id"))) for one in results
        )
        return
    if source == "user":
        yield Message("user", text, speaker=asker)
    elif source == "system":
        yield Message("system", text) if step.get("step_id", 1) == 1 else Message("user", text, speaker="environment")
    else:
        raise UnknownError("source", source)
    yield from (
        Message("user", text_of(one["content"]), speaker="environment") for one in results if one.get("content")
    )
