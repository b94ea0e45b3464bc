"""Templates into HTML. Every value is escaped, and the browser is told to load and run nothing else."""

import json
from functools import cache, partial
from importlib.resources import files
from urllib.parse import urlencode

import jinja2
from starlette.responses import HTMLResponse

from etude.core import words
from etude.core.rates import BAND
from etude.project.viewing.runs import CHAINS, SAMPLE
from etude.store.tallies import CHANGES
from etude.web.viewer import charts, diffs, wording

_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",  # under no-referrer, the viewer's own forms would send the origin "null"
    "cache-control": "no-store",
}


def page(template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(render(template, served=True, **values), status, _HEADERS)


def render(template: str, /, *, served: bool, **values: object) -> str:
    """What is not `served` stands alone, so it has no links."""
    return _templates(served).get_template(template).render(values).encode(errors="replace").decode()


@cache
def asset(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


@cache
def _templates(served: bool) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(served=served, url=url, charts=charts, diffs=diffs, wording=wording, words=words)
    templates.globals.update(BAND=BAND, CHAINS=CHAINS, CHANGES=CHANGES, SAMPLE=SAMPLE)
    templates.filters.update(percent=words.percent, points=words.points, duration=words.duration)
    templates.filters.update(number=wording.number, json=partial(json.dumps, ensure_ascii=False, indent=2))
    return templates


def url(path: str, **query: object) -> str:
    """`path` holds nothing but Etude's own ids. Users' text goes into the query."""
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{path}?{given}" if given else path
