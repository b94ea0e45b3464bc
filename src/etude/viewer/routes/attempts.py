"""One attempt, and attempts by their run or their words."""

from fastapi import APIRouter
from starlette.responses import HTMLResponse, Response

from etude.core.attempts import Cause, Outcome
from etude.evaluate.objections import can_be_objected_to
from etude.store.attempts import Wanted
from etude.viewer.overview import State
from etude.viewer.rendering import page
from etude.viewer.routes.requests import CONVERSATIONS, ROWS, Page, PageNumber, found


def router(state: State) -> APIRouter:
    routes = APIRouter(default_response_class=HTMLResponse)

    @routes.get("/runs/{run}/attempts")
    def list_attempts(
        run: str,
        task: str | None = None,
        outcome: Outcome | None = None,
        cause: Cause | None = None,
        number: PageNumber = 1,
    ) -> Response:
        with state.store() as store:
            whole, at = found(store.runs.get(run), "run"), Page(number, CONVERSATIONS)
            attempts = store.attempts.matching(run, Wanted(task, None, outcome, cause), at.size + 1, at.offset)
            rows = [(one, store.tasks.of(one.id)) for one in attempts]
            wanted = {"task": task, "outcome": outcome, "cause": cause}
            return page("attempts.html", run=whole, rows=rows, wanted=wanted, at=at)

    @routes.get("/search")
    def search(
        words: str = "", outcome: Outcome | None = None, task: str | None = None, number: PageNumber = 1
    ) -> Response:
        with state.store() as store:
            at = Page(number, CONVERSATIONS)
            matches = store.search.find(words, outcome, task, at.size + 1, at.offset)
            attempts = {match: one for match in matches if (one := store.attempts.find(match.attempt))}
            rows = [(one, store.tasks.of(one.id), match.count) for match, one in attempts.items()]
            return page("search.html", rows=rows, wanted={"words": words, "outcome": outcome, "task": task}, at=at)

    @routes.get("/attempts/{attempt}")
    def show_attempt(attempt: str) -> Response:
        with state.store() as store:
            one = found(store.attempts.find(attempt), "attempt")
            return page(
                "attempt.html",
                attempt=one,
                task=store.tasks.of(attempt),
                chain=store.attempts.matching(one.run, Wanted(one.task_id, one.chain), ROWS) if one.task_id else [],
                scores=store.scores.all(attempt),
                can_object=can_be_objected_to(one),
                objection=store.objections.find(attempt),
            )

    return routes
