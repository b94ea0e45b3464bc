"""A project from a teacher's past work: a provider's request logs, or what `etude serve --record` saw as a proxy."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit

from etude.clean.redact import Redactor
from etude.core.conversations import calls_in
from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.messages import Message, ToolSpec, chat_format, to_chat
from etude.files.writing import STATE
from etude.logs.content import MALFORMED, RefusedError, unpacked
from etude.logs.conversation import Roles
from etude.logs.formats import anthropic, openai
from etude.models.wrappers import without_examples
from etude.project.config import FILE, read_config
from etude.project.teacher import AGAIN
from etude.store.runs import SERVE
from etude.store.store import Store
from etude.tasks.prompts import Template
from etude.tasks.table import Table, most
from etude.tasks.teachers_form import settings_for_replies

REQUESTS = "requests.jsonl"

_ASKED = ("request", "request_body", "requestbody", "body", "kwargs")
_ANSWERED = ("response", "response_body", "responsebody", "response_obj")
_OF_A_TEACHER = {"name", "base_url", "api_key_env", "extra_body", "concurrency", "timeout", "max_retries", "tool_calls"}
_OPTIONS = ("response_format", "tool_choice", "stop", "logit_bias", "reasoning_effort", "thinking")
_CUT_OFF = ("length", "max_tokens", "incomplete", "content_filter")
_MOST_AGAIN = 3
_RECORDED = 0.9


@dataclass(frozen=True, slots=True)
class Exchange:
    prompt: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    reply: Message | None
    """None where there was no whole one."""
    model: str
    options: Mapping[str, Any] = field(default_factory=dict)
    """The request's keys that shape a reply, as Chat Completions spells them."""


@dataclass(frozen=True, slots=True)
class Recorded:
    rows: str
    """The text of REQUESTS."""
    tables: dict[str, dict[str, Any]]
    """For `etude.toml`. `[teacher]` may be only a name."""
    notes: list[str]


def is_proxy(folder: Path) -> bool:
    """Whether it is a project that has recorded requests."""
    if not ((folder / STATE).is_dir() and (folder / FILE).is_file()):
        return False
    with closing(Store(folder / STATE)) as store:
        return any(run.kind == SERVE for run in store.runs.all())


def is_request_log(table: Table) -> bool:
    return most(table.sample().rows, lambda row: _request_in(row.values), 0.5)


def from_proxy(folder: Path) -> Recorded:
    """The teacher is that project's own, or else the model that it served. Other policies' replies do not count."""
    config, exchanges = read_config(folder), []
    with closing(Store(folder / STATE)) as store:
        plain = {one.policy.id: one.policy.model for one in store.policies.all() if not one.training}
        served = {run.settings["policy"]: run.id for run in store.runs.all() if run.kind == SERVE}
        for policy, requests in store.routes.counts().items():
            recorded_own = store.tallies.totals(served[policy]).attempts if policy in served else 0
            if recorded_own < _RECORDED * store.routes.newest(policy, requests).count(None):
                raise InputError(
                    f"{folder} has recorded what its student handed over, and not what it answered, which is no fair "
                    "sample of the requests. Serve it with --record for longer, or use your provider's logs"
                )
        for policy, run in served.items():
            calls = ((one.outcome, call) for one in store.attempts.of_run(run) for call in calls_in(one.transcript))
            for outcome, said in calls:
                whole = policy in plain and not said.cut_off and outcome != "fail"
                request = (without_examples(said.prompt), said.tools)
                if len(said.turns) == 1:
                    exchanges.append(Exchange(*request, said.turns[0] if whole else None, plain.get(policy, "")))
    recorded = _recorded(exchanges, folder.name, [])
    for table in (config.model, config.teacher):
        if table and table.name == recorded.tables["teacher"]["name"]:
            recorded.tables["teacher"] = table.model_dump(include=_OF_A_TEACHER, exclude_defaults=True)
    return recorded


def from_log(table: Table) -> Recorded:
    exchanges, unreadable = [], []
    for row in table.rows:
        try:
            exchanges.append(_exchange(row.values))
        except (RefusedError, *MALFORMED):
            unreadable.append(row.where)
    notes = [f"Left out {len(unreadable):,} rows that hold no chat request. The first: {at}." for at in unreadable[:1]]
    return _recorded(exchanges, table.path.name, notes)


def _recorded(exchanges: Sequence[Exchange], source: str, notes: list[str]) -> Recorded:
    """The commonest job's requests, each once, with the replies of the model that answered most of them."""
    if not exchanges:
        raise InputError(f"{source} holds no request that a model answered. Send some through `etude serve --record`")
    jobs = [digest([one.text for one in e.prompt if one.role == "system"], e.tools) for e in exchanges]
    [(job, count)] = Counter(jobs).most_common(1)
    own = [one for one, other in zip(exchanges, jobs, strict=True) if other == job]
    [(teacher, _)] = Counter(one.model for one in own if one.reply).most_common(1) or [(own[0].model, 0)]
    options = _shared_options(own)
    usable = [one for one in own if one.options == options or (one.reply and one.model == teacher)]
    if not usable:
        raise InputError(f"{source} holds no reply, and its requests' options cannot be sent again. Log replies too")
    redactor, replies = Redactor(), defaultdict[tuple[Message, ...], list[Message]](list)
    for one in usable:
        said = redactor.messages([one.reply]) if one.reply and one.model == teacher else ()
        replies[redactor.messages(one.prompt)].extend(said)

    firsts = {prompt: said[0] for prompt, said in replies.items() if said}
    notes.append(f"{source} has {len(replies):,} distinct requests of one job, and replies to {len(firsts):,}.")
    if count < len(exchanges):
        notes.append(f"Left out {len(exchanges) - count:,} requests with another system prompt or other tools.")
    if unsendable := len(own) - len(usable):
        notes.append(f"Left out {unsendable:,} requests without a reply, whose options cannot be sent again.")
    if options:
        notes.append(f"The teacher is asked with the log's {', '.join(options)}, as job_body under [teacher] says.")
    if redactor.counts:
        notes.append(f"Took out {redactor.counts.total():,} secrets and addresses.")
    tables: dict[str, dict[str, Any]] = {"tasks": {"env": "call"}} if own[0].tools else {}
    if not tables and (texts := {prompt: one.answer for prompt, one in firsts.items() if one.answer}):
        tables = settings_for_replies(list(texts.values()), [prompt[-1].text for prompt in texts])
    graded = tables.get("env", {}).get("match") or tables.get("tasks", {}).get("env")
    notes += [f'By the look of the replies, agreement is graded as "{graded}".'] if graded else []
    tables["tasks"] = {"path": REQUESTS, **tables.get("tasks", {}), "answers": "teacher"}
    if system := _shared_system(list(replies)):
        tables["tasks"]["system"] = system
    rows = _rows({prompt[bool(system) :]: said for prompt, said in replies.items()}, own[0].tools)
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    tables["teacher"] = {"name": teacher} | ({"job_body": options} if options else {})
    return Recorded("".join(lines), tables, notes)


def _shared_options(exchanges: Sequence[Exchange]) -> dict[str, Any]:
    """Those of all, as far as TOML can hold them: it has no null."""
    shared = {}
    for key, value in exchanges[0].options.items():
        if all(one.options.get(key) == value for one in exchanges):
            with suppress(TypeError, ValueError):
                tomlkit.item(value)
                shared[key] = value
    return shared


def _shared_system(prompts: Sequence[Sequence[Message]]) -> str | None:
    """As `[tasks] system` spells it, so that `predict` and `ask` put it before a bare question too."""
    if any([one.role for one in prompt].count("system") != 1 or prompt[0].role != "system" for prompt in prompts):
        return None
    return Template.literal(prompts[0][0].text)


def _rows(replies: Mapping[tuple[Message, ...], Sequence[Message]], tools: Sequence[ToolSpec]) -> Iterator[object]:
    def cell(reply: Message) -> object:
        calls = [{"name": call.name, "arguments": call.parsed_arguments()} for call in reply.tool_calls]
        return calls if tools else reply.answer

    offered = {"tools": json.loads(Redactor().text(json.dumps([tool.to_chat() for tool in tools])))} if tools else {}
    for prompt, said in replies.items():
        answered = {"reference": cell(said[0])} if said else {}
        again = {AGAIN: [*map(cell, said[1 : 1 + _MOST_AGAIN])]} if said[1:] else {}
        yield {"id": digest(prompt)[:12], "messages": [*map(to_chat, prompt)], **offered, **answered, **again}


def _request_in(cells: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """In an envelope, or else beside a whole response. A plain chat with its reply is a row of a data set."""
    request = _object_in(cells, _ASKED) or (cells if _response_in(cells) else {})
    return request if request.get("messages") or request.get("input") else None


def _response_in(cells: Mapping[str, Any]) -> Mapping[str, Any]:
    response = _object_in(cells, _ANSWERED) or cells
    response = _object_in(response, ("body",)) or response  # as a batch has it
    choices = response.get("choices")
    chat = isinstance(choices, list) and choices and isinstance(choices[0], dict) and "message" in choices[0]
    return response if chat or response.get("object") == "response" or response.get("type") == "message" else {}


def _object_in(cells: Mapping[str, Any], keys: Sequence[str]) -> Mapping[str, Any]:
    for key in keys:
        with suppress(ValueError):
            if isinstance(found := unpacked(cells.get(key)), dict):
                return found
    return {}


def _exchange(cells: Mapping[str, Any]) -> Exchange:
    """In the form of Chat Completions, of Responses or of Anthropic's Messages."""
    if (request := _request_in(cells)) is None:
        raise ValueError("no request")
    turns, response, roles = request.get("messages") or request["input"], _response_in(cells), Roles({})
    if isinstance(turns, str):
        turns = unpacked(turns) if "messages" in request else [{"role": "user", "content": turns}]
    record = {"messages": turns, "system": request.get("system") or request.get("instructions")}
    record["tools"] = request.get("tools")
    [asked] = (anthropic if anthropic.claims(record) else openai).read(record, roles)
    if asked.messages[-1].role not in ("user", "tool"):
        raise ValueError("nothing is asked")

    said: list[Message] = []
    ending = response.get("stop_reason") or response.get("status")
    if response.get("type") == "message":
        said = anthropic.reply(anthropic.blocks_of(response["content"]))
    elif choices := response.get("choices"):
        ending = choices[0].get("finish_reason")
        openai.add_message(said, {"role": "assistant"} | choices[0]["message"], roles)
    else:
        for item in response.get("output") or ():
            openai.add_message(said, item, roles)
    whole = said and ending not in _CUT_OFF and (said[-1].answer or said[-1].tool_calls)
    model = str(request.get("model") or response.get("model") or "")
    return Exchange(asked.messages, asked.tools, said[-1] if whole else None, model, _options(request))


def _options(request: Mapping[str, Any]) -> dict[str, Any]:
    form, choice = chat_format(_object_in(_object_in(request, ["text"]), ["format"])), request.get("tool_choice")
    match choice:
        case {"name": name}:
            choice = {"type": "function", "function": {"name": name}}
        case {"type": "auto" | "none" | "any" as kind}:
            choice = "required" if kind == "any" else kind
    effort = _object_in(request, ["reasoning"]).get("effort")
    spelled = {"response_format": form, "stop": request.get("stop_sequences"), "reasoning_effort": effort}
    given = {**request, **{key: one for key, one in spelled.items() if one}, "tool_choice": choice}
    return {key: given[key] for key in _OPTIONS if given.get(key) and given[key] not in ("auto", {"type": "text"})}
