import json

import openai
import pytest
from openai.types.responses import Response
from pydantic import BaseModel

from tests.chatting import chatting
from tests.loopback import ChatServer, completion
from tests.projects import questions, served, write_project

FIND = {"type": "function", "name": "find", "parameters": {"type": "object"}, "strict": True}
SIGNED = {"google": {"thought_signature": "abc"}}


def respond(body):
    if body["messages"][-1]["role"] == "tool" or "tools" not in body:
        return completion('{"city": "Graz"}', finish_reason="length" if body["max_tokens"] == 3 else "stop")
    reply = completion("Looking.", tool_calls=[("find", {"id": 1}), ("find", {"id": 2})], reasoning_content="Hm.")
    reply["choices"][0]["message"]["tool_calls"][0]["extra_content"] = SIGNED
    return reply


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    with ChatServer(respond) as server, chatting(write_project(folder, questions(), model=served(server))) as client:
        yield client.official.responses, server.requests


def whole(responses, **request):
    return responses.create(model="gpt", **request)


def streamed(responses, **request):
    with responses.stream(model="gpt", **request) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == events[-1].response.output_text
    return events[-1].response


@pytest.mark.parametrize("ask", [whole, streamed])
@pytest.mark.parametrize("stateful", [False, True])
def test_a_tool_loop_reaches_a_chat_server_with_all_that_it_wants_back(proxy, ask, stateful):
    responses, requests = proxy
    first = ask(responses, instructions="Be brief.", input="Where?", tools=[FIND], reasoning={"effort": "low"})
    Response.model_validate(first.to_dict(warnings=False))
    calls = [item for item in first.output if item.type == "function_call"]
    assert (first.output_text, [call.arguments for call in calls]) == ("Looking.", ['{"id": 1}', '{"id": 2}'])
    assert (first.status, first.usage.total_tokens, requests[-1]["reasoning_effort"]) == ("completed", 15, "low")

    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "Graz"} for call in calls]
    history = [{"role": "user", "content": "Where?"}, *(item.to_dict(warnings=False) for item in first.output)]
    more = {"input": results, "previous_response_id": first.id} if stateful else {"input": history + results}
    assert ask(responses, instructions="Be brief.", tools=[FIND], **more).output_text == '{"city": "Graz"}'
    sent = requests[-1]["messages"]
    assert [one["role"] for one in sent] == ["system", "user", "assistant", "tool", "tool"]
    assert (sent[2]["content"], sent[2]["reasoning_content"]) == ("Looking.", "Hm.")
    assert [call.get("extra_content") for call in sent[2]["tool_calls"]] == [SIGNED, None]
    assert requests[-1]["tools"][0]["function"]["strict"]


def test_a_schema_and_a_named_tool_are_translated(proxy):
    class Place(BaseModel):
        city: str

    responses, requests = proxy
    assert responses.parse(model="gpt", input="Where?", text_format=Place).output_parsed == Place(city="Graz")
    assert requests[-1]["response_format"]["json_schema"]["schema"]["required"] == ["city"]
    whole(responses, input="Where?", tools=[FIND], tool_choice={"type": "function", "name": "find"})
    assert requests[-1]["tool_choice"] == {"type": "function", "function": {"name": "find"}}


@pytest.mark.parametrize("ask", [whole, streamed])
def test_a_reply_that_is_cut_off_is_incomplete(proxy, ask):
    reply = ask(proxy[0], input="Where?", max_output_tokens=3)
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"tools": [{"type": "web_search"}]}, "has no web_search"),
        ({"conversation": "c"}, "does not support conversation"),
        ({"previous_response_id": "resp_1"}, "Send the whole input"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "no input of the type 'item_reference'"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "list of text parts"),
        ({"input": []}, "messages"),
        ({"temperature": -1}, "temperature"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(proxy, asked, message):
    with pytest.raises(openai.APIStatusError) as refusal:
        whole(proxy[0], **{"input": "Where?"} | asked)
    assert (refusal.value.status_code < 500, message in json.dumps(refusal.value.body)) == (True, True)
