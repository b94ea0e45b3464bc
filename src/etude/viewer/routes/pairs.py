"""Listing pairs, deciding on them, and undoing that."""

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, RedirectResponse, Response

from etude.core.attempts import PairKind, PairStatus
from etude.data.pairs import review
from etude.store.store import Store
from etude.viewer.overview import State
from etude.viewer.rendering import page, url
from etude.viewer.routes.requests import ROWS, Form, Page, PageNumber, found


def router(state: State) -> APIRouter:
    routes = APIRouter(default_response_class=HTMLResponse)

    @routes.get("/pairs")
    def list_pairs(status: PairStatus | None = None, kind: PairKind | None = None, number: PageNumber = 1) -> Response:
        with state.store() as store:
            at = Page(number, ROWS)
            pairs = store.pairs.portion(status, kind, at.size + 1, at.offset)
            rows = [(pair_id, pair, store.tasks.of(pair.chosen.id)) for pair_id, pair in pairs.items()]
            pending, wanted = store.pairs.next(None, "pending"), {"status": status, "kind": kind}
            return page("pairs.html", rows=rows, pending=pending, wanted=wanted, at=at, **_standing(store))

    @routes.get("/pairs/{pair}")
    def show_pair(pair: str, undone: PairStatus | None = None) -> Response:
        """`undone` is the status that it had until just now."""
        with state.store() as store:
            shown = store.pairs.find(_stored(store, pair))
            return page(
                "pair.html",
                pair=shown,
                pair_id=pair,
                task=store.tasks.of(shown.chosen.id),
                scores=store.scores.newest([shown.chosen.id, shown.rejected.id]),
                previous=store.pairs.previous(pair),
                following=store.pairs.next(pair),
                undone=undone if undone != shown.status else None,
                **_standing(store),
            )

    @routes.post("/pairs/{pair}")
    def decide(pair: str, form: Form) -> Response:
        with state.store() as store:
            review(store, [_stored(store, pair)], form.get("status", ""))
            following = store.pairs.next(pair, "pending")
        return RedirectResponse(f"/pairs/{following}" if following else "/pairs", 303)

    @routes.post("/decisions/{decision}/undo")
    def undo(decision: int) -> Response:
        """A page names the decision that it would undo, so an old page never undoes another."""
        with state.store() as store:
            if (undone := store.pairs.undo(decision)) is None:
                raise HTTPException(409, "that is no longer the last decision, so nothing was undone. Open Pairs again")
        return RedirectResponse(url(f"/pairs/{undone.pair}", undone=undone.status), 303)

    return routes


def _standing(store: Store) -> dict[str, object]:
    """The counts, and the last decision with the task of its pair."""
    last = store.pairs.last_decision()
    task = last and store.tasks.of(store.pairs.find(last.pair).chosen.id)
    return {"counts": store.pairs.counts(), "last": last and (last, task)}


def _stored(store: Store, pair: str) -> str:
    return found(pair if store.pairs.has(pair) else None, "pair")
