"""The viewer's routes, and its errors as pages."""

import threading
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, FastAPI, Query
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from etude.core.attempts import Cause, Outcome, Verdict
from etude.core.errors import EtudeError
from etude.core.progress import Progress
from etude.data.pairs import review
from etude.data.repairs import newest_repairs, next_open, submit_repair, view_repair
from etude.project.context import ProjectContext
from etude.store.attempts import Wanted
from etude.store.store import Store
from etude.store.tallies import Among
from etude.viewer.overview import State, edits, overview, view_edit
from etude.viewer.rendering import asset, page, url
from etude.viewer.runs import sides, summaries, view_run
from etude.web.app import create_app
from etude.web.errors import refusal
from etude.web.guards import BrowserAccess

PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**9)]
T = TypeVar("T")

_ROWS = 100
_CONVERSATIONS = 20


def viewer_app(folder: Path) -> FastAPI:
    """For loopback alone. Every route needs the token of its `state.access`."""
    state, access = State(folder), BrowserAccess()
    assets = APIRouter()
    assets.get("/viewer.css", name="style")(lambda: Response(asset("viewer.css"), media_type="text/css"))
    assets.get("/viewer.js", name="script")(lambda: Response(asset("viewer.js"), media_type="text/javascript"))
    routers = (_runs_router, _skills_router, _pairs_router, _repairs_router)
    app = create_app([*(make(state) for make in routers), assets], access, refuse=_error_page)
    app.state.access = access
    return app


@dataclass(frozen=True, slots=True)
class Page:
    number: int
    size: int

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)


async def _form(request: Request) -> dict[str, str]:
    try:
        return dict(parse_qsl((await request.body()).decode(), max_num_fields=10))
    except ValueError:
        raise HTTPException(400, "the body is not one of this viewer's forms") from None


Form = Annotated[dict[str, str], Depends(_form)]


def _runs_router(state: State) -> APIRouter:
    routes = APIRouter(default_response_class=HTMLResponse)

    @routes.get("/")
    def show_overview() -> Response:
        with state.store() as store:
            return page("overview.html", project=state.folder.name, overview=overview(store))

    @routes.get("/runs")
    def list_runs(number: PageNumber = 1) -> Response:
        with state.store() as store:
            runs, at = store.runs.all()[::-1], Page(number, _ROWS)
            return page("runs.html", runs=summaries(store, runs[at.span]), at=at, total=len(runs))

    @routes.get("/runs/{run}")
    def show_run(run: str, among: Among = "all", number: PageNumber = 1) -> Response:
        with state.store() as store:
            at = Page(number, _ROWS)
            view = view_run(store, _found(store.runs.get(run), "run"), among, at.size, at.offset)
            return page("run.html", view=view, among=among, at=at)

    @routes.get("/runs/{run}/attempts")
    def list_attempts(
        run: str,
        task: str | None = None,
        outcome: Outcome | None = None,
        cause: Cause | None = None,
        number: PageNumber = 1,
    ) -> Response:
        with state.store() as store:
            whole, at = _found(store.runs.get(run), "run"), Page(number, _CONVERSATIONS)
            attempts = store.attempts.matching(run, Wanted(task, None, outcome, cause), at.size + 1, at.offset)
        wanted = {"task": task, "outcome": outcome, "cause": cause}
        return page("attempts.html", run=whole, attempts=attempts, wanted=wanted, at=at)

    @routes.get("/attempts/{attempt}")
    def show_attempt(attempt: str) -> Response:
        with state.store() as store:
            one = _found(store.attempts.find(attempt), "attempt")
            chain = store.attempts.matching(one.run, Wanted(one.task_id, one.chain), _ROWS) if one.task_id else []
            return page("attempt.html", attempt=one, chain=chain, scores=store.scores.all(attempt))

    @routes.get("/compare/{before}/{after}")
    def compare(before: str, after: str, number: PageNumber = 1) -> Response:
        with state.store() as store:
            one, two = (_found(store.runs.get(run), "run") for run in (before, after))
            at = Page(number, _CONVERSATIONS)
            return page("compare.html", sides=sides(store, one, two, at.size, at.offset), at=at)

    return routes


def _skills_router(state: State) -> APIRouter:
    routes = APIRouter(default_response_class=HTMLResponse)

    @routes.get("/skills")
    def list_edits() -> Response:
        with state.store() as store:
            return page("edits.html", edits=edits(store))

    @routes.get("/skills/{policy}")
    def show_edit(policy: str) -> Response:
        with state.store() as store:
            edit = _found(next((one for one in edits(store) if one.policy.id == policy), None), "edit")
            return page("edit.html", edit=view_edit(store, state.folder, edit))

    return routes


def _pairs_router(state: State) -> APIRouter:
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


def _repairs_router(state: State) -> APIRouter:
    routes, grading = APIRouter(default_response_class=HTMLResponse), threading.Lock()

    def show(task: str, status: int = 200, **submitted: object) -> Response:
        with state.store() as store:
            view, following = view_repair(store, task), next_open(store, task)
        return page("repair.html", status, view=view, following=following, submitted=submitted)

    def grade(task: str, reply: str) -> Verdict:
        """With the tasks and the grader as they are now."""
        with grading, closing(ProjectContext(state.folder, Progress())) as context:
            return submit_repair(context, task, reply)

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


def _found(thing: T | None, what: str) -> T:
    if thing is None:
        raise HTTPException(404, f"this project has no such {what}")
    return thing


def _stored(store: Store, pair: str) -> str:
    if not store.pairs.has(pair):
        raise HTTPException(404, "this project has no such pair")
    return pair


def _error_page(error: Exception) -> Response:
    refused = refusal(error)
    response = page("error.html", refused.status, refused=refused)
    response.headers.update(refused.headers or {})
    return response
