"""The pages that only read."""

from typing import TypeVar

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, Response

from etude.core.attempts import Cause, Outcome
from etude.project.viewing.edits import edits, view_edit
from etude.project.viewing.overview import overview
from etude.project.viewing.runs import summaries, view_run
from etude.project.viewing.sides import sides
from etude.project.viewing.state import State
from etude.store.attempts import Wanted
from etude.store.tallies import Among
from etude.web.viewer.paging import Page, PageNumber
from etude.web.viewer.rendering import page

T = TypeVar("T")

_ROWS = 100
_CONVERSATIONS = 20


def router(state: State) -> APIRouter:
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
            view = view_run(store, found(store.runs.get(run), "run"), among, at.size, at.offset)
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
            whole, at = found(store.runs.get(run), "run"), Page(number, _CONVERSATIONS)
            attempts = store.attempts.matching(run, Wanted(task, None, outcome, cause), at.size + 1, at.offset)
        wanted = {"task": task, "outcome": outcome, "cause": cause}
        return page("attempts.html", run=whole, attempts=attempts, wanted=wanted, at=at)

    @routes.get("/attempts/{attempt}")
    def show_attempt(attempt: str) -> Response:
        with state.store() as store:
            one = found(store.attempts.find(attempt), "attempt")
            chain = store.attempts.matching(one.run, Wanted(one.task_id, one.chain), _ROWS) if one.task_id else []
            return page("attempt.html", attempt=one, chain=chain, scores=store.scores.all(attempt))

    @routes.get("/compare/{before}/{after}")
    def compare(before: str, after: str, number: PageNumber = 1) -> Response:
        with state.store() as store:
            one, two = (found(store.runs.get(run), "run") for run in (before, after))
            at = Page(number, _CONVERSATIONS)
            return page("compare.html", sides=sides(store, one, two, at.size, at.offset), at=at)

    return routes


def skills_router(state: State) -> APIRouter:
    routes = APIRouter(default_response_class=HTMLResponse)

    @routes.get("/skills")
    def list_edits() -> Response:
        with state.store() as store:
            return page("edits.html", edits=edits(store))

    @routes.get("/skills/{policy}")
    def show_edit(policy: str) -> Response:
        with state.store() as store:
            edit = found(next((one for one in edits(store) if one.policy.id == policy), None), "edit")
            return page("edit.html", edit=view_edit(store, state.folder, edit))

    return routes


def found(thing: T | None, what: str) -> T:
    if thing is None:
        raise HTTPException(404, f"this project has no such {what}")
    return thing
