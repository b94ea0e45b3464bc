import json
import re

import pytest

from etude import EtudeError, InputError, Project
from etude.core.progress import Progress
from etude.data.questions.task_file import Questions
from etude.data.questions.teacher import Question, read_question
from etude.net.retry import Backoff
from tests.documents import indexed, write
from tests.loopback import ChatServer, Response, completion

TOWNS = {f"town{n}.txt": f"Town{n} lies beside river{n % 4} and has the code secret{n}x." for n in range(20)}


def honest(body):
    """Asks for the last passage's code, and knows one only where as many passages are shown as the question names."""
    last = body["messages"][-1]["content"]
    passages, _, question = last.partition("Question: ")
    codes = dict(zip(re.findall(r"Town\d+", passages), re.findall(r"secret\w+", passages), strict=True))
    if not question:
        return f"Question: Code of {' or '.join(codes)}?\nAnswer: {list(codes.values())[-1]}"
    towns = re.findall(r"Town\d+", question)
    return f"It is {codes[towns[-1]]}." if codes.keys() >= set(towns) else "No idea."


@pytest.fixture
def ask(tmp_path):
    indexed(tmp_path, TOWNS)
    with ChatServer(honest) as server:

        def ask(respond=honest, progress=None, **options):
            server.respond = respond
            job = Questions(tmp_path, "docs", progress or Progress(), **{"count": 10, "multi_hop": 0} | options)
            return job.write(None, {"name": "teacher", "base_url": server.url})

        yield ask


def rows(folder):
    return [json.loads(line) for line in (folder / "tasks.jsonl").read_text().splitlines()]


@pytest.mark.slow
def test_the_file_is_a_task_file_split_by_document(tmp_path, ask):
    written = ask(count=20, multi_hop=0.6)
    assert (written.questions, written.stopped, len(rows(tmp_path))) == (20, "count", 20)
    assert 0 < written.multi_hop == sum(len(row["sources"]) == 2 for row in rows(tmp_path)) < 20
    assert {row["origin"] for row in rows(tmp_path)} == {"model-written"}
    placed = {(source, row["split"]) for row in rows(tmp_path) for source in row["sources"]}
    assert len(placed) == len(dict(placed))
    assert all(written.splits.values())

    toml = '[model]\nname = "m"\n[tasks]\npath = "tasks.jsonl"\nenv = "search"\n[env]\ncorpus = "docs"'
    with Project(write(tmp_path, {"etude.toml": toml}), quiet=True) as project:
        assert [task.split for task in project.tasks()] == [row["split"] for row in rows(tmp_path)]


@pytest.mark.slow
def test_adding_documents_moves_none(tmp_path, ask):
    ask(count=20)
    before = {(row["group"], row["split"]) for row in rows(tmp_path)}
    indexed(tmp_path, {f"new{n}.txt": f"Town{n} is new and has the code secret{n}x." for n in range(20, 27)})
    ask(count=27)
    assert before < {(row["group"], row["split"]) for row in rows(tmp_path)}


def spoiled(write=None, answer=None):
    def respond(body):
        change = answer if "Question: " in body["messages"][-1]["content"] else write
        return change(honest(body), body) if change else honest(body)

    return respond


def knows_all(reply, body):
    return "secret{}x".format(re.findall(r"Town(\d+)", body["messages"][-1]["content"])[-1])


@pytest.mark.parametrize(
    ("respond", "options", "reason", "calls_each"),
    [
        (spoiled(write=lambda reply, body: "Sure!"), {}, "malformed", 1),
        (spoiled(write=lambda reply, body: completion(reply, finish_reason="length")), {}, "malformed", 1),
        (spoiled(write=lambda reply, body: reply.replace("secret", "made")), {}, "unsupported", 1),
        (spoiled(answer=lambda reply, body: "No idea."), {}, "unsupported", 2),
        (spoiled(answer=lambda reply, body: ""), {}, "unsupported", 2),
        (spoiled(answer=knows_all), {}, "chunk_not_needed", 3),
        (honest, {"drop_trivial": True}, "trivial", 3),
    ],
)
def test_each_filter_counts_its_drops_and_spares_the_later_ones(tmp_path, ask, respond, options, reason, calls_each):
    written = ask(respond, count=1, **options)
    assert {name: count for name, count in written.dropped.items() if count} == {reason: 10}
    assert (written.model_calls, written.stopped, written.path) == (10 * calls_each, "tries", None)
    assert not (tmp_path / "tasks.jsonl").exists()


@pytest.mark.slow
def test_a_multi_hop_question_that_one_chunk_answers_is_dropped(tmp_path, ask):
    written = ask(spoiled(write=lambda reply, body: re.sub(r"Town\d+ or ", "", reply)), multi_hop=1)
    assert written.multi_hop == 0 < written.dropped["chunk_not_needed"]


@pytest.mark.slow
def test_repeats_are_dropped(ask):
    written = ask(count=30)
    assert (written.questions, written.dropped["near_duplicate"], written.stopped) == (20, 80, "tries")


@pytest.mark.slow
def test_running_again_pays_only_for_what_is_new(tmp_path, ask):
    first, kept = ask(count=5), rows(tmp_path)
    [journal] = (tmp_path / ".etude/questions").glob("*.jsonl")
    journal.write_text(journal.read_text() + '\n{"key": "torn')
    again, more, last = ask(count=5), ask(count=8), ask(count=8)
    assert [one.model_calls for one in (first, again, more, last)] == [15, 0, 9, 0]
    assert (again.tokens, rows(tmp_path)[:5]) == (first.tokens, kept)


def test_only_what_is_owed_is_announced_and_a_retry_is_a_call(ask, heard, monkeypatch):
    monkeypatch.setattr(Backoff, "wait", lambda *_: 0)
    failures = [Response(429), Response(500)]
    first = ask(lambda body: failures.pop() if failures else completion(honest(body)), heard, count=5)
    assert (first.model_calls, first.usage[0].replies, first.usage[0].completion_tokens) == (17, 15, 15 * 5)
    for count in (5, 8):
        ask(progress=heard, count=count)
    assert re.findall(r"Work ahead: (\d+)", " ".join(heard.notes)) == ["15", "9"]


@pytest.mark.slow
def test_the_budget_holds_across_runs(ask):
    short, again, raised = ask(budget=2500), ask(budget=2500), ask(budget=25_000)
    assert (short.stopped, again.model_calls, raised.stopped) == ("budget", 0, "count")
    assert 0 < short.questions < 10
    assert short.tokens <= 2500


@pytest.mark.slow
def test_the_estimate_bounds_the_tokens(tmp_path, ask):
    estimate = Questions(tmp_path, "docs", Progress(), count=10, multi_hop=0).estimate.estimated_tokens
    assert estimate / 4 < ask().tokens <= estimate


def test_a_small_corpus_caps_the_estimate_and_is_warned_of(tmp_path, ask, heard):
    estimate = Questions(tmp_path, "docs", heard, count=500).estimate
    assert (estimate.tries, estimate.most_tries) == (100, 100)
    assert "dev gets 4 of 20" in heard.warnings[0]


@pytest.mark.slow
def test_an_error_is_no_drop_and_is_tried_again(ask):
    lost = ask(lambda body: Response(400, "no") if "Town3 " in str(body) else honest(body), count=20)
    assert (lost.questions, lost.errors, lost.dropped["malformed"]) == (19, 5, 0)
    assert (ask(count=20).model_calls, ask(count=20).questions) == (3, 20)


@pytest.mark.parametrize(("status", "says"), [(400, "every call"), (401, "wants a key")])
def test_a_teacher_that_never_answers_stops_the_command(ask, status, says):
    with pytest.raises(EtudeError, match=says):
        ask(lambda body: Response(status, "no"))


def test_an_edited_file_is_not_overwritten(tmp_path, ask):
    ask()
    write(tmp_path, {"tasks.jsonl": rows(tmp_path)[1:]})
    with pytest.raises(InputError, match="--out"):
        ask()
    assert len(rows(tmp_path)) == 9


@pytest.mark.parametrize(
    ("reply", "read"),
    [
        ("Here:\n**Question:** Who built the pier?\n\n**Answer:** Ann\nMore.", Question("Who built the pier?", "Ann")),
        ("QUESTION: 首都是哪里\uff1f\r\nanswer: 北京", Question("首都是哪里\uff1f", "北京")),
        ("Question: 首都はどこですか。\nAnswer: 東京", Question("首都はどこですか。", "東京")),
        ("Question: Who built the pier?", None),
        ("Question: The pier was built.\nAnswer: Ann", None),
        ("Question: Who is named in the passage?\nAnswer: Ann", None),
        ("Question: Did Ann build the pier?\nAnswer: Ann.", None),
        ("Question: Who built the pier?\nAnswer: " + "word " * 31, None),
    ],
)
def test_reading_a_question(reply, read):
    assert read_question(reply) == read
