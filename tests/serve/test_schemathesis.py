"""Schemathesis sends every route well-formed and malformed requests. None may fail the server, or leave its form."""

import copy
import re

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, given, settings
from pydantic.json_schema import models_json_schema
from schemathesis import GenerationMode

from etude.core.progress import Progress
from etude.corpus.chunks import Search
from etude.corpus.corpora import Corpora
from etude.corpus.writer import Upload
from etude.decide.decider import Decider
from etude.decide.registry import Registry
from etude.project.context import ProjectContext
from etude.serve import chat, corpora, decisions
from etude.serve.decisions import DecisionsBody
from etude.serve.recorder import Feedback
from etude.serve.service import Service
from etude.viewer.app import viewer_app
from etude.web.app import create_app
from etude.web.chat import ChatBody
from etude.web.responses import ResponsesBody
from tests.documents import indexed
from tests.eventful import named, write_eventful
from tests.loopback import ChatServer
from tests.projects import etude, questions, served, write_project
from tests.serving import listening

pytestmark = pytest.mark.slow

BODIES = {
    "/v1/systemone": decisions.SystemOneBody,
    "/v1/decisions": DecisionsBody,
    "/v1/chat/completions": ChatBody,
    "/v1/responses": ResponsesBody,
    "/v1/feedback": Feedback,
    "/v1/corpora": corpora.NewCorpus,
    "/v1/corpora/{corpus}/search": Search,
    "/v1/corpora/{corpus}/chunks": Upload,
}
FORMS = {"/pairs/{pair}": "status", "/repair": "reply", "/attempts/{attempt}": "outcome"}
SEEDED = settings(max_examples=20, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
ROLES = {"enum": ["system", "user", "assistant", "tool"]}
MESSAGE = {"type": "object", "properties": {"role": ROLES, "content": {"type": "string"}}, "required": ["role"]}


def described(app, known):
    """Routes read their own bodies, so the app's schema lacks those. `known` limits fields to values that exist."""
    schema = copy.deepcopy(app.openapi())
    bodies, shared = models_json_schema(
        [(body, "validation") for body in BODIES.values()], ref_template="#/components/schemas/{model}"
    )
    shared["$defs"]["ChatBody"]["properties"]["messages"]["items"] = MESSAGE
    for fields in (record.get("properties", {}) for record in shared["$defs"].values()):
        fields |= {name: {"enum": known[name]} for name in fields.keys() & known.keys()}
    for kind in ("Choice", "Noul", "Score"):
        shared["$defs"][kind].setdefault("required", []).append("type")
    schema["components"]["schemas"] |= shared["$defs"]
    for path, operations in schema["paths"].items():
        if "post" in operations and (field := FORMS.get(path)):
            value = {"enum": known[field]} if field in known else {"type": "string"}
            form = {"type": "object", "properties": {field: value}, "required": [field]}
            operations["post"]["requestBody"] = body_of("application/x-www-form-urlencoded", form)
        elif "post" in operations and not path.endswith("/undo"):
            operations["post"]["requestBody"] = body_of("application/json", bodies[BODIES[path], "validation"])
        for parameter in (one for operation in operations.values() for one in operation.get("parameters", ())):
            if parameter["name"] in known:
                parameter["schema"] = {"enum": known[parameter["name"]]}
    return schemathesis.openapi.from_dict(schema)


def body_of(kind, schema):
    return {"required": True, "content": {kind: {"schema": schema}}}


def fuzz(app, known, check):
    """Returns the operations that never succeeded, and whose code may therefore not have been reached."""
    free, named = ([one.ok() for one in described(app, values).get_all_operations()] for values in ({}, known))
    named.sort(key=lambda one: (one.method == "delete", -len(one.path)))
    trials = [(one, GenerationMode.POSITIVE) for one in free if list(one.iter_parameters())]
    trials += [(one, GenerationMode.NEGATIVE) for one in named if one.body or list(one.query)]
    trials += [(one, GenerationMode.POSITIVE) for one in named]
    succeeded = set()
    with listening(app) as client, requests.Session() as session:
        session.trust_env = False
        token = {name: value for name, value in client.headers.items() if name == "authorization"}
        for operation, mode in trials:

            @SEEDED
            @given(operation.as_strategy(mode))
            def ask(case):
                response = case.call(client.url, session, headers=token, allow_redirects=False)
                case.validate_response(response, checks=[schemathesis.checks.not_a_server_error])
                if response.status_code < 400:
                    succeeded.add(case.operation.label)
                else:
                    check(response)

            ask()
    return {operation.label for operation in named} - succeeded


def test_the_routes_of_serve(tmp_path, tiny):
    def check(response):
        assert response.json()["error"].keys() == {"type", "message"}

    [hit] = indexed(tmp_path).search(Search.of("ferries")).results
    decider = Decider(Registry.parse({"models": {"m": {"model": tiny("llama")}}}, tmp_path))
    with ChatServer(lambda body: "yes") as server:
        context = ProjectContext(write_project(tmp_path, questions(), model=served(server)), Progress())
        with Service(context, record=True, capacity=8) as service:
            app = create_app([chat.router(service), decisions.router(decider), corpora.router(Corpora(tmp_path))])
            known = {"corpus": ["docs"], "chunk": [hit.id], "model": ["m"], "assets": [None], "name": ["new"]}
            assert fuzz(app, known, check) == {"POST /v1/feedback"}


def test_the_routes_of_the_viewer(tmp_path):
    def check(response):
        assert re.search(r"<h1>Error 4\d\d</h1>|It could not be graded", response.text)

    runs = [run["id"] for run in etude(write_eventful(tmp_path), "runs", "list")["runs"]]
    [pair, *_] = etude(tmp_path, "pairs", "list")["pairs"]
    known = dict.fromkeys(("run", "before", "after"), runs) | {
        "pair": [pair["id"]],
        "status": ["approved", "pending"],
        "attempt": [pair["chosen"]],
        "outcome": ["fail"],
        "task": [named("train-4")],
        "policy": [etude(tmp_path, "policy", "show")["id"]],
    }
    assert fuzz(viewer_app(tmp_path), known, check) <= {"POST /decisions/{decision}/undo"}  # only the last can be
