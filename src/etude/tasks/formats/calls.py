"""Function calling: rows that offer tools, and the calls that are right."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from etude.core.errors import InputError
from etude.core.messages import Message, from_chat, to_chat
from etude.envs.call.matching import called_name
from etude.envs.call.tools import SCHEMA_KEYS, decoded, entries
from etude.files.rows import Row, column
from etude.files.tables import read_rows
from etude.models.tool_tags import read_calls
from etude.tasks.formats.layout import Published
from etude.tasks.guess_grading import ROOM_TO_REASON, guess_max_tokens
from etude.tasks.table import Source, Table, as_label, as_text, is_empty

_SAMPLE = 20
_TOOLS = ("tools", "functions", "function")
_CALLS = ("reference", "answers", "answer", "ground_truth", "calls", "tool_calls", "expected", "output")
_PROMPTS = ("prompt", "query", "question", "instruction", "input", "request", "text")
_OWN = ("id", "group", "split", "system", "reply")
_ROLES = {"human": "user", "gpt": "assistant", "function": "tool", "observation": "tool"}
_CUTS = {
    "results": "end with a reply to a tool's result, which is left out: the task is the call before it.",
    "weight": "end with turns of weight 0, which are left out: the task is the turn before them.",
    "dropped": "have only turns of weight 0, and are left out.",
}
_FOLDER = "possible_answer"
_ANSWER = "ground_truth"
_NO_CALL = "irrelevance"
"""Only this word in its id tells a row that takes no call from one whose answer is missing."""


def read_call_rows(source: Source) -> Published | None:
    """The right calls have a column, as in xLAM, or end a chat, as in OpenAI's files."""
    table = source.table
    offers = [key for key in table.columns if _holds_tools(table, key)]
    if not (tools := _named(offers, _TOOLS)):
        return None
    chats = [key for key in table.columns if _holds_chats(table, key)]
    chat = _named(chats, ("messages", "prompt"))
    found = [key for key in table.columns if key not in (*offers, *chats) and _holds_calls(table, key, tools)]
    calls = _named(found or [key for key in _CALLS if _holds_no_calls(table, key)], _CALLS)
    if chat and not (calls or found):
        return _from_chats(table, chat, tools) if source.env or _has_call(table, chat) else None
    if not (calls or found or source.env):
        return None
    texts = [key for key in table.columns if key not in (*offers, calls, *found, *_OWN)]
    prompt = chat or _named(texts, _PROMPTS)
    if prompt and (chat or "system" in table.columns):
        table = replace(table, rows=tuple(_with_chat(row, prompt, chat) for row in table.rows))
    return _as_published(table, {"prompt": prompt, "tools": tools, "reference": calls})


def read_bfcl(source: Source) -> Published | None:
    """The Berkeley Function Calling Leaderboard's single-turn files, whose answers lie in a folder beside them."""
    match decoded(source.table.rows[0].values.get("question")):
        case [[{"role": _}, *_], *_]:
            pass
        case _:
            return None
    beside = source.path.parent / _FOLDER / source.path.name
    listed = read_rows(beside) if beside.is_file() else ()
    answers = {as_label(column(row, "id")): column(row, _ANSWER) for row in listed}

    def task(row: Row) -> Row:
        task_id = as_label(row.values.get("id"))
        answer = answers.get(task_id, row.values.get(_ANSWER))
        if answer is None and _NO_CALL not in task_id.lower():
            raise InputError(
                f"{row.where}: {task_id} has no answer in {beside}. Put the file of answers there. "
                f'Where no call is right, add "{_ANSWER}": [] to the row.'
            )
        return Row({**row.values, "question": _only_turn(row), _ANSWER: answer or []}, row.where)

    notes = [f"BFCL's layout, with the answers in {_FOLDER}/{beside.name}."] if answers else []
    table = Table.of(source.path, map(task, source.table.rows))
    return _as_published(table, {"prompt": "question", "tools": "function", "reference": _ANSWER}, notes)


def _only_turn(row: Row) -> object:
    match decoded(row.values.get("question")):
        case [list(messages)]:
            return messages
    raise InputError(
        f'{row.where}: "question" must hold one list of messages. A task of several turns needs its tools to be run, '
        "which takes an environment of your own."
    )


def _as_published(table: Table, columns: Mapping[str, str | None], notes: Sequence[str] = ()) -> Published:
    """`columns` has the keys of the prompt, the tools and the reference, where they are known."""
    fields = {field: key for field, key in columns.items() if key}
    references = [as_text(cell) for cell in table.values(fields.get("reference", "reference"))]
    declined = sum(cell.strip() == "[]" for cell in references)
    taken = ", ".join(f'the {field} from "{table.columns[key]}"' for field, key in fields.items())
    said = [f"Function calling, with {taken}. No call is right in {declined:,} of {len(references):,} tasks.", *notes]
    if declined == len(references):
        said.append("Never calling gets them all right, so they serve for `etude eval`, or as a guard, but not alone.")
    if "reference" not in fields:
        said.append("Name the column with the right calls with --reference.")
    if unused := [f'"{name}"' for key, name in table.columns.items() if key not in (*fields.values(), *_OWN)]:
        said.append(f"The model does not see {', '.join(unused)}.")
    return Published(table, fields, None, tuple(said), max(guess_max_tokens(references), ROOM_TO_REASON), "call")


def _named(keys: Sequence[str], usual: Sequence[str]) -> str | None:
    """The only one, or else the one with the most usual name."""
    return keys[0] if len(keys) == 1 else next((key for key in usual if key in keys), None)


def _sample(table: Table, key: str) -> Iterator[tuple[Row, list[dict[str, Any]]]]:
    """The objects in a column's first cells that hold anything."""
    filled = (row for row in table.rows if not is_empty(cell := row.values.get(key)) and cell not in ([], "[]"))
    return ((row, entries(row.values[key]) or []) for row in islice(filled, _SAMPLE))


def _holds_tools(table: Table, key: str) -> bool:
    def is_tool(one: Mapping[str, Any]) -> bool:
        marks = ["description" in one, any(name in one for name in SCHEMA_KEYS), key in _TOOLS]
        return isinstance(one.get("name"), str) and sum(marks) > 1

    return any(is_tool(one) for _, found in _sample(table, key) for one in found)


def _holds_chats(table: Table, key: str) -> bool:
    return any(one.get("role", one.get("from")) in ("user", "human") for _, got in _sample(table, key) for one in got)


def _holds_calls(table: Table, key: str, tools: str) -> bool:
    return any(
        (name := called_name(call)) and name == tool.get("name")
        for row, calls in _sample(table, key)
        for call in calls
        for tool in entries(row.values.get(tools)) or ()
    )


def _holds_no_calls(table: Table, key: str) -> bool:
    return key in table.columns and all(decoded(cell) == [] for cell in table.values(key))


def _has_call(table: Table, chat: str) -> bool:
    return any(message.tool_calls for row in table.rows for message, _ in _turns(row, chat))


def _with_chat(row: Row, prompt: str, chat: str | None) -> Row:
    if is_empty(asked := row.values.get(prompt)):
        return row
    messages = [message for message, _ in _turns(row, chat)] if chat else [Message("user", as_text(asked))]
    return Row({**row.values, prompt: _chat(row, messages)}, row.where)


def _chat(row: Row, messages: Sequence[Message]) -> list[dict[str, Any]]:
    system = row.values.get("system")
    if not is_empty(system) and all(message.role != "system" for message in messages):
        messages = [Message("system", as_text(system)), *messages]
    return [to_chat(message) for message in messages]


def _from_chats(table: Table, chat: str, tools: str) -> Published:
    """A row's task is its last turn that is meant to be learned, and that decides whether to call."""
    rows, cuts = [], Counter[str]()
    for row in table.rows:
        turns = _turns(row, chat)
        messages = [message for message, _ in turns]
        replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
        if not replies or messages[-1].role == "user":  # it has no answer yet
            rows.append(_with_chat(row, chat, chat))
            continue
        if not (learned := [at for at in replies if turns[at][1]]):
            cuts["dropped"] += 1
            continue
        asked = max((at for at in range(learned[-1]) if messages[at].role == "user"), default=0)
        at = max((at for at in learned if at > asked and messages[at].tool_calls), default=learned[-1])
        cuts.update(["results"] if at < learned[-1] else ["weight"] if at < replies[-1] else [])
        made = {chat: _chat(row, messages[:at]), tools: _offered(row, tools), **_answer(row, messages[at])}
        rows.append(Row({**row.values, **made}, row.where))
    if not rows:
        raise InputError(
            f"{table.path.name} has only turns of weight 0. Give weight 1 to those that should be learned."
        )
    made_from = {"reference": table.columns[chat], "reply": "reply"}
    table = Table(table.path, {**table.columns, **made_from}, tuple(rows))
    notes = [f"{count:,} chat(s) {_CUTS[cut]}" for cut, count in cuts.items()]
    return _as_published(table, {"prompt": chat, "tools": tools, "reference": "reference"}, notes)


def _offered(row: Row, tools: str) -> object:
    """One file may have `tools` in some rows, the older `functions` in others, and neither in a plain chat."""
    return next((row.values[key] for key in (tools, *_TOOLS) if not is_empty(row.values.get(key))), [])


def _answer(row: Row, turn: Message) -> dict[str, Any]:
    if not (turn.tool_calls or turn.answer):
        raise InputError(f"{row.where}: the assistant's turn has neither text nor a call. Fill it in, or remove it.")
    calls = [{"name": call.name, "arguments": decoded(call.arguments)} for call in turn.tool_calls]
    return {"reference": calls} if calls else {"reference": [], "reply": turn.answer}


def _turns(row: Row, chat: str) -> list[tuple[Message, bool]]:
    """Each message, and whether it is meant to be learned. Results without an id answer the calls in their order."""
    if not (given := entries(row.values.get(chat))):
        raise InputError(f"{row.where}: {chat} must be a list of messages. Mend it, or remove the row.")
    turns, waiting = [], list[str]()
    for number, turn in enumerate(given):
        try:
            message = _message(turn, number)
        except ValueError as error:
            raise InputError(f"{row.where}: {chat}, message {number + 1}: {error}. Mend or remove the row.") from None
        if message.role != "tool":
            waiting = [call.id for call in message.tool_calls]
        elif waiting and not message.call_id:
            message = replace(message, call_id=waiting.pop(0))
        turns.append((message, turn.get("weight") not in (0, "0")))
    return turns


def _message(turn: Mapping[str, Any], number: int) -> Message:
    """Also from OpenAI's older `function_call`, from ShareGPT's turns, and from calls in tags."""
    role, content = str(turn.get("role") or turn.get("from")), turn.get("content", turn.get("value"))
    calls = turn.get("tool_calls") or turn.get("function_call") or []
    if role == "function_call":
        role, content, calls = "assistant", None, content
    if (found := entries(calls)) is None:
        raise ValueError('a call is an object with "name" and "arguments"')
    ids = [one.get("id") if isinstance(one, dict) else None for one in (calls if isinstance(calls, list) else ())]
    wrapped = [{"id": (ids and ids[at]) or f"call_{number}_{at}", "function": call} for at, call in enumerate(found)]
    if _ROLES.get(role, role) == "tool" and isinstance(content, dict):
        content = as_text(content)
    said = {"role": _ROLES.get(role, role), "content": content or turn.get("refusal"), "tool_calls": wrapped}
    message = from_chat({**turn, **said})
    return read_calls(message.text, number) if message.role == "assistant" and not wrapped else message
