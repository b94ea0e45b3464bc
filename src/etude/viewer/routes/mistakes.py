"""Where the data may be wrong: the rows of a confusion or a field, disputed labels, and objections to verdicts."""

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, RedirectResponse, Response

from etude.evaluate.objections import can_be_objected_to
from etude.store.mistakes import Right
from etude.viewer.disputes import disputed
from etude.viewer.overview import State
from etude.viewer.rendering import page
from etude.viewer.routes.requests import CONVERSATIONS, ROWS, Form, Page, PageNumber, found, not_a_form


def router(state: State) -> APIRouter:
    routes = APIRouter(default_response_class=HTMLResponse)

    @routes.get("/runs/{run}/misses")
    def list_misses(run: str, name: str, given: str | None = None, number: PageNumber = 1) -> Response:
        with state.store() as store:
            whole, at = found(store.runs.get(run), "run"), Page(number, CONVERSATIONS)
            attempts = store.misses.attempts(run, name, given, at.size + 1, at.offset)
            rows = [(one, store.tasks.of(one.id)) for one in attempts]
            return page("misses.html", run=whole, rows=rows, name=name, given=given, at=at)

    @routes.get("/labels")
    def list_disputes(number: PageNumber = 1) -> Response:
        with state.store() as store:
            at = Page(number, ROWS)
            return page("disputes.html", disputed=disputed(store, at.size, at.offset), at=at)

    @routes.get("/verdicts")
    def list_objections(number: PageNumber = 1) -> Response:
        with state.store() as store:
            at = Page(number, CONVERSATIONS)
            rows = [(one, store.tasks.of(one.attempt.id)) for one in store.objections.newest(at.size + 1, at.offset)]
            return page("objections.html", rows=rows, at=at)

    @routes.post("/attempts/{attempt}")
    def object_to(attempt: str, form: Form) -> Response:
        with state.store() as store, store.transaction():
            if not can_be_objected_to(one := found(store.attempts.find(attempt), "attempt")):
                raise HTTPException(400, "the project's grader did not read this attempt, so it has no verdict to test")
            other: Right = "fail" if one.outcome == "pass" else "pass"
            if "withdraw" in form:
                store.objections.remove(attempt)
            elif form.get("outcome") == other:
                store.objections.put(attempt, other, form.get("note", "").strip())
            else:
                raise not_a_form()
        return RedirectResponse(f"/attempts/{attempt}#verdict", 303)

    return routes
