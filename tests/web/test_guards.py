import asyncio
import socket
import threading

import pytest
from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from etude.core.errors import EtudeError, InputError
from etude.web.app import Listener
from etude.web.guards import Access, zstd
from tests.serving import serving

LIMIT = 1000
routes, started, cancelled = APIRouter(), threading.Event(), threading.Event()


class Note(BaseModel):
    text: str


@routes.get("/health")
@routes.post("/echo")
async def echo(request: Request):
    return {"body": (await request.body()).decode()}


@routes.post("/note")
def note(body: Note):
    return body


@routes.get("/raise/{kind}")
def fail(kind: str):
    raise {"input": InputError, "work": EtudeError, "bug": KeyError}[kind]("the cause")


@routes.get("/stream")
def stream():
    return StreamingResponse(iter(["one ", "two"]))


@routes.get("/wait")
async def wait():
    started.set()
    try:
        await asyncio.sleep(60)
    finally:
        cancelled.set()


@pytest.fixture(scope="module")
def keyless():
    with serving(routes, max_body=LIMIT) as client:
        yield client


@pytest.fixture(scope="module")
def locked():
    with serving(routes, keys=["first", "second"]) as client:
        yield client


def refusal(response):
    """The status and type of an error, which must have an id and the one shape."""
    detail, error = response.json()["detail"], response.json()["error"]
    assert response.headers["x-typesafe-request-id"] == response.headers["x-request-id"]
    assert detail == {"error_type": error["type"], "message": error["message"]}
    return response.status_code, error["type"]


def test_each_response_has_an_id_of_its_own(keyless):
    assert len({keyless.get(path).headers["x-request-id"] for path in ("/health", "/health", "/stream")}) == 3
    assert keyless.get("/stream").text == "one two"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/raise/input", (400, "invalid_request_error")),
        ("/raise/work", (500, "api_error")),
        ("/raise/bug", (500, "api_error")),
        ("/nowhere", (404, "not_found_error")),
        ("/docs", (404, "not_found_error")),
        ("/echo", (405, "invalid_request_error")),
    ],
)
def test_errors_have_one_shape_and_a_bug_is_not_shown(keyless, path, expected):
    response = keyless.get(path)
    assert refusal(response) == expected
    assert ("the cause" in response.text) == (path in ("/raise/input", "/raise/work"))


def test_a_body_that_fastapi_refuses_lists_its_faults(keyless):
    response = keyless.post("/note", json={"text": 1})
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", "text"])


@pytest.mark.parametrize(
    "header", [None, "Bearer third", "Bearer ", "Basic first", "first", "Bearer firs", b"Bearer \xe9"]
)
def test_a_missing_or_wrong_key_is_refused(locked, header):
    response = locked.post("/echo", headers={"Authorization": header.strip()} if header else {})
    assert refusal(response) == (401, "authentication_error")


def test_any_of_the_keys_opens_it_under_any_name_and_health_needs_none(locked):
    for header in ("Bearer first", "bearer second"):
        assert locked.post("/echo", headers={"Authorization": header, "Host": "etude.example"}).is_success
    assert locked.get("/health").is_success


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "site.example"},
        {"Host": "127.0.0.1.site.example"},
        {"Host": "["},
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ],
)
def test_without_a_key_no_web_page_gets_in(keyless, headers):
    assert refusal(keyless.post("/echo", headers=headers)) == (403, "permission_error")


def test_without_a_key_local_programs_and_the_servers_own_pages_get_in(keyless):
    for headers in (
        {"Host": "localhost:80"},
        {"Host": "[::1]"},
        {"Origin": keyless.url},
        {"Authorization": "Bearer any"},
    ):
        assert keyless.post("/echo", headers=headers).is_success


def test_any_address_but_loopback_needs_a_key():
    with pytest.raises(InputError, match="needs an API key"):
        Listener("0.0.0.0", 0, Access())


def test_a_port_in_use_is_named(keyless):
    with pytest.raises(EtudeError, match=f"port {keyless.base_url.port}"):
        Listener("127.0.0.1", keyless.base_url.port, Access())


def test_zstd_bodies_are_inflated_up_to_the_limit(keyless):
    def post(content, encoding="zstd"):
        return keyless.post("/echo", content=content, headers={"Content-Encoding": encoding})

    assert post(zstd.compress(b"x" * LIMIT)).json() == {"body": "x" * LIMIT}
    assert post(zstd.compress(b"two ") + zstd.compress(b"frames")).json() == {"body": "two frames"}
    assert refusal(post(zstd.compress(b"x" * 10**7))) == (413, "request_too_large")
    assert [post(body).status_code for body in (b"not zstd", zstd.compress(b"x" * 99)[:-2], b"")] == [400] * 3
    assert post(b"x", "br").status_code == 415


def test_a_large_body_is_refused_whether_or_not_it_says_its_length(keyless):
    assert refusal(keyless.post("/echo", content=b"x" * (LIMIT + 1))) == (413, "request_too_large")
    assert refusal(keyless.post("/echo", content=iter([b"x" * LIMIT, b"x"]))) == (413, "request_too_large")


def test_a_route_is_cancelled_when_its_client_leaves(keyless):
    with socket.create_connection(("127.0.0.1", keyless.base_url.port)) as connection:
        connection.sendall(b"GET /wait HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert started.wait(20)
    assert cancelled.wait(20)
