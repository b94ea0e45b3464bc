import asyncio
import datetime
import json
import traceback

import pytest

from etude.core.errors import AttemptError, EtudeError, InputError
from etude.core.messages import Message, ToolSpec
from etude.core.progress import Progress
from etude.core.sampling import Decoding
from etude.models import endpoint
from etude.models.server import ServerModel
from etude.models.settings import ModelSettings
from etude.models.wire import Chunks
from etude.net.retry import Backoff
from tests.loopback import ChatServer, Response, completion

PROMPT = (Message("user", "Two and two?"),)
DECODING = Decoding(temperature=0.7, max_tokens=32)
NO_WAIT = Backoff(first=0, cap=0)
KEY = "sk-test/0123456789"


class Warnings(Progress):
    def __init__(self):
        self.texts = []

    def warn(self, text):
        self.texts.append(text)


def model_at(url, progress=None, backoff=NO_WAIT, **settings):
    return ServerModel(ModelSettings(name="tiny", base_url=url, **settings), progress or Progress(), backoff)


def sample(url, messages=PROMPT, tools=(), decoding=DECODING, seeds=(1,), **settings):
    async def run():
        async with model_at(url, **settings) as model:
            return await model.sample(messages, tools, decoding, seeds)

    return asyncio.run(run())


def read(response, **options):
    with ChatServer(lambda body: response) as server:
        return sample(server.url, **options)[0]


def sent(**options):
    with ChatServer(lambda body: "4") as server:
        sample(server.url, **options)
    return server.requests[0]


def failure(respond, **options):
    """The error, and how many requests it took."""
    with ChatServer(respond) as server, pytest.raises(EtudeError) as caught:
        sample(server.url, **options)
    return caught.value, len(server.requests)


def refusal(status, message, **fields):
    return Response(status, {"error": {"message": message, **fields}})


def in_turn(*responses):
    remaining = iter(responses)
    return lambda body: next(remaining)


def hang_up(body):
    raise ConnectionError


async def never(body):
    await asyncio.Event().wait()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


# Requests


def test_a_plain_request_turns_off_the_servers_own_cuts_unless_it_is_greedy():
    plain = {"model": "tiny", "messages": [{"role": "user", "content": "Two and two?"}], "max_tokens": 32, "seed": 1}
    assert sent() == plain | {"temperature": 0.7, "top_p": 1, "top_k": -1}
    assert sent(decoding=Decoding(0, 32)) == plain | {"temperature": 0}


def test_top_k_top_p_and_tools_are_sent_when_set():
    tool = ToolSpec("add", "Add numbers.", {"type": "object"})
    body = sent(decoding=Decoding(1, 8, top_k=20, top_p=0.9), tools=[tool])
    assert (body["top_k"], body["top_p"], body["tools"]) == (20, 0.9, [tool.to_chat()])


def test_extra_body_adds_replaces_and_omits_keys():
    body = sent(extra_body={"chat_template_kwargs": {"enable_thinking": False}, "temperature": 1, "seed": "omit"})
    assert body["chat_template_kwargs"] == {"enable_thinking": False}
    assert body["temperature"] == 1
    assert "seed" not in body


def test_max_completion_tokens_replaces_max_tokens():
    extra_body = {"max_completion_tokens": 100}
    assert "max_tokens" not in sent(extra_body=extra_body)
    assert not read(completion("4", usage=(10, 99)), extra_body=extra_body).cut_off
    assert read(completion("4", usage=(10, 100)), extra_body=extra_body).cut_off


@pytest.mark.parametrize("extra_body", [{"seed": 7}, {"n": 4}, {"stream": True}, {"day": datetime.date(2025, 1, 1)}])
def test_extra_body_that_would_spoil_the_samples_is_refused(extra_body):
    with pytest.raises(InputError, match="extra_body"):
        sent(extra_body=extra_body)


def test_each_seed_is_a_request_and_completions_keep_their_order():
    async def last_first(body):
        await asyncio.sleep(0.01 * (4 - body["seed"]))
        return str(body["seed"])

    with ChatServer(last_first) as server:
        completions = sample(server.url, seeds=range(4))
    assert [each.message.text for each in completions] == ["0", "1", "2", "3"]
    assert not any("n" in body for body in server.requests)


@pytest.mark.parametrize("concurrency", [1, 3, 110])
def test_requests_in_flight_reach_the_concurrency_and_never_pass_it(concurrency):
    async def once_full(body):
        await until(lambda: server.peak_in_flight >= concurrency)
        return "4"

    with ChatServer(once_full, latency=0.01) as server:
        sample(server.url, seeds=range(2 * concurrency + 1), concurrency=concurrency)
    assert server.peak_in_flight == concurrency


def test_base_url_may_end_in_a_slash():
    with ChatServer(lambda body: "4") as server:
        assert sample(f"{server.url}/")[0].message.text == "4"


@pytest.mark.parametrize("url", ["http://token@127.0.0.1:1/v1", "http://127.0.0.1:1/v1\n"])
def test_a_base_url_that_cannot_be_used_is_refused(url):
    with pytest.raises(InputError, match="base_url"):
        model_at(url)


def test_a_local_server_is_not_called_through_a_proxy(monkeypatch):
    with ChatServer(lambda body: "proxy") as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "")
        assert read("4").message.text == "4"


# Replies


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_is_kept_apart_from_a_null_content(field):
    assert read(completion(None, **{field: "It is 4."})).message == Message("assistant", "", reasoning="It is 4.")


@pytest.mark.parametrize("text", ["<think>Hm.</think>\n4", "Hm.</think> 4"])
def test_thinking_in_the_text_stays_there(text):
    message = read(text).message
    assert (message.text, message.answer) == (text, "4")


@pytest.mark.parametrize(
    ("finish", "usage", "cut_off"),
    [
        ("stop", (10, 31), False),
        ("stop", (10, 32), True),
        ("length", None, True),
        ("model_length", None, True),
        (None, None, False),
    ],
)
def test_a_reply_at_the_token_limit_is_cut_off(finish, usage, cut_off):
    assert read(completion("4", finish_reason=finish, usage=usage)).cut_off is cut_off


@pytest.mark.parametrize(
    ("usage", "counts"),
    [((10, 5), (10, 5)), (None, (None, None)), ((0, 0), (None, None)), ({"prompt_tokens": 10}, (10, None))],
)
def test_counts_that_a_server_does_not_give_are_unknown(usage, counts):
    reply = read(completion("4", usage=usage))
    assert (reply.prompt_tokens, reply.completion_tokens) == counts


def test_broken_tool_arguments_are_kept_and_the_next_request_is_valid():
    message = read(completion(None, tool_calls=[("search", '{"q": ')])).message
    assert message.tool_calls[0].arguments == '{"q": '
    body = sent(messages=[*PROMPT, message, Message("tool", "Error", call_id=message.tool_calls[0].id)])
    assert json.loads(body["messages"][1]["tool_calls"][0]["function"]["arguments"]) == {}


@pytest.mark.parametrize(
    ("text", "prompt_tokens", "count"),
    [("word " * 6000, 4096, 1), ("字" * 6000, 512, 1), ("word " * 6000, 6010, 0), ("a" + " " * 6000, 60, 0)],
    ids=["cut", "cut without spaces", "whole", "mostly spaces"],
)
def test_a_server_that_cuts_prompts_is_reported_once(text, prompt_tokens, count):
    async def twice(url):
        async with model_at(url, warnings) as model:
            for _ in range(2):
                await model.sample([Message("user", text)], (), DECODING, [1, 2])

    warnings = Warnings()
    with ChatServer(lambda body: completion("4", usage=(prompt_tokens, 1))) as server:
        asyncio.run(twice(server.url))
    assert ["cut prompts" in text for text in warnings.texts] == [True] * count


# Failures

TRANSIENT = {
    "only an error": {"error": {"message": "overloaded"}},
    "no choices": {"choices": []},
    "no message": {"choices": [{"message": None}]},
    "not an object": Response(200, [1]),
    "not JSON": Response(200, "<html>Gateway</html>"),
    "empty": Response(200),
    "aborted": completion("The answer", finish_reason="abort"),
    "out of resources": completion("The answer", finish_reason="insufficient_system_resource"),
    "bad gzip": Response(200, "4", {"Content-Encoding": "gzip"}),
    "bad HTTP": Response(200, "4", {"Content-Length": "many"}),
    "half a body": Response(200, "{", {"Content-Length": 99, "Connection": "close"}),
    "429": refusal(429, "Slow down"),
    "429 for a day": Response(429, headers={"Retry-After": 86400}),
    "500": refusal(500, "Oops"),
    "503": Response(503, "Loading model"),
}


@pytest.mark.parametrize("response", TRANSIENT.values(), ids=TRANSIENT)
def test_a_transient_failure_is_retried_and_then_costs_the_attempt(response):
    error, requests = failure(lambda body: response, max_retries=2)
    assert (type(error), requests) == (AttemptError, 3)


def test_a_retry_repeats_the_request_and_can_succeed():
    with ChatServer(in_turn(Response(503), {"choices": []}, "4")) as server:
        assert sample(server.url)[0].message.text == "4"
    assert server.requests == [server.requests[0]] * 3


@pytest.mark.parametrize(("milliseconds", "seconds"), [(None, "7"), ("250", "0.250"), ("soon", "7"), ("-1", "7")])
def test_retry_after_reaches_the_backoff(milliseconds, seconds):
    class Recording(Backoff):
        def wait(self, retries_made, retry_after=None):
            asked.append(retry_after)
            return 0

    asked, headers = [], {"Retry-After": 7} | ({"retry-after-ms": milliseconds} if milliseconds else {})
    with ChatServer(in_turn(Response(429, headers=headers), "4")) as server:
        sample(server.url, backoff=Recording())
    assert asked == [seconds]


def test_a_dropped_connection_is_retried_and_then_costs_the_attempt():
    error, requests = failure(hang_up, max_retries=2)
    assert (type(error), requests) == (AttemptError, 3)
    assert "connection broke" in str(error)


@pytest.mark.slow
def test_a_time_out_is_retried_and_names_its_setting():
    error, requests = failure(never, max_retries=1, timeout=0.5)
    assert (type(error), requests) == (AttemptError, 2)
    assert "raise timeout" in str(error)


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (refusal(400, "This model's maximum context length is 4096 tokens. 'max_tokens' is too large"), "4096 tokens"),
        (Response(413, "Too large " * 500), "Too large"),
        (completion("", finish_reason="content_filter"), "content filter"),
    ],
)
def test_a_refusal_of_one_request_costs_the_attempt_without_retries(response, words):
    error, requests = failure(lambda body: response)
    assert (isinstance(error, AttemptError), requests) == (True, 1)
    assert words in str(error)
    assert len(str(error)) < 1000


@pytest.mark.parametrize(
    ("response", "advice"),
    [
        (refusal(401, "No key"), "api_key_env"),
        (refusal(403, "Forbidden"), "api_key_env"),
        (
            Response(400, [{"error": {"message": "API key not valid."}}]),
            "api_key_env. It answered with status 400: API",
        ),
        (refusal(429, "You exceeded your quota", code="insufficient_quota"), "out of credit"),
        (refusal(404, "The model `tiny` does not exist."), 'no model "tiny"; set name'),
        (Response(400, {"error": 'model "tiny" not found, try pulling it first'}), "set name"),
        (refusal(400, "tiny is not a valid model ID"), "set name"),
        (Response(404, {"detail": "Not Found"}), "base_url"),
        (refusal(400, "Unrecognized request argument supplied: top_k"), '"omit"'),
        (Response(307, headers={"Location": "/v2/chat/completions"}), "redirects"),
    ],
)
def test_a_lasting_fault_stops_the_run_at_once_and_says_what_to_change(response, advice):
    error, requests = failure(lambda body: response, decoding=Decoding(0.7, 32, top_k=20))
    assert (type(error), requests) == (EtudeError, 1)
    assert advice in str(error)


def test_a_refused_connection_stops_the_run_without_retries():
    with ChatServer(never) as server:
        pass
    with pytest.raises(EtudeError, match=r"cannot reach.*base_url: connection refused") as caught:
        sample(server.url, backoff=Backoff(first=3600, cap=3600))
    assert type(caught.value) is EtudeError


@pytest.mark.slow
def test_a_server_that_has_answered_is_given_time_to_restart_and_then_stops_the_run():
    async def run():
        with ChatServer(lambda body: Response(200, completion("4"), {"Connection": "close"})) as first:
            model = model_at(first.url, backoff=Backoff(first=0.01, cap=0.01), max_retries=40)
            await model.sample(PROMPT, (), DECODING, [1])
        async with model:
            waiting = asyncio.create_task(model.sample(PROMPT, (), DECODING, [2]))
            await asyncio.sleep(0.03)
            with ChatServer(lambda body: "back", port=first.port):
                assert (await waiting)[0].message.text == "back"
            await model.sample(PROMPT, (), DECODING, [3])

    with pytest.raises(EtudeError, match=r"lost the server.*connection refused") as caught:
        asyncio.run(run())
    assert type(caught.value) is EtudeError


def test_one_seed_that_fails_ends_the_requests_of_the_others():
    async def run(url):
        async with model_at(url) as model:
            with pytest.raises(AttemptError):
                await model.sample(PROMPT, (), DECODING, range(4))
            await until(lambda: len(asyncio.all_tasks()) == 1)

    with ChatServer(lambda body: never(body) if body["seed"] else Response(400)) as server:
        asyncio.run(run(server.url))


@pytest.mark.parametrize("stall", [never, lambda body: Response(503)], ids=["in flight", "between tries"])
def test_cancelling_ends_the_requests_and_frees_their_slots(stall):
    async def run(server):
        async with model_at(server.url, backoff=Backoff(first=3600, cap=3600), concurrency=2) as model:
            stalled = asyncio.create_task(model.sample(PROMPT, (), DECODING, range(1, 6)))
            await until(lambda: len(server.requests) == 2)
            stalled.cancel()
            await until(stalled.cancelled)
            await asyncio.wait_for(model.sample(PROMPT, (), DECODING, [0]), 30)

    with ChatServer(lambda body: stall(body) if body["seed"] else "4") as server:
        asyncio.run(run(server))
    assert len(server.requests) == 3


# Keys


@pytest.mark.parametrize(("variable", "authorization"), [(None, None), ("MY_KEY", f"Bearer {KEY}")])
def test_only_the_named_variable_reaches_the_server(monkeypatch, variable, authorization):
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Secret: ambient")
    with ChatServer(lambda body: "4") as server:
        sample(server.url, api_key_env=variable)
    assert server.headers[0].get("authorization") == authorization
    assert "ambient" not in str(server.headers)


@pytest.mark.parametrize("value", [None, " ", "two\nlines", "kéy"])
def test_a_missing_or_unusable_key_is_an_input_error(monkeypatch, value):
    monkeypatch.delenv("MY_KEY", raising=False)
    if value:
        monkeypatch.setenv("MY_KEY", value)
    with pytest.raises(InputError, match="MY_KEY"):
        sent(api_key_env="MY_KEY")


def test_a_key_given_in_place_of_its_variable_is_not_repeated():
    with pytest.raises(InputError, match="not a key") as caught:
        sent(api_key_env=KEY)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("status", [200, 400, 401, 500])
@pytest.mark.parametrize("field", ["error", "headers"])
def test_a_key_that_the_server_repeats_stays_out_of_the_error(monkeypatch, status, field):
    monkeypatch.setenv("MY_KEY", KEY)
    escaped = json.dumps({field: f"bad key {KEY}"}).replace("/", r"\/")
    error, _ = failure(lambda body: Response(status, escaped), api_key_env="MY_KEY")
    assert "bad key [key]" in str(error)
    assert "0123456789" not in "".join(traceback.format_exception(error))


def test_an_answer_over_the_limit_costs_one_attempt_and_no_retry(monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_RESPONSE", 1000)
    error, requests = failure(lambda body: "4" * 1000)
    assert (type(error), requests, "is larger than" in str(error)) == (AttemptError, 1, True)


@pytest.mark.parametrize("delta", [{"content": "4" * 600}, {"tool_calls": [{"function": {"arguments": "4" * 600}}]}])
def test_a_stream_is_ended_at_the_limit(monkeypatch, delta):
    monkeypatch.setattr(endpoint, "MAX_RESPONSE", 1000)
    chunks, event = Chunks(lambda text, reasoning: True), json.dumps({"choices": [{"delta": delta}]})
    chunks.add(event)
    with pytest.raises(AttemptError, match="is larger than"):
        chunks.add(event)
