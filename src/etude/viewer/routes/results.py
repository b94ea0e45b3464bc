"""The overview, runs, two runs side by side, and a skill's edits."""

from fastapi import APIRouter
from starlette.responses import HTMLResponse, Response

from etude.store.tallies import Among
from etude.viewer.overview import State, edits, overview, view_edit
from etude.viewer.rendering import page
from etude.viewer.routes.requests import CONVERSATIONS, ROWS, Page, PageNumber, found
from etude.viewer.runs import sides, summaries, view_run


def router(state: State) -> APIRouter:
    routes = APIRouter(default_response_class=HTMLResponse)

    @routes.get("/")
    def show_overview() -> Response:
        with state.store() as store:
            return page("overview.html", project=state.folder.name, overview=overview(store))

    @routes.get("/runs")
    def list_runs(number: PageNumber = 1) -> Response:
        with state.store() as store:
            runs, at = store.runs.all()[::-1], Page(number, ROWS)
            return page("runs.html", runs=summaries(store, runs[at.span]), at=at, total=len(runs))

    @routes.get("/runs/{run}")
    def show_run(run: str, among: Among = "all", number: PageNumber = 1) -> Response:
        with state.store() as store:
            at = Page(number, ROWS)
            view = view_run(store, found(store.runs.get(run), "run"), among, at.size, at.offset)
            return page("run.html", view=view, among=among, at=at)

    @routes.get("/compare/{before}/{after}")
    def compare(before: str, after: str, number: PageNumber = 1) -> Response:
        with state.store() as store:
            one, two = (found(store.runs.get(run), "run") for run in (before, after))
            at = Page(number, CONVERSATIONS)
            return page("compare.html", sides=sides(store, one, two, at.size, at.offset), at=at)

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
