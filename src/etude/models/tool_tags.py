"""Tool calls as text: `<tool_call>{"name": ..., "arguments": ...}</tool_call>`.

Qwen's and Hermes's chat templates write calls this way. A model whose template knows no tools is taught the same
tags in its system text.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from etude.core.hashing import derive_seed
from etude.core.messages import Message, ToolCall, ToolSpec
from etude.core.sampling import Decoding
from etude.models.sampler.batch import Live

_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_CLOSING = re.compile(r"</(?=(?:tool_call|think)>)")
_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')
_INSTRUCTIONS = """You can use these tools:
{tools}

To use one, reply with:
<tool_call>
{{"name": "the tool's name", "arguments": {{"an argument": "its value"}}}}
</tool_call>"""
_FLATTEN = r"""
{%- set flat = namespace(messages=[], text="", role="") -%}
{%- for message in messages -%}
  {%- set flat.text = message.content or "" -%}
  {%- for call in message.tool_calls or [] -%}
    {%- set body = {"name": call.function.name, "arguments": call.function.arguments} | tojson -%}
    {%- set body = body | replace("</tool_call>", "<\\/tool_call>") | replace("</think>", "<\\/think>") -%}
    {%- set flat.text = flat.text ~ ("\n" if flat.text else "") ~ "<tool_call>\n" ~ body ~ "\n</tool_call>" -%}
  {%- endfor -%}
  {%- if message.role == "tool" -%}
    {%- set flat.text = "<tool_response>\n" ~ flat.text ~ "\n</tool_response>" -%}
    {%- if flat.role == "tool" -%}
      {%- set flat.text = flat.messages[-1].content ~ "\n" ~ flat.text -%}
      {%- set flat.messages = flat.messages[:-1] -%}
    {%- endif -%}
  {%- endif -%}
  {%- set flat.role = message.role -%}
  {%- set flat.messages = flat.messages + [{"role": flat.role | replace("tool", "user"), "content": flat.text}] -%}
{%- endfor -%}
{%- if tools -%}
  {%- set flat.text = BEFORE -%}
  {%- for tool in tools -%}
    {%- set one = tool.function -%}
    {%- set line = {"name": one.name, "description": one.description or "", "parameters": one.parameters} | tojson -%}
    {%- set flat.text = flat.text ~ line ~ (AFTER if loop.last else "\n") -%}
  {%- endfor -%}
  {%- if flat.messages[0].role == "system" -%}
    {%- set flat.text = flat.messages[0].content ~ "\n\n" ~ flat.text -%}
    {%- set flat.messages = flat.messages[1:] -%}
  {%- endif -%}
  {%- set flat.messages = [{"role": "system", "content": flat.text}] + flat.messages -%}
{%- endif -%}
{%- set messages = flat.messages -%}
{%- set tools = none -%}
""".strip()


def read_calls(text: str, turn: int) -> Message:
    """A model's text as a message. Tags inside its reasoning are not calls."""
    thinking, close, answer = text.rpartition("</think>")
    calls = tuple(_call(body.strip(), f"call_{turn}_{index}") for index, body in enumerate(_CALL.findall(answer)))
    if not calls or answer.lstrip().startswith("<think>"):
        return Message("assistant", text)
    words = _CALL.sub("", answer).rstrip()
    if close and not words:
        words = answer.partition("<tool_call>")[0].removesuffix("\n")  # `write_calls` adds the last line break
    return Message("assistant", thinking + close + words, tool_calls=calls)


def turn_number(messages: Sequence[Message], decoding: Decoding, seed: int) -> int:
    """For the ids of a reply's calls. A client may shorten its history, and takes no id twice."""
    return derive_seed(seed, [one.text for one in messages]) if isinstance(decoding, Live) else len(messages)


def as_call(function: Mapping[str, object], call_id: str) -> ToolCall:
    """From a call's name and arguments. Some models, such as Granite 4, write the arguments as a JSON string."""
    name, arguments = str(function.get("name", "")), function.get("arguments", {})
    if isinstance(arguments, str) and (decoded := ToolCall(call_id, name, arguments).parsed_arguments()) is not None:
        arguments = decoded
    return ToolCall(call_id, name, json.dumps(arguments, ensure_ascii=False))


def write_calls(message: Message, *, mend: bool = True) -> str:
    """A message's text with its calls: the inverse of `read_calls`. With `mend`, broken arguments become `{}`."""
    return "\n".join(filter(None, [message.text, *(_tag(call, mend) for call in message.tool_calls)]))


def spell_unanswered(messages: Sequence[Message]) -> list[Message]:
    """With the calls that no result follows written as text. Servers refuse a history that has such calls."""
    return [
        message
        if not message.tool_calls or (after and after.role == "tool")
        else replace(message, text=write_calls(message, mend=False), tool_calls=())
        for message, after in zip(messages, [*messages[1:], None], strict=False)
    ]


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


def flattening(template: str) -> str:
    """A chat template that does what `flatten` does, and then what `template` does: for engines other than Etude."""
    before, after = _INSTRUCTIONS.format(tools="\0").split("\0")
    return _FLATTEN.replace("BEFORE", json.dumps(before)).replace("AFTER", json.dumps(after)) + template


def _call(body: str, call_id: str) -> ToolCall:
    whole = ToolCall(call_id, "", body).parsed_arguments()
    if whole is None:
        name = _NAME.search(body)
        return ToolCall(call_id, name[1] if name else "", body)
    return as_call(whole, call_id)


def _tag(call: ToolCall, mend: bool) -> str:
    body = json.dumps({"name": call.name, "arguments": call.parsed_arguments() or {}}, ensure_ascii=False)
    if not mend and call.parsed_arguments() is None:
        whole = not call.name or _NAME.search(call.arguments)  # as `_call` keeps a tag that it cannot read
        body = call.arguments if whole else f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}'
    body = _CLOSING.sub(r"<\\/", body)  # the same text to JSON, and no longer a tag
    return f"<tool_call>\n{body}\n</tool_call>"
