import gc
import math
import threading

import pytest
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from etude.core.errors import InputError
from etude.decide.questions import parse_request
from etude.models import endpoint
from etude.models.endpoint import BusyError, UpstreamError
from etude.serve import decisions
from tests.deciders import QUESTIONS, STATE, decider_of, numbers
from tests.loopback import ChatServer, completion
from tests.serving import serving

TEAM = {"q": QUESTIONS["team"]}


@pytest.fixture(scope="module")
def upstream():
    """Answers with the status and the body that the state holds."""
    routes, seen = APIRouter(), []

    @routes.post("/v1/request")
    async def scripted(request: Request):
        seen.append(body := await request.json())
        return JSONResponse(body["state"]["body"], body["state"].get("status", 200))

    with serving(routes) as client:
        yield f"{client.url}/v1/request", seen


def reply(**probabilities):
    return {"body": {"answers": {"q": {"type": "choice", "probabilities": probabilities, "confidence": 0.123}}}}


def test_a_forwarded_request_is_answered_as_the_server_answers_it(tiny, monkeypatch):
    monkeypatch.setenv("UPSTREAM_KEY", "a-long-secret")
    local = decider_of(tiny("llama"))
    with serving(decisions.router(local), keys=["a-long-secret"]) as client:
        config = {"readout": "systemone", "endpoint": f"{client.url}/v1/systemone"}
        forwarded = decider_of("jev-latest", api_key_env="UPSTREAM_KEY", **config).ask(STATE, QUESTIONS)
        with pytest.raises(UpstreamError, match="status 401"):
            decider_of("jev-latest", **config).ask(STATE, QUESTIONS)
    direct = local.ask(STATE, QUESTIONS)
    assert (numbers(forwarded), forwarded.input_tokens) == (pytest.approx(numbers(direct)), direct.input_tokens)


def test_extra_fields_go_along_and_rounded_probabilities_are_mended(upstream):
    url, seen = upstream
    theirs = {
        "readout": "diffusion_thinking_read",
        "endpoint": url,
        "native_model": "n",
        "request_fields": {"think": 64},
        "options": {"a": 1},
    }
    decision = decider_of("org/weights", decision=theirs).ask(reply(sales=0.0, billing=0.66, tech=0.33), TEAM)
    assert (seen[-1]["model"], seen[-1]["think"], seen[-1]["options"]) == ("n", 64, {"a": 1})
    assert numbers(decision) == pytest.approx([2 / 3, 1 / 3, 0], abs=1e-6)
    assert (decision.answers["q"].confidence, decision.input_tokens) == (pytest.approx(0.5), None)


@pytest.mark.parametrize(
    ("state", "error"),
    [
        (reply(billing=1), UpstreamError),
        (reply(billing=-1, tech=1, sales=1), UpstreamError),
        (reply(billing=None, tech={}, sales=1), UpstreamError),
        ({"body": []}, UpstreamError),
        ({"body": {}, "status": 500}, UpstreamError),
        ({"body": {}, "status": 302}, UpstreamError),
        ({"body": {}, "status": 429}, BusyError),
        ({"body": {"detail": "too long"}, "status": 422}, InputError),
    ],
)
def test_a_servers_fault_fails_one_request(upstream, state, error):
    decider = decider_of("m", readout="systemone", endpoint=upstream[0], max_retries=0)
    failed, answered = decider.ask_many(
        [parse_request(one, TEAM) for one in (state, reply(billing=1, tech=0, sales=0))]
    )
    assert (type(failed), answered.answers["q"].choice) == (error, "billing")


def test_an_answer_over_the_limit_is_the_servers_fault(upstream, monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_RESPONSE", 1000)
    with pytest.raises(UpstreamError, match="is larger than"):
        decider_of("m", readout="systemone", endpoint=upstream[0]).ask({"body": "x" * 1000}, TEAM)


def test_a_decider_that_is_dropped_leaves_no_thread(upstream):
    before = set(threading.enumerate())
    decider = decider_of("m", readout="systemone", endpoint=upstream[0])
    decider.ask(reply(billing=1, tech=0, sales=0), TEAM)
    [own] = (one for one in set(threading.enumerate()) - before if one.name == "etude-endpoint")
    del decider
    gc.collect()
    own.join(60)
    assert not own.is_alive()


def chat_reply(**shares):
    body, top = (
        completion("x", usage=(30, 1)),
        [{"token": token, "logprob": math.log(share)} for token, share in shares.items()],
    )
    body["choices"][0]["logprobs"] = {"content": [{"top_logprobs": top}]}
    return body


def test_a_chat_servers_log_probabilities_are_label_logits():
    with ChatServer(lambda _: chat_reply(**{"B": 0.4, " B": 0.2, "A": 0.3, "the": 0.1})) as server:
        fields = {"max_tokens": None, "max_completion_tokens": 1}
        decider = decider_of(
            "chat", readout="chat_logprobs", endpoint=f"{server.url}/chat/completions", request_fields=fields
        )
        decision = decider.ask(STATE, TEAM)
    assert numbers(decision) == pytest.approx([0.3, 0.6, 0.1])
    assert (decision.input_tokens, decision.output_tokens) == (30, 1)
    assert server.requests[0].keys() == {
        "model",
        "messages",
        "temperature",
        "logprobs",
        "top_logprobs",
        "max_completion_tokens",
    }


@pytest.mark.parametrize(
    ("body", "cause"), [(completion("A"), "no log-probabilities"), (chat_reply(Hmm=1), "no label")]
)
def test_a_chat_reply_without_labels_is_an_error_and_not_a_tie(body, cause):
    with ChatServer(lambda _: body) as server, pytest.raises(UpstreamError, match=cause):
        decider_of("chat", readout="chat_logprobs", endpoint=f"{server.url}/chat/completions").ask(STATE, TEAM)
