"""From a folder of documents to an answer, as a user types it."""

import json

import pytest
from typer.testing import CliRunner

from etude.cli.app import app
from tests.documents import DOCUMENTS, write
from tests.loopback import ChatServer, Response, completion

CALL = '<tool_call>{"name": "search", "arguments": {"query": "lighthouse"}}</tool_call>'
ANSWER = "<answer>1887</answer> [Source: a/index.md] [Source: made-up.md]"


@pytest.fixture
def etude(tmp_path):
    write(tmp_path / "docs", DOCUMENTS)

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, ["-C", str(tmp_path), *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        piped = arguments[0] == "ask" and not status
        return json.loads(result.stdout) if "--json" in arguments else result.stdout if piped else result.output

    return run


def use_server(project, server, extra=""):
    toml = project / "etude.toml"
    toml.write_text(toml.read_text().replace("[model]\n", f'[model]\nbase_url = "{server.url}"\n{extra}\n'))


def test_a_corpus_needs_no_project_file(tmp_path, etude):
    assert etude("corpus", "ingest", "notes", tmp_path / "docs", "--json")["added"] == 3
    assert "3 unchanged" in etude("corpus", "ingest", "notes", tmp_path / "docs")
    assert [(one["name"], one["chunks"]) for one in etude("corpus", "list", "--json")["corpora"]] == [("notes", 3)]
    only_b = '{"field": "source", "op": "eq", "value": "b/index.md"}'
    found = etude("corpus", "search", "notes", "Okafor", "--filters", only_b, "--json")
    assert (found["total"], found["results"][0].keys()) == (1, {"id", "content", "metadata", "score"})
    assert "1. a/index.md > Harbour" in etude("corpus", "search", "notes", "lighthouse")
    assert "not JSON" in etude("corpus", "search", "notes", "x", "--filters", "year=1", status=2)
    assert etude("corpus", "questions", "notes", "--dry-run", "--json")["estimated_tokens"] > 0
    assert "--model" in etude("corpus", "questions", "notes", status=2)
    etude("corpus", "delete", "notes")
    assert "no corpus" in etude("corpus", "search", "notes", "x", "--json", status=2)["error"]


def test_ingesting_fails_only_if_it_leaves_nothing_to_search(tmp_path, etude):
    broken = write(tmp_path / "docs", {"broken.pdf": "x"}) / "broken.pdf"
    assert "broken.pdf is damaged" in etude("corpus", "ingest", "notes", broken, status=2)
    assert len(etude("corpus", "ingest", "notes", tmp_path / "docs", "--json")["unreadable"]) == 1


def test_init_then_questions_then_collect(tmp_path, etude):
    def respond(body):
        system, last = body["messages"][0]["content"], body["messages"][-1]
        if "tools" in body:
            return "<answer>1887</answer> [Source: a/index.md]" if last["role"] == "tool" else CALL
        if "Velmar lighthouse was" not in last["content"]:
            return "?"
        return "Question: When was the lighthouse built?\nAnswer: 1887" if system.startswith("Write") else "1887"

    assert "corpus questions docs" in etude("init", "--template", "search", "--from", tmp_path / "docs")
    with ChatServer(respond) as server:
        use_server(tmp_path, server)
        assert "Kept 1 of" in etude("corpus", "questions", "docs", "--count", 1, "--multi-hop", 0)
        first = etude("collect", "--split", "all", "--json")
        write(tmp_path / "docs", {"new.txt": "Another lighthouse."})
        etude("corpus", "ingest", "docs", tmp_path / "docs")
        assert etude("collect", "--split", "all", "--json")["run"] != first["run"]
    assert (first["attempts"], first["passed"]) == (4, 4)


def test_the_search_template_needs_documents(tmp_path, etude):
    assert "--from" in etude("init", "--template", "search", status=2)
    assert "no document" in etude("init", "--from", write(tmp_path / "images", {"a.png": "x"}), status=2)
    assert "does not exist" in etude("init", "--from", tmp_path / "dcos", status=2)
    assert "columns" in etude("init", "--from", tmp_path / "docs", "--prompt", "text", status=2)
    assert not (tmp_path / "etude.toml").exists()


def test_init_takes_one_document_and_says_what_it_leaves_out_of_a_folder(tmp_path, etude):
    assert "has 1 chunks" in etude("init", "one", "--from", tmp_path / "docs" / "ferries.txt")
    said = etude("init", "all", "--from", write(tmp_path / "docs", {"talk.pptx": "x", "broken.pdf": "x"}))
    assert all(part in said for part in ("has 3 chunks", "talk.pptx", "broken.pdf"))


def test_a_beir_folder_gives_the_corpus_and_the_tasks(tmp_path, etude):
    files = {
        "corpus.jsonl": [{"_id": "d1", "title": "Bees", "text": "Bees dance."}],
        "queries.jsonl": [{"_id": "q1", "text": "Who dances?"}],
        "qrels/test.tsv": "query-id\tcorpus-id\tscore\nq1\td1\t1\n",
    }
    started = etude("init", "--from", write(tmp_path / "beir", files), "--json")
    assert (started["tasks"], started["next"]) == (1, "improve")
    assert 'path = "beir"' in (tmp_path / "etude.toml").read_text()
    assert etude("corpus", "list", "--json")["corpora"][0]["chunks"] == 1


@pytest.mark.parametrize(
    ("setting", "call"),
    [
        ("", completion(None, tool_calls=[("search", {"query": "lighthouse"})])),
        ("", CALL),
        ('tool_calls = "tags"', CALL),
    ],
    ids=["native", "tags beside native", "tags alone"],
)
def test_ask_searches_by_native_calls_or_tags(tmp_path, etude, setting, call):
    etude("init", "--from", tmp_path / "docs")
    with ChatServer(lambda body: ANSWER if "Okafor in 1887" in body["messages"][-1]["content"] else call) as server:
        use_server(tmp_path, server, setting)
        asked = etude("ask", "When?", "--json")
        assert etude("ask", "When?") == "1887\nSources: a/index.md\nCited, but never retrieved: made-up.md\n"
    assert (asked["answer"], asked["sources"], asked["invented"]) == ("1887", ["a/index.md"], ["made-up.md"])
    last = server.requests[-1]
    plain = "tools" not in last and all(one.keys() == {"role", "content"} for one in last["messages"])
    assert plain == ("<tool_call>" in last["messages"][0]["content"]) == bool(setting)


def test_a_server_that_refuses_tools_is_answered_with_the_setting(tmp_path, etude):
    etude("init", "--from", tmp_path / "docs")
    with ChatServer(lambda body: Response(400, {"error": {"message": "gemma does not support tools"}})) as server:
        use_server(tmp_path, server)
        assert 'tool_calls = "tags"' in etude("ask", "When?", status=1)


def test_ask_uses_the_projects_template_in_any_environment(tmp_path, etude):
    toml = """[model]\nname = "m"\n[tasks]\npath = "none.csv"\ntemplate = 'Q: {text} as {"a": 1}'"""
    with ChatServer(lambda body: body["messages"][-1]["content"]) as server:
        use_server(write(tmp_path, {"etude.toml": toml}), server)
        assert etude("ask", "{why}") == 'Q: {why} as {"a": 1}\n'
    write(tmp_path, {"etude.toml": toml.replace("Q:", "{subject}")})
    assert "subject, text" in etude("ask", "why", status=2)
