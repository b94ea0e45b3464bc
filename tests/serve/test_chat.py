"""The chat route with a tiny model in process."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import openai
import pytest
import typesafe_sdk

from etude import Project
from etude.models.local import LocalModel
from etude.models.sampler import transformer
from etude.models.sampler.shared import SharedSampler
from etude.serve import chat
from tests.chatting import chatting, messages, texts, until
from tests.loopback import ChatServer
from tests.projects import SMOL, etude, questions, served, start, url_of, write_project
from tests.serving import serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny_folder):
    tables = {"model": {"name": str(tiny_folder)}, "collect": {"max_tokens": 24}}
    return write_project(tmp_path_factory.mktemp("chat"), questions(), **tables)


@pytest.fixture(scope="module")
def client(folder):
    with chatting(folder) as client:
        yield client


class Held:
    """Holds the sampler after a few steps, and keeps every step's batch and every request."""

    def __init__(self, monkeypatch):
        self.batches, self.asked, self.left, self.go_on = [], [], [], threading.Event()
        step, sample = SharedSampler.step, LocalModel.sample

        def held_step(engine, samples):
            assert len(self.batches) < 10 or self.go_on.wait(60)
            step(engine, samples)
            self.batches.append(list(engine.running))

        async def counted(model, prompt, *rest):
            self.asked.append(prompt[-1].text)
            try:
                return await sample(model, prompt, *rest)
            finally:
                self.left.append(prompt[-1].text)

        monkeypatch.setattr(SharedSampler, "step", held_step)
        monkeypatch.setattr(LocalModel, "sample", counted)


@pytest.fixture
def held(monkeypatch):
    held = Held(monkeypatch)
    yield held
    held.go_on.set()


def test_by_default_it_answers_as_at_the_gate(client, folder):
    with Project(folder, quiet=True) as project:
        attempt = next(project.attempts(project.eval(split="train").run))
    completion, said = client.ask("train 0?", model="any name"), attempt.transcript
    assert (texts(completion), completion.system_fingerprint) == ([said.turns[0].text], attempt.policy)
    assert (completion.choices[0].finish_reason, completion.object) == (said.finish, "chat.completion")
    assert completion.usage.to_dict() == {
        "prompt_tokens": said.prompt_tokens,
        "completion_tokens": said.completion_tokens,
        "total_tokens": said.prompt_tokens + said.completion_tokens,
    }


def test_choices_differ_follow_the_seed_and_are_the_same_streamed(client):
    whole = client.ask("hi", n=8, seed=1)
    streamed = client.streamed("hi", n=8, seed=1, stream_options={"include_usage": True})
    assert len(set(texts(whole))) > 4
    assert any(ord(letter) > 127 and letter != "\ufffd" for text in texts(whole) for letter in text)  # two tokens each
    assert (texts(streamed), streamed.usage) == (texts(whole), whole.usage)
    assert [(one.message.role, one.finish_reason) for one in streamed.choices] == [
        ("assistant", one.finish_reason) for one in whole.choices
    ]
    assert whole.usage.prompt_tokens == client.ask("hi").usage.prompt_tokens
    assert texts(client.ask("hi", n=8)) != texts(client.ask("hi", n=8))


@pytest.mark.parametrize("shared", [True, False])
def test_a_stop_string_ends_the_reply_and_its_sampling(folder, monkeypatch, shared):
    monkeypatch.setattr(transformer, "runs", lambda model: shared)
    with chatting(folder) as client:
        [text] = texts(client.ask("hi", max_tokens=40))
        stop = next(letter for letter in text[3:] if letter.isascii())
        usage = {"stream_options": {"include_usage": True}}
        for completion in (client.ask("hi", stop=stop, max_tokens=500), client.streamed("hi", stop=[stop], **usage)):
            assert (texts(completion), completion.choices[0].finish_reason) == ([text.partition(stop)[0]], "stop")
            assert completion.usage.completion_tokens < 40


def test_text_arrives_while_it_is_drawn_and_later_requests_join_the_running_batch(client, held):
    prompts = {f"question {number}": 12 + number for number in range(6)}
    with client.ask("hi", stream=True) as first, ThreadPoolExecutor(6) as pool:
        assert next(first).choices[0].delta.role == "assistant"
        assert next(first).choices[0].delta.content
        until(lambda: held.batches)  # text leaves within the step, before its batch is noted
        assert not held.batches[0][0].finished
        together = [pool.submit(client.ask, prompt, max_tokens=limit) for prompt, limit in prompts.items()]
        until(lambda: len(held.asked) == 7)
        held.go_on.set()
        together = [texts(one.result()) for one in together]
    assert any(held.batches[0][0] in batch and len(batch) == 7 for batch in held.batches)
    assert together == [texts(client.ask(prompt, max_tokens=limit)) for prompt, limit in prompts.items()]


def test_the_work_of_clients_that_leave_is_dropped_and_a_full_queue_refuses(folder, held):
    with chatting(folder, capacity=2) as client:
        with client.ask("hi", stream=True, max_tokens=500) as running:
            next(running)
            until(lambda: len(held.batches) == 10)
            with closing(HTTPConnection("127.0.0.1", client.base_url.port)) as queued:
                queued.request("POST", "/v1/chat/completions", json.dumps({"messages": messages("queued")}))
                until(lambda: "queued" in held.asked)
                with pytest.raises(openai.RateLimitError):
                    client.ask("one too many")
                assert "queued" not in held.left
        until(lambda: len(held.left) == 2)
        held.go_on.set()
        client.ask("next")
    abandoned, _next = dict.fromkeys(sample for batch in held.batches for sample in batch)
    assert len(abandoned.tokens) < 13


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"messages": []}, 422, "messages"),
        ({"messages": [{"role": "wizard", "content": "hi"}]}, 422, "role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, 422, "text"),
        ({"messages": [{"role": "tool", "content": "1"}]}, 422, "tool_call_id"),
        ({"n": 129}, 422, "128"),
        ({"max_tokens": 0}, 422, "max_tokens"),
        ({"logprobs": True}, 422, "logprobs"),
        ({"model": "etude-agnet"}, 422, "etude-agent"),
        ({"model": "etude-agent", "tools": [{"function": {"name": "mine"}}]}, 422, "environment's tools"),
        ({"response_format": {"type": "grammar"}}, 400, "response_format"),
        ({"presence_penalty": 1}, 400, "presence_penalty"),
        (
            {"tools": [{"function": {"name": "mine"}}], "tool_choice": {"function": {"name": "other"}}},
            400,
            "tool_choice",
        ),
        ({"messages": [{"role": "user", "content": "hi", "name": name} for name in "ab"]}, 400, "names"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, 400, "chat_template_kwargs"),
        ({"messages": messages("long " * 300), "n": 3}, 400, "window holds 1024"),
    ],
)
def test_a_bad_request_gets_its_status_and_cause(client, body, status, cause, stream):
    response = client.post("/v1/chat/completions", json={"messages": messages("hi"), "stream": stream} | body)
    assert (response.status_code, cause in response.json()["error"]["message"]) == (status, True), response.text


def test_keys_that_ask_for_nothing_are_accepted(client):
    idle = {"frequency_penalty": 0.0, "logprobs": False, "tool_choice": "auto", "stop": None, "user": "u", "n": None}
    assert texts(client.ask("hi", **idle)) == texts(client.ask("hi"))


def test_it_follows_rollback_and_promotion_and_lets_a_reply_end_first(promoted, held):
    candidate = etude(promoted, "policy", "show")["id"]
    base = etude(promoted, "policy", "rollback")["id"]
    with chatting(promoted) as client, ThreadPoolExecutor(1) as pool:
        with client.ask("hi", stream=True, max_tokens=20) as before:
            chunks = [next(before)]
            etude(promoted, "policy", "promote", candidate)
            after = pool.submit(client.ask, "dev 1?")
            held.go_on.set()
            chunks += before
        assert ({chunk.system_fingerprint for chunk in chunks}, chunks[-1].choices[0].finish_reason) == (
            {base},
            "length",
        )
        assert (texts(after.result()), after.result().system_fingerprint) == (["yes"], candidate)
        assert texts(client.streamed("dev 1?")) == ["yes"]
        etude(promoted, "policy", "rollback")
        assert texts(client.ask("dev 1?")) != ["yes"]


def test_a_policy_that_cannot_be_loaded_says_so_until_it_is_rolled_back(promoted):
    next(promoted.glob(".etude/adapters/*/*.safetensors")).unlink()
    with chatting(promoted) as client:
        with pytest.raises(openai.InternalServerError, match="missing or was changed"):
            client.ask("hi")
        assert etude(promoted, "policy", "rollback")["id"] == client.ask("hi").system_fingerprint


def test_without_a_project_the_routes_say_what_is_missing(tmp_path):
    with serving(chat.router(None)) as client:
        for route in ("chat/completions", "feedback"):
            response = client.post(f"/v1/{route}", json={})
            assert (response.status_code, "etude.toml" in response.text) == (404, True)
    assert "no etude.toml" in etude(tmp_path, "serve", "--record", status=2)["error"]


def test_the_command_serves_and_records_lists_models_for_both_clients_and_stops_on_ctrl_c(tmp_path):
    with ChatServer(lambda body: "yes") as upstream:
        write_project(tmp_path, questions(), model=served(upstream))
        with start(tmp_path, "serve", "--port", "0", "--record") as server:
            try:
                url = url_of(server)
                with openai.OpenAI(base_url=f"{url}/v1", api_key="any") as official:
                    names = [model.id for model in official.models.list()]
                    assert texts(official.chat.completions.create(model=names[0], messages=messages("hi"))) == ["yes"]
                with typesafe_sdk.TypeSafeClient(base_url=url, api_key="any") as official:
                    assert names == ["etude", "etude-agent", *(one.name for one in official.models.list().models)]
            finally:
                server.send_signal(signal.SIGINT)
            assert "Traceback" not in server.communicate()[1]
    assert server.returncode == 0
    assert [(run["kind"], run["status"]) for run in etude(tmp_path, "runs", "list")["runs"]] == [("serve", "done")]


@pytest.mark.real_model
def test_a_real_model_streams_word_by_word(tmp_path):
    with chatting(write_project(tmp_path, questions(), model={"name": SMOL})) as client:
        chunks = client.ask("What is the capital of France?", stream=True, max_tokens=8)
        pieces = [piece for chunk in chunks if (piece := chunk.choices[0].delta.content)]
    assert " Paris" in pieces
    assert len(pieces) > 4
