"""The routes of a project's corpora. A corpus is named by its name or its id."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic_core import to_json

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.corpus.chunks import Busy, NameTaken, NotFound, Search
from etude.corpus.corpora import Corpora
from etude.corpus.settings import CorpusSettings, Language
from etude.corpus.writer import Upload, delete_chunk, upload
from etude.web.guards import parsed

_WRITERS = 4


class NewCorpus(Settings):
    """It cannot name an embedding model: a request must not make the server download or read one."""

    name: str
    language: Language = "english"


def router(corpora: Corpora) -> APIRouter:
    routes = APIRouter(prefix="/v1/corpora")
    writers = ThreadPoolExecutor(_WRITERS, "etude-corpus")  # their own, so that no search waits behind a lock

    @routes.get("")
    async def list_all() -> Response:
        return await _answer(lambda: {"corpora": corpora.all()})

    @routes.post("")
    async def create(request: Request) -> Response:
        new = await parsed(request, NewCorpus)
        return await _answer(lambda: corpora.create(new.name, CorpusSettings(language=new.language)).info, writers, 201)

    @routes.get("/{corpus}")
    async def describe(corpus: str) -> Response:
        return await _answer(lambda: corpora.open(corpus).info)

    @routes.delete("/{corpus}")
    async def delete(corpus: str) -> Response:
        await _answer(lambda: corpora.delete(corpus), writers)
        return _json({"deleted": corpus})

    @routes.post("/{corpus}/search")
    async def search(corpus: str, request: Request) -> Response:
        asked = await parsed(request, Search)
        return await _answer(lambda: corpora.open(corpus).search(asked))

    @routes.post("/{corpus}/chunks")
    async def add_chunks(corpus: str, request: Request) -> Response:
        body = await parsed(request, Upload)
        return await _answer(lambda: {"ids": upload(corpora, corpus, body.chunks)}, writers)

    @routes.delete("/{corpus}/chunks/{chunk}")
    async def remove_chunk(corpus: str, chunk: str) -> Response:
        await _answer(lambda: delete_chunk(corpora, corpus, chunk), writers)
        return _json({"deleted": chunk})

    return routes


async def _answer(work: Callable[[], object], threads: Executor | None = None, status: int = 200) -> Response:
    try:
        return _json(await asyncio.get_running_loop().run_in_executor(threads, work), status)
    except NotFound as error:
        raise HTTPException(404, str(error)) from None
    except NameTaken as error:
        raise HTTPException(409, str(error)) from None
    except Busy as error:
        raise HTTPException(429, str(error), {"Retry-After": "5"}) from None
    except OSError as error:
        raise EtudeError(f"{error}. Check that the server's disk has room and its folder is writable") from None


def _json(body: object, status: int = 200) -> Response:
    return Response(to_json(body), status, media_type="application/json")
