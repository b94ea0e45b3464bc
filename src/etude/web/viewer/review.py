"""The pages on which a person decides: approving pairs, and writing repairs."""

import threading
from contextlib import closing
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from etude.core.attempts import Verdict
from etude.core.errors import EtudeError
from etude.core.progress import Progress
from etude.project.pairs import review
from etude.project.parts import Parts
from etude.project.repairs import newest_repairs, next_open, submit_repair, view_repair
from etude.project.viewing.state import State
from etude.store.store import Store
from etude.web.errors import refusal
from etude.web.viewer.paging import Page, PageNumber
from etude.web.viewer.rendering import page, url

_ROWS = 100


async def _form(request: Request) -> dict[str, str]:
    try:
        return dict(parse_qsl((await request.body()).decode(), max_num_fields=10))
    except ValueError:
        raise HTTPException(400, "the body is not one of this viewer's forms") from None


Form = Annotated[dict[str, str], Depends(_form)]


def pairs_router(state: State) -> APIRouter:
    routes = APIRouter(default_response_class=HTMLResponse)

    @routes.get("/pairs")
    def first_pending(decided: str | None = None) -> Response:
        with state.store() as store:
            decided = decided and _stored(store, decided)
            if pending := store.pairs.next(None, "pending"):
                return RedirectResponse(url(f"/pairs/{pending}", decided=decided), 303)
            return page("pairs.html", counts=store.pairs.counts(), first=store.pairs.next(None), decided=decided)

    @routes.get("/pairs/{pair}")
    def show_pair(pair: str, decided: str | None = None) -> Response:
        """`decided` is the pair that was reviewed just before, for undoing that."""
        with state.store() as store:
            shown = store.pairs.find(_stored(store, pair))
            neighbours = {
                "previous": store.pairs.previous(pair),
                "following": store.pairs.next(pair),
                "decided": decided and _stored(store, decided),
            }
            scores = store.scores.newest([shown.chosen.id, shown.rejected.id])
            return page("pair.html", pair=shown, pair_id=pair, counts=store.pairs.counts(), scores=scores, **neighbours)

    @routes.post("/pairs/{pair}")
    def decide(pair: str, form: Form) -> Response:
        status = form.get("status", "")
        with state.store() as store:
            review(store, [_stored(store, pair)], status)
            if status == "pending":
                return RedirectResponse(f"/pairs/{pair}", 303)
            following = store.pairs.next(pair, "pending")
        return RedirectResponse(url(f"/pairs/{following}" if following else "/pairs", decided=pair), 303)

    return routes


def repairs_router(state: State) -> APIRouter:
    routes, grading = APIRouter(default_response_class=HTMLResponse), threading.Lock()

    def show(task: str, status: int = 200, **submitted: object) -> Response:
        with state.store() as store:
            view, following = view_repair(store, task), next_open(store, task)
        return page("repair.html", status, view=view, following=following, submitted=submitted)

    def grade(task: str, reply: str) -> Verdict:
        """With the tasks and the grader as they are now."""
        with grading, closing(Parts(state.folder, Progress())) as parts:
            return submit_repair(parts, task, reply)

    @routes.get("/repairs")
    def list_repairs(number: PageNumber = 1) -> Response:
        with state.store() as store:
            items, at = newest_repairs(store), Page(number, _ROWS)
        return page("repairs.html", items=items, at=at)

    @routes.get("/repair")
    def show_repair(task: str) -> Response:
        return show(task)

    @routes.post("/repair")
    def submit(task: str, form: Form) -> Response:
        """Whatever happens, the page still holds what was typed."""
        reply = form.get("reply", "")
        try:
            verdict = grade(task, reply)
        except EtudeError as error:
            return show(task, refusal(error).status, reply=reply, error=str(error))
        return show(task, reply=reply, verdict=verdict)

    return routes


def _stored(store: Store, pair: str) -> str:
    if not store.pairs.has(pair):
        raise HTTPException(404, "this project has no such pair")
    return pair
