"""The chat route in front of another server, and with tools."""

import asyncio
import json
import threading
from contextlib import contextmanager

import openai
import pytest
from fastapi import APIRouter, Request
from starlette.responses import StreamingResponse

from tests.chatting import chatting, texts, until
from tests.documents import indexed
from tests.loopback import ChatServer, Response, completion
from tests.projects import questions, served, write_project
from tests.serving import serving

LOOK = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}
ANSWER = "<answer>1887</answer> [Source: a/index.md]"


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


@contextmanager
def proxy(folder, events, **model):
    """In front of a server that streams what `events(body)` yields."""
    routes = APIRouter()

    @routes.post("/v1/chat/completions")
    async def complete(request: Request):
        body = await request.json()
        lines = (f"data: {one if isinstance(one, str) else json.dumps(one)}\r\n\r\n" async for one in events(body))
        return StreamingResponse(lines, media_type="text/event-stream")

    with serving(routes) as upstream:
        write_project(folder, questions(), model={"name": "big", "base_url": f"{upstream.url}/v1"} | model)
        with chatting(folder) as client:
            yield client


def test_each_piece_is_passed_on_before_the_next_exists_and_leaving_ends_the_request(tmp_path):
    heard, ended = threading.Event(), threading.Event()

    async def events(body):
        try:
            yield delta(content="one")
            await asyncio.to_thread(heard.wait, 60)
            yield delta(content=" two")
            await asyncio.sleep(600)
        finally:
            ended.set()

    with proxy(tmp_path, events) as client:
        with client.ask("hi", stream=True) as chunks:
            assert [next(chunks).choices[0].delta.content for _ in range(2)] == ["", "one"]
            heard.set()
            assert next(chunks).choices[0].delta.content == " two"
            assert not ended.is_set()
        until(ended.is_set)


def test_reasoning_calls_and_usage_come_through_a_stream(tmp_path):
    async def events(body):
        assert (body["tools"][0]["function"]["name"], body["stream_options"]) == ("look", {"include_usage": True})
        yield delta(role="assistant", content=None, reasoning="Hm")
        yield delta(content="A\u2028B")
        yield delta(tool_calls=[{"index": 0, "id": "c1", "function": {"name": "look", "arguments": '{"k"'}}])
        yield delta(tool_calls=[{"index": 1, "id": "c2", "function": {"name": "look"}}])
        yield delta("tool_calls", tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}])
        yield {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
        yield "[DONE]"

    with proxy(tmp_path, events) as client:
        whole = client.streamed("hi", tools=[LOOK], stream_options={"include_usage": True})
    [choice] = whole.choices
    assert (choice.message.content, choice.message.reasoning_content) == ("A\u2028B", "Hm")
    assert [(call.id, call.function.arguments) for call in choice.message.tool_calls] == [
        ("c1", '{"k": 1}'),
        ("c2", ""),
    ]
    assert (choice.finish_reason, whole.usage.total_tokens) == ("tool_calls", 10)


@pytest.mark.parametrize(("ending", "cause"), [([], "ended before"), ([{"error": {"message": "on fire"}}], "on fire")])
def test_a_stream_is_tried_again_only_while_nothing_was_passed_on(tmp_path, monkeypatch, ending, cause):
    monkeypatch.setattr("etude.net.retry.Backoff.wait", lambda *_: 0)
    tries, pieces = [], []

    async def events(body):
        tries.append(body)
        for event in [delta(content="half" if len(tries) > 1 else ""), *ending]:
            yield event

    with proxy(tmp_path, events, max_retries=5) as client, pytest.raises(openai.APIError, match=cause):
        pieces.extend(chunk.choices[0].delta.content for chunk in client.ask("hi", stream=True))
    assert (pieces, len(tries)) == (["", "half"], 2)


def test_the_server_gets_the_request_under_its_own_name_and_key(tmp_path, monkeypatch):
    monkeypatch.setenv("UPSTREAM_KEY", "the-upstream-key")
    options = {"stop": ["\n"], "response_format": {"type": "json_object"}, "temperature": 0.5, "max_tokens": 9}
    with ChatServer(lambda body: "{}") as server:
        write_project(tmp_path, questions(), model=served(server, api_key_env="UPSTREAM_KEY"))
        with chatting(tmp_path) as client:
            whole = client.ask("hi", extra_body={"chat_template": "theirs"}, **options)
            assert texts(client.streamed("hi")) == texts(whole) == ["{}"]  # although this server cannot stream
    assert whole.usage is None
    assert server.requests[0].pop("seed") >= 0
    added = {"model": "scripted", "top_p": 1, "top_k": -1}
    assert server.requests[0] == {"messages": [{"role": "user", "content": "hi"}]} | options | added
    assert server.headers[0]["authorization"] == "Bearer the-upstream-key"


def test_strict_names_and_template_arguments_reach_the_server(tmp_path):
    tool = {"type": "function", "function": LOOK["function"] | {"description": "", "strict": True}}
    named, kwargs = [{"role": "user", "content": "hi", "name": "ada"}], "chat_template_kwargs"
    with ChatServer(lambda body: "yes") as server:
        write_project(tmp_path, questions(), model=served(server, extra_body={kwargs: {"think": False, "day": 1}}))
        with chatting(tmp_path) as client:
            client.ask(named, tools=[tool], extra_body={kwargs: {"think": True}})
    [body] = server.requests
    assert (body["messages"], body["tools"], body[kwargs]) == (named, [tool], {"think": True, "day": 1})


def test_only_a_refusal_of_the_request_is_the_clients_fault(tmp_path):
    with ChatServer(lambda body: Response(int(body["messages"][0]["content"]), {"error": "their words"})) as server:
        write_project(tmp_path, questions(), model=served(server))
        with chatting(tmp_path) as client:
            for theirs, ours in [(400, 400), (401, 502), (500, 502)]:
                with pytest.raises(openai.APIStatusError, match="their words") as raised:
                    client.ask(str(theirs), stream=True)
                assert raised.value.status_code == ours


def test_a_clients_own_tools_go_round(tmp_path):
    def respond(body):
        last = body["messages"][-1]["content"]
        return last if "<tool_response>" in last else '<tool_call>{"name": "look", "arguments": {"k": 1}}</tool_call>'

    with ChatServer(respond) as server:
        write_project(tmp_path, questions(), model=served(server, tool_calls="tags"))
        with chatting(tmp_path) as client:
            [choice] = client.ask("hi", tools=[LOOK]).choices
            [call] = choice.message.tool_calls
            assert (choice.finish_reason, choice.message.content, call.function.name) == ("tool_calls", None, "look")
            result = {"role": "tool", "tool_call_id": call.id, "content": "FOUND"}
            assert "FOUND" in texts(client.ask([{"role": "user", "content": "hi"}, choice.message, result]))[0]
            with pytest.raises(openai.BadRequestError, match="strict"):
                client.ask("hi", tools=[LOOK | {"function": {"name": "look", "strict": True}}])


def test_the_agent_searches_the_corpus_under_the_projects_prompt(tmp_path):
    def respond(body):
        last = body["messages"][-1]
        if last["role"] == "tool" and "forever" not in body["messages"][1]["content"]:
            return completion(ANSWER if "1887" in last["content"] else "no idea")
        return completion("Searching.", tool_calls=[("search", {"query": "lighthouse"})])

    indexed(tmp_path)
    with ChatServer(respond) as server:
        tasks = {"env": "search", "system": "Be brief.", "template": "Q: {question}"}
        write_project(tmp_path, [], model=served(server), tasks=tasks, env={"corpus": "docs"}, collect={"max_turns": 3})
        with chatting(tmp_path) as client:
            earlier = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello."}]
            whole = client.ask([*earlier, {"role": "user", "content": "When?"}], "etude-agent")
            streamed, endless = client.streamed("When?", "etude-agent"), client.ask("forever", "etude-agent")
    [choice] = whole.choices
    assert (choice.message.content, choice.message.tool_calls, choice.finish_reason) == (ANSWER, None, "stop")
    assert ([turn["role"] for turn in choice.x_turns], whole.usage.total_tokens) == (
        ["assistant", "tool", "assistant"],
        30,
    )
    assert texts(streamed) == [f"Searching.\n\n{ANSWER}"]
    assert endless.choices[0].finish_reason == "length"
    system, *rest = (message["content"] for message in server.requests[0]["messages"])
    assert (system.startswith("Be brief.\n\nSearch the documents"), rest) == (True, ["Hello", "Hello.", "Q: When?"])


def test_where_a_question_is_not_enough_the_agent_takes_a_whole_prompt(tmp_path):
    with ChatServer(lambda body: body["messages"][-1]["content"]) as server:
        write_project(tmp_path, [], model=served(server), tasks={"template": "{table}: {question}"})
        with chatting(tmp_path) as client:
            with pytest.raises(openai.BadRequestError, match="more than a question"):
                client.ask("How many?", "etude-agent")
            whole = [{"role": "system", "content": "SQL."}, {"role": "user", "content": "pets: How many?"}]
            assert texts(client.ask(whole, "etude-agent")) == ["pets: How many?"]
