import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import jevcompat.cli
import openai
import pytest
import typesafe_sdk as sdk
from openai.types import Decision

from etude.decide.decider import Decider
from etude.decide.registry import Registry
from etude.serve import decisions
from tests.chatting import until
from tests.deciders import QUESTIONS, STATE, numbers
from tests.serving import serving


@pytest.fixture(scope="module")
def decider(tiny, tmp_path_factory):
    configs = {"m": {}, "nouls": {"question_types": ["noul"]}, "short": {"window": 120, "shorten": "middle"}}
    models = {name: {"model": tiny("llama"), "config": config} for name, config in configs.items()}
    return Decider(Registry.parse({"models": models}, tmp_path_factory.getbasetemp()))


@pytest.fixture(scope="module")
def client(decider):
    with serving(decisions.router(decider)) as client:
        yield client


def body(state=STATE, **fields):
    return {"state": state, "questions": QUESTIONS} | fields


@pytest.mark.slow
@pytest.mark.parametrize("keys", [[], ["secret"]])
def test_jevcompat_finds_every_must_and_should(decider, keys, tmp_path):
    with serving(decisions.router(decider), keys=keys) as client:
        command = ["test", client.url, "--json", tmp_path / "report.json", *(["--key", *keys] if keys else [])]
        assert jevcompat.cli.main([*map(str, command)]) == 0
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    not_applicable = {"auth.ignored-when-off"} if keys else {"auth.bearer", "auth.missing", "auth.invalid"}
    assert len(results) == 48
    assert {one["id"] for one in results if one["status"] != "pass"} == not_applicable


def test_typesafes_sdk_parses_every_answer_from_a_compressed_request(client, decider):
    state = STATE * 30  # long enough for the SDK to compress
    questions = {
        "refund": sdk.Noul(instructions="Is a refund wanted?"),
        "team": sdk.Choice(instructions="Which team?", criteria=QUESTIONS["team"]["criteria"]),
        "anger": sdk.Score(instructions="How angry?", criteria=QUESTIONS["anger"]["criteria"]),
    }

    async def asked_async():
        async with sdk.AsyncTypeSafeClient(api_key="any", base_url=client.url) as official:
            return await official.system_one(state=state, questions=questions)

    with sdk.TypeSafeClient(api_key="any", base_url=client.url) as official:
        responses = [official.system_one(state=state, questions=questions), asyncio.run(asked_async())]
        assert [model.name for model in official.models.list().models] == ["m", "nouls", "short"]
    expected = decider.ask(state, QUESTIONS)
    for response in responses:
        assert numbers(response) == pytest.approx(numbers(expected))
        assert (response.usage.input_tokens, response.request_id[:4]) == (expected.input_tokens, "req_")


def test_openais_client_parses_every_answer(client, decider):
    choices = [{"value": "billing", "description": "money"}, {"value": "tech"}, {"value": "sales"}]
    questions = [
        {
            "type": "predicate",
            "name": "refund",
            "instructions": [{"type": "input_text", "text": "Is a refund wanted?"}],
        },
        {"type": "choice", "instructions": "Which team?", "choices": choices},
        {
            "type": "score",
            "instructions": "How angry?",
            "levels": [{"label": one} for one in QUESTIONS["anger"]["criteria"]],
        },
        {"type": "choice", "instructions": "Which?", "choices": [{"value": True}, {"value": "true"}]},
    ]
    messages = [
        {"role": "user", "content": [{"type": "input_text", "text": STATE}, {"type": "input_json", "data": {"a": 1}}]},
        {"type": "function_call", "name": "refund", "arguments": "{}", "call_id": "1"},
        {"type": "function_call_output", "output": "done", "call_id": "1"},
    ]
    with openai.OpenAI(api_key="any", base_url=f"{client.url}/v1", max_retries=0) as official:
        raw = official.decisions.with_raw_response.create(model="m", input=messages, questions=questions)
        refusals = official.decisions.create(model="nouls", input=STATE, questions=questions)
        assert [model.id for model in official.models.list()] == ["m", "nouls", "short"]
        with pytest.raises(openai.BadRequestError) as unknown:
            official.decisions.create(model="nope", input=STATE, questions=questions)

    assert Decision.model_validate_json(raw.text, strict=True).model_dump() == raw.parse().model_dump()
    predicate, choice, score, mixed = raw.parse().answers
    expected = decider.ask(f'user: {STATE}\n{{"a": 1}}\nassistant calls refund: {{}}\ntool: done', QUESTIONS)
    shares = [one.probability for one in (predicate, *choice.probabilities, *score.probabilities)]
    assert shares == pytest.approx(numbers(expected), abs=1e-5)
    assert (predicate.name, choice.name, choice.choice) == ("refund", None, expected.answers["team"].choice)
    assert [one.value for one in mixed.probabilities] == [True, "true"]
    assert [one.type for one in refusals.answers] == ["predicate", "refusal", "refusal", "refusal"]
    assert "no model 'nope'" in unknown.value.body["message"]


@pytest.mark.parametrize("fields", [{}, {"model": None}, {"model": "jev-latest"}, {"model": "jev-preview"}])
def test_no_model_or_an_alias_means_the_default(client, fields):
    assert client.post("/v1/systemone", json=body(**fields)).json()["model"] == "m"


def test_an_unsupported_question_and_a_shortened_state_are_marked(client):
    answers = client.post("/v1/systemone", json=body(model="nouls")).json()["answers"]
    assert (answers["refund"]["type"], answers["team"]["type"], answers["team"]["supported_types"]) == (
        "noul",
        "unsupported",
        ["noul"],
    )
    assert client.post("/v1/systemone", json=body("word " * 3000, model="short")).json()["x_shortened"]


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (json.dumps(body("word " * 3000)), 413),
        (json.dumps(body("x" * 3_000_000)), 413),
        (json.dumps(body(model="../other/model")), 400),
        (json.dumps(body("\udcb2")), 422),
        (json.dumps(body({"x": float("nan")})), 422),
        ('{"state": "s", "questions": {"q": {"type": "score", "criteria": [[1e999]]}}}', 422),
        ('{"state": ' + "[" * 5000 + "]" * 5000 + "}", 422),
        (json.dumps(body(assets={"a": {"type": "image"}})), 422),
        (json.dumps(body(questions={"q": {"type": "box", "instructions": "Where?"}})), 422),
        (b"\xff\xfe", 422),
        ("[]", 422),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_a_4xx(client, content, status):
    assert client.post("/v1/systemone", content=content).status_code == status


def test_images_are_refused_in_words(client):
    multipart = client.post("/v1/systemone", files={"request": json.dumps(body()), "asset-0": b"png"})
    image = [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]
    inline = client.post(
        "/v1/decisions", json={"input": image, "questions": [{"type": "predicate", "instructions": "?"}]}
    )
    assert [(one.status_code, "text only" in one.text) for one in (multipart, inline)] == [(415, True), (422, True)]


@pytest.mark.slow
def test_200_concurrent_requests_each_get_their_own_answer(client, decider):
    bad = [body("word " * 3000), body(None), body(model="nope"), body(questions={})]
    bodies = [
        bad[number // 10 % 4] if number % 10 == 0 else body(f"{number} word" * (number % 7 + 1))
        for number in range(200)
    ]
    with ThreadPoolExecutor(200) as threads:
        responses = list(threads.map(lambda one: client.post("/v1/systemone", json=one), bodies))
    assert [one.status_code for one in responses[::10]] == [413, 422, 400, 422] * 5
    for sent, response in zip(bodies, responses, strict=True):
        if sent not in bad:
            alone = decider.ask(sent["state"], {"q": QUESTIONS["refund"]}).answers["q"].noul
            assert response.json()["answers"]["refund"]["noul"] == pytest.approx(alone, abs=1e-5)


def test_a_full_queue_answers_429_and_a_client_that_leaves_is_dropped_from_it(decider, monkeypatch):
    asked, go, usual = [], threading.Event(), decider.ask_many

    def held(requests, model):
        asked.extend(request.state for request in requests)
        go.wait(20)
        return usual(requests, model)

    monkeypatch.setattr(decider, "ask_many", held)
    with serving(decisions.router(decider, max_queue=1)) as client, ThreadPoolExecutor() as threads:
        running = threads.submit(client.post, "/v1/systemone", json=body("running"))
        until(lambda: asked)
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as leaving:
            content = json.dumps(body("leaving"))
            head = f"POST /v1/systemone HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
            leaving.sendall((head + content).encode())
            until(lambda: client.get("/health").json()["waiting"] == 1)
            refused = client.post("/v1/systemone", json=body("refused"))
        until(lambda: client.get("/health").json()["waiting"] == 0)
        go.set()
        assert running.result().is_success
    assert (refused.status_code, refused.headers["retry-after"], asked) == (429, "1", ["running"])
