"""The routes and their clients, over real HTTP on loopback."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest
from fastapi import APIRouter, Response

from etude import EtudeError, InputError, Message, Task
from etude.core.errors import AttemptError
from etude.corpus import corpora as corpora_module
from etude.corpus.chunks import MAX_UPLOAD, NameTaken, NotFound, Search
from etude.corpus.client import AsyncCorpusClient, CorpusClient
from etude.corpus.corpora import Corpora
from etude.envs.search.environment import SearchEnvironment
from etude.net.retry import Backoff
from etude.rollout.grading import grade_turns
from etude.serve import corpora
from tests.documents import indexed
from tests.serving import serving

QUICK = Backoff(first=0.01, cap=0.05)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    indexed(folder := tmp_path_factory.mktemp("project"))
    return folder


@pytest.fixture(scope="module")
def url(project):
    with serving(corpora.router(Corpora(project)), keys=["key"]) as server:
        yield server.url


@pytest.fixture(scope="module")
def http(url):
    with httpx2.Client(base_url=f"{url}/v1", headers={"Authorization": "Bearer key"}, trust_env=False) as http:
        yield http


@pytest.fixture(scope="module")
def client(url):
    with CorpusClient(url, "key", backoff=QUICK) as client:
        yield client


@pytest.fixture
def fresh(client):
    yield client.create("fresh").id
    client.delete("fresh")


def test_a_search_on_the_wire(http):
    [listed] = http.get("/corpora").json()["corpora"]
    for name in ("docs", listed["id"]):
        body = {"query": "Okafor", "limit": 1, "offset": 0, "metadata": {"source": "b/index.md"}}
        found = http.post(f"/corpora/{name}/search", json=body).json()
        [hit] = found["results"]
        assert (found["total"], hit.keys()) == (1, {"id", "content", "metadata", "score"})
        assert hit["metadata"] == {"source": "b/index.md", "position": 0, "headings": ["People"]}


def chunks(**chunk):
    return {"chunks": [{"content": "fine"}, {"content": "x"} | chunk]}


@pytest.mark.parametrize(
    ("path", "body", "status", "says"),
    [
        ("", {"name": "DOCS"}, 409, "already"),
        ("", {"name": "../up"}, 400, "cannot name"),
        ("", {"name": "x", "language": "elvish"}, 422, "language"),
        ("", {"name": "x", "embed": "/some/folder"}, 422, "embed"),
        ("/other/search", {"query": "x"}, 404, "no corpus"),
        ("/%00/search", {"query": "x"}, 404, "no corpus"),
        ("/docs/search", {}, 422, "query"),
        ("/docs/search", {"query": "x", "limit": 1001}, 422, "1000"),
        ("/docs/search", {"query": "x", "filter": {}}, 422, "filter"),
        ("/docs/search", {"query": "x", "filters": {"year": 1}}, 400, "a filter is"),
        ("/docs/search", {"query": "x", "metadata": {"year": {"gte": 1}}}, 400, "metadata"),
        ("/docs/chunks", {"chunks": [{"content": "x"}] * (MAX_UPLOAD + 1)}, 422, "1000"),
        ("/docs/chunks", chunks(content=" "), 422, "content"),
        ("/docs/chunks", chunks(content="x" * 100_001), 422, "100000"),
        ("/docs/chunks", chunks(metadata={"position": "first"}), 422, "position"),
        ("/docs/chunks", chunks(metadata={"source": "a\nb"}), 400, "one line"),
        ("/docs/chunks", chunks(metadata={"notes": "x" * 100_001}), 400, "100 KB"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_refusal_names_its_cause_and_changes_nothing(http, path, body, status, says):
    before, response = http.get("/corpora").json(), http.post(f"/corpora{path}", json=body)
    assert (response.status_code, http.get("/corpora").json()) == (status, before)
    assert says in response.json()["error"]["message"]


def test_uploading_twice_adds_nothing_and_equal_text_keeps_its_metadata(client, fresh):
    new = [{"content": "Plums.", "metadata": {"source": "fruit", "tenant": tenant}} for tenant in "ab"]
    ids = client.upload(fresh, new)
    revision = client.info(fresh).revision
    assert (client.upload(fresh, new * 2), client.info(fresh).revision) == (ids * 2, revision)
    client.upload(fresh, [{"content": "More plums.", "metadata": {"source": "fruit"}}])
    assert sorted(hit.position for hit in client.search(fresh, "plum").results) == [0, 1, 2]
    client.delete_chunk(fresh, ids[0])
    assert [hit.id for hit in client.search(fresh, "plum", metadata={"tenant": "a"}).results] == []
    with pytest.raises(NotFound):
        client.delete_chunk(fresh, ids[0])


def test_a_large_upload_is_sent_in_parts(client, fresh):
    texts = [f"note {n} " + "x" * (90_000 if n < 50 else 1) for n in range(MAX_UPLOAD + 100)]
    assert len(set(client.upload(fresh, ({"content": text} for text in texts)))) == client.info(fresh).chunks == 1100


def test_ingesting_shows_at_once_and_leaves_uploads_alone(tmp_path):
    indexed(tmp_path)
    with (
        serving(corpora.router(Corpora(tmp_path)), keys=["key"]) as server,
        CorpusClient(f"{server.url}/v1/", "key") as client,
    ):
        client.upload("docs", [{"content": "Quinces."}])
        indexed(tmp_path, {"new.txt": "More quinces."})
        assert client.search("docs", "quince").total == 2


def test_the_client_raises_etudes_errors(client, project, monkeypatch):
    for kind, call in [
        (NameTaken, lambda: client.create("docs")),
        (NotFound, lambda: client.info("other")),
        (NotFound, lambda: client.delete_chunk("docs", "..")),
        (InputError, lambda: client.search("docs", "x", limit=0)),
        (InputError, lambda: client.search("docs", "x", metadata={"a": float("nan")})),
        (InputError, lambda: CorpusClient("localhost:8000")),
    ]:
        with pytest.raises(kind):
            call()
    monkeypatch.setattr(corpora_module, "WAIT_SECONDS", 0)
    with Corpora(project).locked("docs"), pytest.raises(AttemptError, match=r"429: .* being written"):
        client.upload("docs", [{"content": "x"}])


@pytest.mark.slow
def test_one_client_serves_many_threads_and_event_loops(url, client, project, fresh):
    expected, shared = Corpora(project).open("docs").search(Search.of("Okafor")), AsyncCorpusClient(url, "key")

    async def in_a_loop():
        return await asyncio.gather(*(shared.search("docs", "Okafor") for _ in range(4)))

    def in_a_thread(number):
        client.upload(fresh, [{"content": f"From thread {number}."}])
        return [client.search("docs", "Okafor"), *asyncio.run(in_a_loop())]

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(in_a_thread, range(6))) == [[expected] * 5] * 6
    assert client.info(fresh).chunks == 6
    asyncio.run(shared.close())


def test_the_token_is_asked_for_with_each_request(url):
    with CorpusClient(url, iter(["key", "expired"]).__next__) as client:
        assert client.info("docs").chunks == 3
        with pytest.raises(EtudeError, match="401"):
            client.info("docs")


@contextmanager
def scripted(steps, arrived=None):
    """Answers the list of corpora with each status in turn. None never answers."""
    routes = APIRouter()

    @routes.get("/v1/corpora")
    async def answer():
        if (status := steps.pop(0)) is None:
            (arrived or threading.Event()).set()
            await asyncio.Event().wait()
        return Response('{"corpora": []}', status, {"Retry-After": "0"})

    with serving(routes) as server:
        yield server.url


@pytest.mark.slow
def test_time_outs_and_429_are_retried():
    steps = [None, 429, 503, 200, 400, 200]
    with scripted(steps) as url, CorpusClient(url, timeout=0.5, backoff=QUICK) as client:
        assert client.corpora() == []
        with pytest.raises(InputError):
            client.corpora()
    assert steps == [200]


@pytest.mark.parametrize("kind", [CorpusClient, AsyncCorpusClient])
def test_closing_ends_requests_in_flight_and_the_thread(kind):
    def wait(result):
        return asyncio.run(result) if asyncio.iscoroutine(result) else result

    with scripted([None], arrived := threading.Event()) as url, ThreadPoolExecutor(1) as thread:
        before, client = set(threading.enumerate()), kind(url)
        [own] = set(threading.enumerate()) - before
        in_flight = thread.submit(lambda: wait(client.corpora()))
        assert arrived.wait(10)
        wait(client.close()), wait(client.close())
        assert not own.is_alive()
        for call in (in_flight.result, lambda: wait(client.corpora())):
            with pytest.raises(EtudeError, match="closed"):
                call()


def test_the_environment_works_the_same_on_a_served_corpus(url, project, tmp_path, monkeypatch):
    monkeypatch.setenv("CORPUS_KEY", "key")
    served = SearchEnvironment(tmp_path, corpus="docs", url=url, api_key_env="CORPUS_KEY")
    local = SearchEnvironment(project, corpus="docs")
    task = Task("t", (Message("user", "Who kept bees?"),), "Ines Okafor", {"sources": ["b/index.md"]})
    served.validate(task)
    assert served.solve(task) == local.solve(task) is not None
    assert served.files(task)[0].read_text() == local.files(task)[0].read_text()

    monkeypatch.setenv("CORPUS_KEY", "expired")
    first = SearchEnvironment(tmp_path, corpus="docs", url=url, api_key_env="CORPUS_KEY", retrieve_first=True)
    assert grade_turns(first, task, local.solve(task)[-1:]).outcome == "error"
