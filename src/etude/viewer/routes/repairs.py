"""The queue of repairs, and a person's work on one: calls of the task's tools, and a reply."""

import json
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from fastapi import APIRouter
from starlette.responses import HTMLResponse, RedirectResponse, Response

from etude.core.attempts import Verdict
from etude.core.errors import EtudeError
from etude.core.messages import ToolCall, ToolSpec
from etude.core.progress import Progress
from etude.data.repairs import RepairView, call_tools, newest_repairs, next_open, submit_repair, view_repair
from etude.envs.search.markup import cite, shown_in
from etude.project.context import ProjectContext
from etude.store.store import Store
from etude.store.tasks import StoredTask
from etude.viewer.overview import State
from etude.viewer.rendering import page, url
from etude.viewer.routes.requests import ROWS, Form, Page, PageNumber, not_a_form


@dataclass(frozen=True, slots=True)
class Draft:
    """It is kept until the viewer ends, so that a page can be loaded again without its form being sent again."""

    reply: str = ""
    calls: Sequence[ToolCall] = ()
    results: Mapping[str, str] = field(default_factory=dict)
    """By the call's id."""
    verdict: Verdict | None = None
    error: str = ""

    @property
    def citations(self) -> list[str]:
        """One for each source that a search has shown."""
        sources = (source for call in self.calls for source in shown_in(self.results.get(call.id, "")))
        return [cite([source]) for source in dict.fromkeys(sources)]


def router(state: State) -> APIRouter:
    routes, working = APIRouter(default_response_class=HTMLResponse), threading.Lock()
    drafts: dict[str, Draft] = {}

    @routes.get("/repairs")
    def list_repairs(number: PageNumber = 1) -> Response:
        with state.store() as store:
            items, at = newest_repairs(store), Page(number, ROWS)
            rows = [(item, store.tasks.find(item.task_digest)) for item in items[at.span]]
        return page("repairs.html", items=items, rows=rows, at=at)

    @routes.get("/repair")
    def show_repair(task: str) -> Response:
        with state.store() as store:
            view, draft = view_repair(store, task), drafts.get(task, Draft())
            shown = {"task": _task(store, view), "tools": _tools(view), "following": next_open(store, task)}
        return page("repair.html", view=view, draft=draft, **shown)

    @routes.post("/repair")
    def work(task: str, form: Form) -> Response:
        """With the tasks and the grader as they are now. Whatever happens, the page still holds the reply."""
        with state.store() as store:
            tools = _tools(view_repair(store, task))
        with working:
            draft = replace(drafts.get(task, Draft()), reply=form.get("reply", ""), verdict=None, error="")
            try:
                with closing(ProjectContext(state.folder, Progress())) as context:
                    drafts[task] = _after(context, task, draft, tools, form)
            except EtudeError as error:
                drafts[task] = replace(draft, error=str(error))
        return RedirectResponse(url("/repair", task=task) + "#yours", 303)

    return routes


def _after(context: ProjectContext, task: str, draft: Draft, tools: Sequence[ToolSpec], form: Form) -> Draft:
    """What the pressed button makes of the draft."""
    if "cite" in form:
        return replace(draft, reply=f"{draft.reply} {form['cite']}".lstrip())
    if "drop" in form:
        return replace(draft, calls=draft.calls[:-1])
    if "call" in form:
        calls = [*draft.calls, _call(tools, form, len(draft.calls))]
        return Draft(draft.reply, calls, call_tools(context, task, calls))
    return replace(draft, verdict=submit_repair(context, task, draft.reply, draft.calls))


def _call(tools: Sequence[ToolSpec], form: Mapping[str, str], number: int) -> ToolCall:
    """An argument that is left empty is left out. One that is not declared as text is read as JSON, if it is that."""
    if (tool := {str(at): one for at, one in enumerate(tools)}.get(form["call"])) is None:
        raise not_a_form()
    arguments = {}
    for at, (name, schema) in enumerate(tool.parameters.get("properties", {}).items()):
        if typed := form.get(f"{form['call']}.{at}"):
            arguments[name] = typed
            if not (isinstance(schema, Mapping) and schema.get("type") == "string"):
                with suppress(ValueError, RecursionError):
                    arguments[name] = json.loads(typed)
    return ToolCall(f"call_{number}", tool.name, json.dumps(arguments, ensure_ascii=False))


def _tools(view: RepairView) -> Sequence[ToolSpec]:
    return view.failure.transcript.tools if view.failure else ()


def _task(store: Store, view: RepairView) -> StoredTask:
    known = store.tasks.of(view.failure.id) if view.failure else store.tasks.find(view.item.task_digest)
    return known or StoredTask(None, view.item.task_id, "")
