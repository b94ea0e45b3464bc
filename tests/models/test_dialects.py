"""Mocks of the services, written from their documentation and their error messages.

Each is met in three ways: by Etude's own turn loop, and by a client of `etude serve`, streamed and not.
"""

import asyncio
import json
from types import SimpleNamespace

import openai
import pytest

from etude import Project
from etude.core.environment import Opening
from etude.core.errors import EtudeError
from etude.core.hashing import digest
from etude.core.messages import Message, ToolCall, for_template, from_chat, to_chat
from etude.core.progress import Progress
from etude.core.sampling import Decoding
from etude.models.server import ServerModel
from etude.models.settings import ModelSettings
from etude.project.context import ProjectContext
from etude.rollout.agents import ChatAgent
from etude.serve import chat
from etude.serve.service import Service
from tests.loopback import ChatServer, Response, completion
from tests.projects import etude, questions, served, write_project
from tests.serving import serving

QUESTION = Message("user", "Look.")
FOREIGN = (QUESTION, Message("assistant", tool_calls=(ToolCall("c", "look", "{}"),)), Message("tool", "4", call_id="c"))
"""A call that another model made."""
CALLS = [("look", {}), ("look", {})]
SIGNATURE = {"google": {"thought_signature": "c2lnbmVk"}}
DETAILS = [{"type": "reasoning.text", "index": 0, "text": "Hm, yes.", "signature": "c2lnbmVk"}]


def look():
    return "4"


def refusal(status, message, **fields):
    return Response(status, {"error": {"message": message, **fields}})


def replies(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def deltas(message):
    """Text comes letter by letter, and a signature after its text. Calls come whole and without an index."""
    for key, value in message.items():
        if key == "reasoning_details":
            yield from ({key: [value[0] | {"text": letter, "signature": None}]} for letter in value[0]["text"])
            yield {key: [value[0] | {"text": ""}]}
        elif value and key != "role":
            yield from ({key: piece if isinstance(value, str) else [piece]} for piece in value)
        else:
            yield {key: value}


def streaming(service):
    def respond(body):
        reply = service(body)
        if isinstance(reply, Response) or not body.get("stream"):
            return reply
        [choice] = reply["choices"]
        chunks = [{"choices": [{"delta": delta}]} for delta in deltas(choice["message"])]
        chunks.append({"choices": [{"finish_reason": choice["finish_reason"]}], "usage": reply["usage"]})
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        return Response(200, events, {"Content-Type": "text/event-stream"})

    return respond


def deepseek(body):
    if any("reasoning_content" not in reply for reply in replies(body)):
        return refusal(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    if len(replies(body)) < 2:
        return completion(None, tool_calls=CALLS, reasoning_content="" if replies(body) else "Hm.")
    return completion("4", reasoning_content="Done.")


def gemini(body):
    if unknown := sorted(body.keys() & {"seed", "top_k"}):
        faults = (f'Invalid JSON payload received. Unknown name "{key}": Cannot find field.' for key in unknown)
        return Response(400, [{"error": {"message": "\n".join(faults)}}])
    if any("extra_content" not in reply["tool_calls"][0] for reply in replies(body)):
        return refusal(400, "Function call is missing a thought_signature in functionCall parts.")
    if replies(body):
        return completion("4")
    reply = completion(None, tool_calls=CALLS)
    reply["choices"][0]["message"]["tool_calls"][0]["extra_content"] = SIGNATURE
    return reply


def mistral(body):
    sent = {*body, *(key for reply in replies(body) for key in reply)}
    if unknown := sorted(sent & {"seed", "top_k", "stream_options", "reasoning_content"}):
        return Response(422, {"message": {"detail": [{"type": "extra_forbidden", "loc": [key]} for key in unknown]}})
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    if replies(body):
        return completion([thinking, {"type": "text", "text": "4"}])
    return completion([thinking], tool_calls=CALLS)


def o_series(body):
    if "top_k" in body:
        return refusal(400, "Unknown parameter: 'top_k'.")
    if "max_tokens" in body:
        instead = "Use 'max_completion_tokens' instead."
        return refusal(400, f"Unsupported parameter: 'max_tokens' is not supported with this model. {instead}")
    if "top_p" in body:
        return refusal(400, "Unsupported parameter: 'top_p' is not supported with this model.")
    return completion("4")


def openrouter(body):
    if body["messages"][0]["content"] == "train 0?":
        said = 'm requires moderation on OpenAI. Your input was flagged for "violence"'
        return refusal(403, said, metadata={"reasons": ["violence"], "flagged_input": "train 0?"})
    if replies(body) or "tools" not in body:
        return completion("4")
    return completion(None, tool_calls=CALLS, reasoning="Hm, yes.", reasoning_details=DETAILS)


def act(url, messages, decoding, **settings):
    """The turns of two attempts on one model."""

    async def run():
        async with ServerModel(ModelSettings(name="scripted", base_url=url, **settings), Progress()) as model:
            agent = ChatAgent(model, decoding, max_turns=4)
            return [(await agent.act(Opening(messages, tools=[look]), None, seed)).turns for seed in (1, 2)]

    return asyncio.run(run())


@pytest.fixture(scope="module")
def proxy():
    """One server for all tests, each of which puts its own service behind it."""
    behind = SimpleNamespace()
    with (
        serving(chat.router(behind)) as client,
        openai.OpenAI(base_url=f"{client.url}/v1", api_key="any", max_retries=0) as official,
    ):
        yield behind, official.chat.completions


def converse(completions, messages, stream):
    """A client's turn loop. It sends each reply back as it came."""
    history = [*map(to_chat, messages)]
    tools = [{"type": "function", "function": {"name": "look"}}]
    asked = {"model": "etude", "messages": history, "tools": tools, "temperature": 1, "max_tokens": 32}
    while True:
        if stream:
            with completions.stream(**asked) as events:
                [choice] = events.until_done().current_completion_snapshot.choices
        else:
            [choice] = completions.create(**asked).choices
        history.append(choice.message.model_dump(exclude_none=True))
        if not choice.message.tool_calls:
            return [*map(from_chat, history[len(messages) :])]
        history += [{"role": "tool", "tool_call_id": one.id, "content": look()} for one in choice.message.tool_calls]


@pytest.fixture(params=["turn loop", "proxy", "streamed proxy"])
def meet(request, proxy, tmp_path):
    """Holds two conversations. Returns the second's last reply, the requests of the first, and those of the second."""

    def meet(service, messages=(QUESTION,), **settings):
        with ChatServer(streaming(service)) as server:
            if request.param == "turn loop":
                turns = act(server.url, messages, Decoding(1, 32), **settings)[1]
            else:
                write_project(tmp_path, questions(), model=served(server, **settings))
                with Service(ProjectContext(tmp_path, Progress()), record=False, capacity=8) as answering:
                    proxy[0].answer = answering.answer
                    _, turns = (converse(proxy[1], messages, request.param != "proxy") for _ in range(2))
        count = sum(turn.role == "assistant" for turn in turns)
        return turns[-1], server.requests[:-count], server.requests[-count:]

    return meet


def test_deepseek_gets_its_reasoning_back_even_when_it_is_empty(meet):
    last, first, second = meet(deepseek)
    assert (last.text, len(first)) == ("4", 3)
    assert [reply["reasoning_content"] for reply in replies(second[-1])] == ["Hm.", ""]


def test_gemini_gets_its_signature_back_on_the_call_that_had_it(meet):
    last, first, second = meet(gemini)
    assert (last.text, len(first)) == ("4", 2 + 2)  # the two keys that it refuses are each tried once
    assert [call.get("extra_content") for call in replies(second[-1])[0]["tool_calls"]] == [SIGNATURE, None]


def test_openrouter_gets_its_signed_reasoning_back_whole(meet):
    assert replies(meet(openrouter)[2][-1])[0]["reasoning_details"] == DETAILS


@pytest.mark.parametrize("service", [deepseek, gemini])
def test_a_call_that_another_model_made_is_accepted(meet, service):
    assert meet(service, FOREIGN)[0].text == "4"


def test_mistrals_thinking_parts_are_reasoning(meet):
    assert meet(mistral)[0] == Message("assistant", "4", reasoning="Hm.")


def test_the_o_series_keeps_the_limit_under_its_own_key(meet):
    last, first, [second] = meet(o_series)
    assert (last.text, len(first), second["max_completion_tokens"]) == ("4", 4, 32)


def test_ollama_is_sent_the_limit_under_the_key_that_it_reads(meet):
    def ollama(body):
        return completion("4", usage=(10, body.get("max_tokens", 500)))

    _, [first], [second] = meet(ollama, extra_body={"max_completion_tokens": 20})
    assert (first["max_completion_tokens"], second["max_tokens"]) == (20, 20)


def test_a_refusal_is_the_reply(meet):
    assert meet(lambda body: completion(None, refusal="I cannot."))[0].text == "I cannot."


def test_a_server_that_does_not_say_which_key_it_refuses_gets_no_neutral_ones(meet):
    last, first, [second] = meet(lambda body: refusal(400, "Bad request") if "top_k" in body else completion("4"))
    assert (last.text, len(first), "top_k" in second) == ("4", 2, False)


def test_a_refusal_for_another_reason_leaves_the_neutral_values_in(tmp_path):
    def vllm(body):
        bad = body["messages"][0]["content"] in ("train 0?", "train 2?")
        return refusal(400, "The template raised an error") if bad else "yes"

    with ChatServer(vllm) as server:
        write_project(tmp_path, questions(4), model=served(server, concurrency=1))
        assert etude(tmp_path, "collect", "-k", 1)["passed"] == 2
    answered = [body for body in server.requests if vllm(body) == "yes"]
    assert [(body["top_k"], body["top_p"]) for body in answered] == [(-1, 1)] * 2
    assert len(server.requests) <= 6


@pytest.mark.parametrize(("top_k", "extra_body"), [(20, {}), (None, {"top_k": -1})])
def test_a_key_that_the_user_set_is_never_dropped(top_k, extra_body):
    with ChatServer(o_series) as server, pytest.raises(EtudeError, match='"omit"'):
        act(server.url, [QUESTION], Decoding(1, 32, top_k), extra_body=extra_body)
    assert len(server.requests) == 1


def test_a_flagged_prompt_costs_its_own_attempt(tmp_path):
    with ChatServer(openrouter) as server:
        run = etude(write_project(tmp_path, questions(), model=served(server)), "collect", "-k", 1)["run"]
    with Project(tmp_path, quiet=True) as project:
        errors = {one.task_id: one.verdict.feedback for one in project.attempts(run) if one.outcome == "error"}
    assert (list(errors), "refused the request" in errors["train-0"], len(server.requests)) == (["train-0"], True, 6)


def test_a_signature_is_stored_and_goes_back_to_its_own_server_alone(tmp_path):
    def signing(body):
        return completion("yes", extra_content={"google": {"thought_signature": f"signed-{len(own.requests)}"}})

    with ChatServer(signing) as own, ChatServer(lambda body: "4") as other:
        run = etude(write_project(tmp_path, questions(1), model=served(own)), "collect", "-k", 2)["run"]
        with Project(tmp_path, quiet=True) as project:
            [first], [second] = (one.transcript.turns for one in project.attempts(run))
        for server in (own, other):
            act(server.url, [QUESTION, first, QUESTION], Decoding(0, 32))
    assert ["signed" in json.dumps(server.requests[-1]) for server in (own, other)] == [True, False]
    assert "signed" not in json.dumps([to_chat(first), *for_template([first])])
    assert (first, digest(first)) == (second, digest(Message("assistant", "yes")))
