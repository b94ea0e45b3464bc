import pytest

from etude import Message, Transcript
from etude.core.attempts import is_stuck
from etude.evaluate.comparison import SideBySide
from etude.evaluate.room import _in_vain, _wins_anyway
from etude.store.attempts import AttemptSummary
from tests.gating import solves, thinks
from tests.loopback import ChatServer, Response, completion
from tests.projects import etude, questions
from tests.records import task
from tests.skilled import Script, skill_project, stage_of

FOR_EVER = 10**9


def within(window, script, status=400):
    def reply(task, body):
        return Response(status, "maximum context length") if body["max_tokens"] > window else script(task, body)

    reply.reads_body = True
    return reply


@pytest.mark.slow
@pytest.mark.parametrize(("max_tokens", "thought"), [(16, 40), (32, 700), (512, 3000), (20_000, 50_000)])
def test_a_terse_candidate_does_not_beat_a_better_baseline_that_thinks_aloud(compare, max_tokens, thought):
    result = compare(thinks(thought, solves(18)), solves(10), collect={"max_tokens": max_tokens})
    assert (result["decision"], result["dev"]["before"], result["dev"]["after"]) == ("worse", 0.9, 0.5)
    last = compare.server.requests[-40:]
    assert ({body["max_tokens"] for body in last}, len({body["model"] for body in last})) == ({result["max_tokens"]}, 2)


@pytest.mark.slow
def test_a_real_gain_over_a_baseline_that_thinks_aloud_still_wins(compare):
    result = compare(thinks(200, solves(8)), thinks(100, solves(18)), collect={"max_tokens": 16})
    assert (result["decision"], result["dev"]["before"], result["dev"]["form"]) == ("better", 0.4, 0)
    assert "Both sides had 256 tokens" in compare.again().stdout


@pytest.mark.slow
def test_replies_of_all_lengths_get_room_and_those_that_ended_are_not_asked_again(compare):
    def uneven(task, body):
        return thinks(1 if task < 10 else 3000 if task == 39 else 100, solves(40))(task, body)

    uneven.reads_body = True
    result = compare(uneven, solves(20), dev=40, collect={"max_tokens": 16})
    assert (result["dev"]["before"], result["max_tokens"]) == (1, 4096)
    assert sum(body["messages"][0]["content"] == "dev 3?" for body in compare.server.requests) == 2


@pytest.mark.slow
def test_a_baseline_that_never_ends_costs_little_more_and_its_loss_is_called_form(compare):
    result = compare(thinks(FOR_EVER, None), solves(30), dev=60, collect={"max_tokens": 16})
    assert (result["decision"], result["max_tokens"], result["dev"]["form"]) == ("better", None, 0.5)
    assert sum(body["max_tokens"] for body in compare.server.requests) < 70_000
    assert "Form accounts for +50.0 of the +50.0 points: 30 of the 30" in compare.again().stdout


@pytest.mark.slow
@pytest.mark.parametrize(("thought", "decision"), [(1500, "worse"), (FOR_EVER, "better")])
def test_room_ends_at_the_servers_window(compare, thought, decision):
    result = compare(within(1900, thinks(thought, solves(18))), solves(10), collect={"max_tokens": 32})
    assert (result["decision"], result["dev"]["errors"]) == (decision, 0)


@pytest.mark.slow
def test_a_server_that_fails_while_room_is_sought_hands_the_candidate_no_win(compare):
    thinker, collect = thinks(100, solves(18)), {"max_tokens": 32}
    assert "same command" in compare(within(32, thinker, 500), solves(10), collect=collect, status=1)["error"]
    result = compare(thinker, solves(10), collect=collect)
    assert (result["decision"], result["number"]) == ("worse", 1)


@pytest.mark.slow
def test_improve_reports_on_test_with_the_same_room_and_repeats_itself_at_no_cost(tmp_path):
    script = Script("Edit.")

    def respond(body):
        if stage_of(body):
            return script(body)
        if body["max_tokens"] > 200:
            return Response(400, "maximum context length")
        if "Edit" in body["messages"][0]["content"] or body["messages"][-1]["content"] == "dev 0?":
            return "yes"
        return "yes" if body["max_tokens"] > 150 else completion("Well,", finish_reason="length")

    with ChatServer(respond) as server:
        skill_project(tmp_path, server, questions(7, 8, 2), collect={"k": 1, "max_tokens": 16})
        first, second = (etude(tmp_path, "skill", "improve", "--no-check") for _ in range(2))
    assert (first["promoted"], first["improvement"]["test"]["before"]) == (False, 1)
    assert (second["model_calls"], second["improvement"]) == (0, first["improvement"])


@pytest.mark.slow
def test_a_baseline_in_process_gets_room_too(promoted):
    """Its `yes` takes four tokens."""
    settings = promoted / "etude.toml"
    settings.write_text(settings.read_text().replace("max_tokens = 6", "max_tokens = 2"))
    result = etude(promoted, "compare", "current", "base")
    assert (result["decision"], result["dev"]["before"], result["max_tokens"]) == ("worse", 1, 128)


@pytest.mark.slow
@pytest.mark.parametrize(("solved", "longer", "before"), [(0, 64, 0), (60, 200, 0.3)])
def test_many_cut_off_replies_get_room_only_if_some_of_a_sample_are_right(compare, monkeypatch, solved, longer, before):
    def rambles(task, body):
        return (
            solves(solved)(task) if body["max_tokens"] > 16 else completion("Well", finish_reason="length", usage=None)
        )

    rambles.reads_body = True
    monkeypatch.setattr("etude.models.provider.ModelProvider.is_served", lambda *_: False)  # as if in process
    result = compare(rambles, solves(160), dev=200, collect={"max_tokens": 16})
    given_room = {body["messages"][0]["content"] for body in compare.server.requests if body["max_tokens"] > 16}
    assert (result["decision"], len(given_room), result["dev"]["before"]) == ("better", longer, before)


@pytest.mark.parametrize(("cut_off", "anyway"), [(2, True), (10, False)])
def test_a_long_search_is_spared_only_where_the_cut_off_replies_cannot_matter(cut_off, anyway):
    def summary(outcome, cause=None):
        return AttemptSummary("", "", 0, 0, outcome, cause, None)

    rows = [(task(n), summary("fail", "cut_off" if n < cut_off else "wrong"), summary("pass")) for n in range(20)]
    assert _wins_anyway(SideBySide((), rows), 1e-4) == anyway


@pytest.mark.parametrize(("ended", "right", "in_vain"), [(60, 2, True), (60, 4, False), (40, 0, False)])
def test_the_search_ends_where_many_longer_replies_were_all_but_never_right(ended, right, in_vain):
    def sides(causes):
        summaries = [AttemptSummary("", "", 0, 0, "fail" if cause else "pass", cause, None) for cause in causes]
        return SideBySide((), [(task(n), summary, summary) for n, summary in enumerate(summaries)])

    now = [None] * right + ["wrong"] * (ended - right) + ["cut_off"] * (100 - ended)
    assert _in_vain(sides(["cut_off"] * 100), sides(now)) == in_vain


@pytest.mark.parametrize(
    ("text", "stuck"),
    [
        ("The query returns the name of each city. " * 12, True),
        (" ".join(f"Step {n % 20}: add {n % 20 * 37 % 101} to get {(n % 20) ** 3}." for n in range(40)), True),
        ("x\ufffd\ufffdk\ufffd", True),
        ("首都は\ufffd", False),
        (" ".join(f"Step {n}: add {n * 37 % 101} to get {n**3}." for n in range(60)), False),
    ],
)
def test_a_reply_is_stuck_when_it_repeats_itself_or_is_no_text(text, stuck):
    assert is_stuck(Transcript((), (Message("assistant", text),))) == stuck
