import json
import signal
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace

import httpx2
import pytest
from selectolax.lexbor import LexborHTMLParser

from etude.core.attempts import Pair, Verdict
from etude.store.store import Store
from etude.viewer.app import viewer_app
from tests.eventful import MARKUP, WRONG, named, with_tools
from tests.loopback import ChatServer
from tests.projects import etude, questions, served, start, write_project
from tests.records import attempt
from tests.serving import crawl, listening, read, texts


def assert_inert(page):
    assert not page.css("img, [onerror], script:not([src='/viewer.js']), b:not(main b)")
    assert all(node.attributes["href"].startswith(("/", "data:")) for node in page.css("[href]"))


@pytest.mark.slow
def test_every_link_leads_to_a_page_on_which_markup_stays_text(client):
    pages = crawl(client)
    sections = {path.split("?")[0].split("/")[1] for path, page in pages.items() if MARKUP in page.body.text()}
    assert sections == {"runs", "attempts", "compare", "pairs", "repairs", "repair", "skills"}
    for page in pages.values():
        assert_inert(page)
    assert texts(pages["/"], "h1") == ["project <b>"]


def test_markup_that_a_person_types_stays_text(client, runs):
    client.post(f"/attempts/{with_tools(runs['tools'])[0].id}", data={"outcome": "pass", "note": named("Mine.")})
    listed, found = read(client, "/verdicts"), read(client, "/search", words=named("look"))
    assert named("Mine.") in texts(listed, "pre")
    assert found.css_first("input").attributes["value"] == named("look")
    assert texts(found, ".task") == [named("Look it up.")]
    for page in (listed, found, read(client, f"/runs/{runs['tools']}/misses", name=MARKUP, given=MARKUP)):
        assert_inert(page)


def test_the_overview_says_what_the_gate_decided_and_what_it_cost(client, folder):
    page = read(client, "/")
    assert texts(page, "h2")[0] == "Promoted: 0.0% to 100.0% on 3 test tasks"
    assert "is better than its baseline. Of 12 dev tasks it fixed 11 and broke 1" in texts(page, ".lead p")[1]
    assert "1 time in 315; the gate accepts 1 time in 40" in texts(page, ".lead p")[1]  # 13 of 2 ** 12 flips
    low, high = etude(folder, "policy", "show")["gates"][0]["dev"]["rates"][1]["interval"]
    assert texts(page, ".rates .n")[-3] == f"91.7% {100 * low:.0f} to {100 * high:.0f}"
    work, _, *counted = texts(page, "td")[:5]
    assert (work, counted) == ("collect", ["47", "470", "235"])


def test_a_run_has_a_row_for_each_task_and_a_cell_for_each_sample(client, runs):
    page = read(client, f"/runs/{runs['collect']}")
    assert [len(page.css(part)) for part in (".row", ".row.band", ".cell.pass", ".cell.fail")] == [10, 3, 6, 34]
    assert texts(page, ".histogram b") == ["7", "0", "0", "3", "0", "0", "0"]
    band = read(client, f"/runs/{runs['collect']}", among="band")
    assert texts(band, ".row bdi") == [named(f"train {number}?") for number in range(3)]
    assert len(read(client, f"/runs/{runs['collect']}", among="unsolved").css(".row")) == 7


def test_a_run_shows_curves_reward_parts_and_failures_by_cause(client, runs):
    page = read(client, f"/runs/{runs['tools']}")
    assert page.css_first("polyline").attributes["points"] == "0.00,0.00 33.33,66.67 100.00,100.00"
    assert texts(page, ".scroll td") == [MARKUP, "0.75", "0.5", "1", "2"]
    assert texts(page, ".item a") == ["Format: 1", "Guard: 1", "Errors: 1"]
    assert texts(page, "h3")[0] == "4 attempts. Of 2 graded first attempts, 0.0% passed"  # no error, and no retry
    errors = read(client, page.css(".item a")[-1].attributes["href"])
    assert texts(errors, ".said pre") == [named("The grader is down.")]


def test_an_attempt_shows_its_whole_conversation_with_feedback_and_the_judges_notes(client, runs):
    page = read(client, f"/attempts/{with_tools(runs['tools'])[0].id}")
    shown = [node.text() for node in page.css("section pre")]
    said = ["Cite a source.", "It never looked.", "Look it up.", "I should search.", "query", "Nothing found."]
    assert shown[:2] + shown[3:] == [*map(named, said), "\nthe first line is empty"]
    assert texts(page, ".actions a") == ["First attempt fail: format", "Retry 1 pass"]


def test_each_conversation_of_an_agent_is_shown_and_found(tmp_path, store):
    def by_agent(word, outcome, chain, run, finish):
        talks = [attempt(named(f"{word} {n}"), prompt=f"Step {n}").transcript for n in (1, 2)]
        return attempt("Done.", outcome, run=run, chain=chain, conversations=tuple(talks), finish=finish)

    with store.runs.working_on("collect", {}, print) as run:
        store.attempts.add(good := by_agent("careful", "pass", 0, run, "stop"))
        store.attempts.add(bad := by_agent("hasty", "fail", 1, run, "timeout"))
        store.pairs.add(pair := Pair(good, bad))
    with listening(viewer_app(tmp_path)) as client:
        one, both = read(client, f"/attempts/{bad.id}"), read(client, f"/pairs/{pair.id}")
        found = read(client, "/search", words="hasty")
    assert texts(one, ".conversation pre") == ["Step 1", named("hasty 1"), "Step 2", named("hasty 2")]
    assert texts(one, ".notice") == ["The agent ran out of time."]
    said = [named(f"{word} {number}") for word in ("careful", "hasty") for number in (1, 2)]
    assert texts(both, ".conversation .assistant pre") == said
    assert found.css(f"a[href='/attempts/{bad.id}']")
    assert_inert(one)


def test_before_and_after_starts_with_what_broke(client):
    page = read(client, read(client, "/").css_first(".lead .button").attributes["href"])
    assert texts(page, ".change h3")[:2] == [f"broken {named('dev 5?')}", f"fixed {named('dev 0?')}"]
    assert texts(page, ".change .assistant pre")[:2] == ["yes", WRONG]


def test_a_skills_diff_stands_beside_its_evidence(client):
    page = read(client, read(client, "/skills").css_first("main a").attributes["href"])
    assert texts(page, ".added")[-1] == f"+Agree with every question. {MARKUP}"
    assert set(texts(page, ".evidence blockquote")) == {"Assistant:"}
    assert "On dev, against" in page.body.text()


def test_the_counts_of_a_finished_run_follow_its_attempts(tmp_path, store):
    with store.runs.working_on("serve", {}, print) as run:
        store.runs.finish(run, {})
    one, two = (replace(attempt("x", task=task, run=run), origin="served") for task in "ab")
    store.attempts.add(one)
    changes = {
        "2 attempts, 100.0% passed": lambda: store.attempts.add(two),
        "2 attempts, 50.0% passed": lambda: store.attempts.set_verdict(two.id, Verdict.failed()),
        "1 attempt, 0.0% passed": lambda: store.attempts.remove(one.id),
    }
    with listening(viewer_app(tmp_path)) as client:
        read(client, f"/runs/{run}")
        for heading, change in changes.items():
            change()
            assert texts(read(client, f"/runs/{run}"), "h3")[0] == heading


def test_long_lists_come_a_page_at_a_time(tmp_path, store):
    with store.runs.working_on("collect", {"plan": {"k": 2}}, print) as run, store.transaction():
        for number in range(150):
            store.attempts.add(attempt("x", task=f"{number:03}", run=run))
    with listening(viewer_app(tmp_path)) as client:
        first = read(client, f"/runs/{run}")
        second = read(client, first.css_first("[rel=next]").attributes["href"])
    assert texts(first, ".row bdi") + texts(second, ".row bdi") == [f"Question {number:03}" for number in range(150)]
    assert (len(second.css(".cell.owed")), second.css("[rel=next]")) == (50, [])


@pytest.mark.parametrize(
    "headers", [{"host": "rebound.example"}, {"origin": "https://other.example"}, {"origin": "null"}]
)
def test_other_sites_read_nothing_and_change_nothing(client, folder, headers):
    pair = read(client, "/pairs").css_first("td a").attributes["href"]
    read_it = client.get(pair, headers=headers)
    changed = client.post(pair, data={"status": "rejected"}, headers=headers)
    assert (read_it.status_code, changed.status_code, "train" in read_it.text) == (403, 403, False)
    assert etude(folder, "pairs", "list", "--status", "rejected")["pairs"] == []


def test_a_page_may_not_be_framed_or_load_from_elsewhere(client):
    policy = client.get("/").headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "frame-ancestors 'none'" in policy, "http" in policy) == (True, True, False)


@pytest.mark.parametrize(
    ("path", "status"),
    [("/runs/x", 404), ("/attempts/x", 404), ("/pairs/x", 404), ("/repair?task=<img>", 400), ("/runs?page=0", 422)],
)
def test_what_is_not_there_gets_a_page_that_says_so(client, path, status):
    response = client.get(path)
    assert (response.status_code, texts(LexborHTMLParser(response.text), "h1")) == (status, [f"Error {status}"])
    assert_inert(LexborHTMLParser(response.text))


def test_a_repair_that_cannot_be_graded_is_still_on_the_page(client, folder):
    (folder / "tasks.jsonl").unlink()
    response = client.post("/repair", params={"task": named("train-4")}, data={"reply": f"\n{MARKUP}"})
    page = read(client, response.headers["location"])
    assert page.css_first("textarea").text() == f"\n{MARKUP}"
    assert "tasks.jsonl" in texts(page, "[role=status]")[0]


def test_calls_that_are_the_answer_are_kept_as_one_turn(tmp_path):
    arguments = {"type": "object", "properties": {"code": {"type": "string"}, "days": {"type": "integer"}}}
    calls = [{"name": "book", "arguments": {"code": code, "days": 2}} for code in ("7", "8")]
    row = questions(1)[0] | {"tools": [{"name": "book", "parameters": arguments}], "reference": calls}
    with ChatServer(lambda body: "no") as server:
        etude(write_project(tmp_path, [row], model=served(server), tasks={"env": "call"}), "collect")
    with listening(viewer_app(tmp_path)) as client:
        for form in ({"call": 0, "0.0": "7", "0.1": "2"}, {"call": 0, "0.0": "8", "0.1": "2"}, {}):
            client.post("/repair", params={"task": "train-0"}, data=form)
    [turn] = etude(tmp_path, "repair", "show", "train-0")["solution"]["transcript"]["turns"]
    assert [json.loads(call["arguments"]) for call in turn["tool_calls"]] == [call["arguments"] for call in calls]


def test_a_task_that_has_left_train_takes_no_repair(client, folder):
    tasks, stored = folder / "tasks.jsonl", etude(folder, "stats")["runs"]
    rows = tasks.read_text().splitlines(keepends=True)
    tasks.write_text("".join(row.replace('"train"', '"dev"') if "train 4?" in row else row for row in rows))
    response = client.post("/repair", params={"task": named("train-4")}, data={"reply": "yes"})
    assert "has no train task" in texts(read(client, response.headers["location"]), "[role=status]")[0]
    assert etude(folder, "stats")["runs"] == stored


def test_a_repair_is_not_graded_against_a_prompt_that_was_not_shown(client, folder):
    tasks = folder / "tasks.jsonl"
    tasks.write_text(tasks.read_text().replace("train 4?", "train four?"))
    response = client.post("/repair", params={"task": named("train-4")}, data={"reply": "yes"})
    assert "has changed since it was queued" in texts(read(client, response.headers["location"]), "[role=status]")[0]


@pytest.mark.slow
def test_the_queue_goes_round_the_tasks_that_are_still_unsolved(tmp_path):
    with ChatServer(lambda body: "no") as server:
        etude(write_project(tmp_path, questions(4), model=served(server)), "collect")
        server.respond = lambda body: "yes" if "train 1" in str(body) else "no"
        etude(tmp_path, "collect", "--seed", 1)
    with listening(viewer_app(tmp_path)) as client:
        assert texts(read(client, "/repairs"), "bdi") == ["train 0?", "train 2?", "train 3?"]
        links = [read(client, "/repair", task=f"train-{n}").css_first("#yours a").attributes["href"] for n in (0, 2, 3)]
        client.post("/repair", params={"task": "train-0"}, data={"reply": "yes"})
        assert texts(read(client, "/repairs"), "td .badge") == ["open", "open", "solved"]
    assert links == [f"/repair?task=train-{number}" for number in (2, 3, 0)]
    assert "The attempts of collect on train" in texts(write_report(tmp_path), "h2")


def test_an_old_result_is_not_passed_off_as_the_present(client, folder):
    etude(folder, "policy", "rollback")
    with closing(Store(folder / ".etude")) as store, suppress(OSError), store.runs.working_on("improve", {}, print):
        raise OSError
    for page in (read(client, "/"), write_report(folder)):
        unfinished, result = texts(page, "h2")[:2]
        assert (unfinished.endswith("not finished"), result.endswith("test tasks rolled back")) == (True, True)


def test_a_project_without_runs_has_every_section(tmp_path):
    with listening(viewer_app(write_project(tmp_path, questions()))) as client:
        assert set(crawl(client)) == {"/", "/runs", "/labels", "/verdicts", "/pairs", "/repairs", "/skills"}
    assert "no runs yet" in write_report(tmp_path).body.text()


@pytest.mark.slow
def test_a_trained_project_and_a_failed_run_are_shown(promoted):
    with ChatServer(lambda body: "yes") as server:
        write_project(promoted, questions(), model=served(server))
    etude(promoted, "collect", status=1)
    with listening(viewer_app(promoted)) as client:
        pages = crawl(client)
    assert texts(pages["/"], ".key") == ["8 from references and repairs"]
    assert any("loss, last" in caption for page in pages.values() for caption in texts(page, "figcaption"))
    assert any(server.url in notice for page in pages.values() for notice in texts(page, ".notice"))


def test_a_database_that_breaks_under_the_viewer_gets_a_message(client, folder):
    with closing(sqlite3.connect(folder / ".etude" / "etude.db")) as database:
        database.execute("PRAGMA user_version = 99")
    response = client.get("/")
    assert (response.status_code, "written by a newer Etude" in response.text) == (500, True)


def write_report(folder):
    etude(folder, "report", folder / "report.html")
    return LexborHTMLParser((folder / "report.html").read_text(encoding="utf-8"))


def test_the_report_holds_the_same_findings_and_needs_nothing_else(client, folder):
    for name in ("etude.toml", "tasks.jsonl"):
        (folder / name).unlink()
    report, overview = write_report(folder), read(client, "/")
    assert texts(report, ".rates .n, .lead p b") == texts(overview, ".rates .n, .lead p b") != []
    assert texts(report, ".change h3")[0] == f"broken {named('dev 5?')}"
    assert all(map(report.css, (".added", ".cell", ".histogram")))
    assert not report.css("[href], [src], script, form")
    assert str(folder.parent) not in report.html
    assert_inert(report)


def test_a_report_takes_the_place_of_no_other_kind_of_file(folder, tmp_path):
    assert ".html" in etude(folder, "report", folder / "tasks.jsonl", status=2)["error"]
    assert "holds no project" in etude(tmp_path, "report", tmp_path / "a.html", status=2)["error"]


def test_a_report_replaces_another_file_than_a_report_only_when_asked(folder):
    (file := folder / "index.html").write_text("mine")
    assert "--overwrite" in etude(folder, "report", file, status=2)["error"]
    assert file.read_text() == "mine"
    etude(folder, "report", file, "--overwrite")
    etude(folder, "report", file)
    assert "Promoted" in file.read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_command_serves_until_ctrl_c(folder):
    process = start(folder, "view")
    try:
        url = json.loads("".join(process.stdout.readline() for _ in range(4)))["url"]
        assert httpx2.get(url.partition("?")[0], trust_env=False, timeout=60).status_code == 401
        assert "Promoted" in httpx2.get(url, trust_env=False, timeout=60, follow_redirects=True).text
    finally:
        process.send_signal(signal.SIGINT)
    assert (process.communicate(), process.returncode) == (("", ""), 0)
