"""The viewer in headless Chromium."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from threading import Semaphore

import pytest
from playwright.sync_api import expect, sync_playwright

from etude import Project
from etude.store.store import Store
from etude.viewer.app import viewer_app
from tests.documents import DOCUMENTS, indexed
from tests.eventful import WRONG, named, with_tools
from tests.loopback import ChatServer
from tests.projects import etude, invoke, questions, served, write_project
from tests.records import attempt
from tests.serving import listening
from tests.skilled import HELPFUL, Script, skill_project

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def view(browser):
    """The test fails if a script of the text's ran, the page's own failed, or anything came from elsewhere."""
    faults = []

    def view(folder):
        client = stack.enter_context(listening(viewer_app(folder)))
        page = stack.enter_context(browser.new_context(base_url=client.url)).new_page()
        page.add_init_script("{ const usual = setTimeout; window.setTimeout = (call, ms) => usual(call, ms / 20); }")
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((client.url, "file:")) or faults.append(request.url))
        page.goto(client.link)
        return page

    with ExitStack() as stack:
        yield view
    assert faults == []


@pytest.fixture
def page(view, folder):
    return view(folder)


def statuses(folder):
    return [pair["status"] for pair in etude(folder, "pairs", "list")["pairs"]]


def press(page, key):
    page.wait_for_load_state()
    with page.expect_navigation():
        page.keyboard.press(key)


def review(page, keys):
    """Each key is pressed once the page that the one before it leads to is there."""
    for key in keys:
        main = page.query_selector("main")
        page.keyboard.press(key)
        main.wait_for_element_state("hidden")


def test_a_task_is_found_by_a_word_and_has_its_reference_beside_the_reply(page):
    page.get_by_role("searchbox").press_sequentially("train 7")
    press(page, "Enter")
    expect(page.locator(".task")).to_have_text([named("train 7?")])
    page.get_by_role("link", name="Failed").click()
    page.get_by_role("link", name="matching attempts").click()
    page.get_by_role("link", name="Sample 2").click()
    expect(page.locator("h1")).to_contain_text(named("train 7?"))
    page.wait_for_load_state()
    reply, reference = (page.locator(f"#answers {part} pre") for part in (".assistant", ".reference"))
    assert (reply.inner_text(), reference.inner_text()) == (WRONG, "yes")
    assert reply.bounding_box()["y"] == reference.bounding_box()["y"]


def test_undo_takes_back_the_last_decision_wherever_it_is_pressed_and_names_it(page, folder):
    page.goto("/pairs")
    review(page, "j")
    expect(page.locator("ins")).to_have_text("yes")
    review(page, "rakk")  # to the pair that was rejected
    expect(page.locator(".undo")).to_contain_text("approved train 1?")
    review(page, "u")
    expect(page.get_by_role("status")).to_contain_text(re.compile("train 1.*was approved, and is pending again"))
    assert statuses(folder) == ["rejected", "pending", "pending"]
    review(page, "kAuu")
    assert statuses(folder) == ["pending"] * 3


def test_keys_that_outrun_the_page_act_on_the_pair_that_they_lead_to(page, folder):
    page.goto("/pairs")
    review(page, "j")
    held = []
    page.route("**/pairs/*", lambda route: held.append(route), times=1)
    for key in "jrr":
        page.keyboard.press(key)
    assert statuses(folder) == ["pending"] * 3
    while not held:
        page.evaluate("0")
    held[0].continue_()
    expect(page.locator(".undo")).to_contain_text("rejected train 1?")
    review(page, "k")
    assert statuses(folder) == ["pending", "rejected", "pending"]
    page.get_by_role("link", name="Pairs", exact=True).click()
    page.get_by_role("link", name="Rejected 1").click()
    expect(page.locator("td a")).to_have_text([named("train 1?")])
    page.get_by_role("link", name="Retry").click()
    expect(page.locator("main")).to_contain_text("No pair matches")


def test_a_repair_is_written_and_graded(page, folder):
    page.goto("/repairs")
    page.get_by_role("link", name=named("train 4?")).click()
    for reply, said in (("a rare junk reply", "It was not kept"), ("Yes", "It is kept for training")):
        page.get_by_label("Your reply").clear()
        page.get_by_label("Your reply").press_sequentially(reply)
        press(page, "Control+Enter")
        expect(page.get_by_role("status")).to_contain_text(said)
        expect(page.get_by_label("Your reply")).to_have_value(reply)
    stored, methods = etude(folder, "stats")["runs"], []
    page.on("request", lambda request: methods.append(request.method))
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("It is kept for training")
    assert (set(methods), etude(folder, "stats")["runs"]) == ({"GET"}, stored)
    assert etude(folder, "repair", "show", named("train-4"))["item"]["source"] == "person"


def test_a_search_task_is_repaired_by_searching_and_citing(view, tmp_path):
    row = {"id": "t", "prompt": "When was it built?", "reference": "1887", "sources": "a/index.md", "split": "train"}
    indexed(tmp_path, DOCUMENTS)
    with ChatServer(lambda body: "I forget.") as server:
        env = {"corpus": "docs", "hits": 1, "entailment": "none"}
        etude(write_project(tmp_path, [row], model=served(server), tasks={"env": "search"}, env=env), "collect")
    (page := view(tmp_path)).goto("/repair?task=t")
    page.get_by_label("Your reply").fill("<answer>1887</answer>")
    for query in ("lighthouse", "bees"):
        page.get_by_label("query").fill(query)
        with page.expect_navigation():
            page.get_by_label("query").press("Enter")
    for button in ("Take back the last call", "[Source: a/index.md]", "Grade"):
        with page.expect_navigation():
            page.get_by_role("button", name=button).click()
    expect(page.get_by_role("status")).to_contain_text("It is kept for training")
    called, result, reply = etude(tmp_path, "repair", "show", "t")["solution"]["transcript"]["turns"]
    assert (called["tool_calls"][0]["arguments"], "1887" in result["text"]) == ('{"query": "lighthouse"}', True)
    assert reply["text"] == "<answer>1887</answer> [Source: a/index.md]"


def test_a_running_improve_shows_its_stage_and_then_its_result(view, tmp_path, monkeypatch):
    monkeypatch.setattr("etude.project.progress._FIRST_BURST", 1)  # however soon the second reply follows the first
    replies = Semaphore(0)

    def student(system, prompt):
        assert replies.acquire(timeout=60)
        return "yes" if HELPFUL in system else "no"

    def improve():
        with Project(tmp_path) as project:
            return project.improve(method="skill", check=False)

    with ChatServer(Script(student=student)) as server, ThreadPoolExecutor() as thread:
        page = view(skill_project(tmp_path, server, questions(10, 8, 2)))
        done = thread.submit(improve)
        try:
            page.get_by_role("link", name="improve").first.click()
            expect(page.locator(".stage")).to_contain_text(re.compile(r"collect.*: 0 of \d"))
            for count in (1, 2):
                replies.release()
                expect(page.locator(".stage")).to_contain_text(f": {count} of ")
            expect(page.locator(".stage")).to_contain_text(re.compile(r", \d\d:\d\d left"))
            page.locator("main > p code").first.select_text()
        finally:
            replies.release(1000)
        assert done.result().promoted
    expect(page.locator("h2").first).to_have_text("Promoted: 0.0% to 100.0% on 2 test tasks")
    expect(page.locator(".stage, main[data-live]")).to_have_count(0)


def test_the_report_opens_with_the_model_the_verdict_and_the_promoted_edit(page, folder):
    with closing(Store(folder / ".etude")) as store:
        [promoted] = [one for one in store.policies.all() if one.training]
        for number in range(3):
            store.policies.add(replace(promoted.policy, skill=str(number)), replace(promoted.training, edit="Later."))
    etude(folder, "report", folder / "report.html")
    page.goto((folder / "report.html").as_uri())
    for part, text in ((".model", "scripted"), ("h2", "Promoted"), (".added", HELPFUL), (".lead p b", "")):
        expect(page.locator(part).filter(has_text=text).first).to_be_in_viewport()
    expect(page.locator(".evidence").first).to_be_hidden()


def test_a_confusion_leads_to_its_rows(view, tmp_path):
    cases = [("oak", "oak"), ("oak", "elm"), ("oak", "ash"), ("oak", "elm"), ("ash", "elm")]
    rows = [row | {"reference": label} for row, (label, _) in zip(questions(0, 5), cases, strict=True)]
    with ChatServer(lambda body: cases[int(re.search(r"dev (\d)", str(body))[1])][1]) as server:
        tables = {"tasks": {"choices": ["oak", "elm", "ash"]}, "env": {"match": "choice"}}
        etude(write_project(tmp_path, rows, model=served(server), **tables), "eval")
    page = view(tmp_path)
    for link in ("eval on dev", "oak as elm"):
        page.get_by_role("link", name=link).click()
    expect(page.locator(".task")).to_have_text(["dev 1?", "dev 3?"])
    expect(page.locator("article").last).to_contain_text("tasks.jsonl, line 4")


def test_an_objection_is_kept_and_tests_the_grader(page, folder):
    page.goto("/search?words=train+4&outcome=fail")
    page.get_by_role("link", name="Sample").click()
    page.get_by_text("This verdict is wrong").click()
    page.get_by_label("Why").press_sequentially("a jar")
    page.get_by_role("button", name="It should pass").click()
    page.get_by_role("link", name="Verdicts").click()
    expect(page.locator("article")).to_contain_text("a jar")
    assert "should pass, and fails. Your note: a jar" in invoke(folder, "check", status=1).stdout
    page.get_by_role("link", name="Sample").click()
    page.get_by_role("button", name="Withdraw").click()
    expect(page.get_by_text("This verdict is wrong")).to_be_visible()
    assert etude(folder, "check")["objections"] == []


def test_a_running_run_fills_in_without_a_reload(page, folder):
    with closing(Store(folder / ".etude")) as store, store.runs.working_on("collect", {}, print) as run:
        page.goto(f"/runs/{run}")
        page.get_by_text("Settings").click()
        store.attempts.add(attempt("yes", run=run))
        expect(page.locator(".cell.pass")).to_have_count(1)
        store.runs.finish(run, {})
    expect(page.locator("h1 .badge")).to_have_text("done")
    expect(page.locator("main[data-live]")).to_have_count(0)
    expect(page.locator("#settings")).to_have_attribute("open", "")


# The least contrast, as WCAG measures it, between any text and the nearest background behind it.
CONTRAST = """() => {
  const numbers = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (part) => (part <= 10 ? part / 3294 : (part / 269 + 0.0521) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (node) => {
    const colour = numbers(getComputedStyle(node).backgroundColor);
    return colour[3] === 0 ? behind(node.parentElement) : colour;
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  const ratios = [...document.querySelectorAll("body *")].filter(hasText).map(
    (node) => light(numbers(getComputedStyle(node).color)) / light(behind(node)));
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


def test_every_kind_of_page_is_readable_on_a_phone(page, folder, runs):
    page.set_viewport_size({"width": 360, "height": 740})
    etude(folder, "report", folder / "report.html")
    with closing(Store(folder / ".etude")) as store:
        store.objections.put(failed := with_tools(runs["tools"])[0].id, "pass", "word" * 50)
    places = [
        "/runs",
        "/verdicts",
        "/labels",
        f"/runs/{runs['collect']}/misses?name=yes",
        f"/attempts/{failed}",
        (folder / "report.html").as_uri(),
    ]
    places += [f"/runs/{runs[kind]}" for kind in ("collect", "tools", "improve")]
    lists = {"/repairs": "td a", "/pairs": "td a", "/skills": "main a", "/search?words=dev": "article a[href^='/att']"}
    for start, link in {"/": ".lead .button", **lists}.items():
        page.goto(start)
        places += [start, page.locator(link).first.get_attribute("href")]
    for place in places:
        page.goto(place)
        for scheme, background in (("light", "rgb(245, 245, 242)"), ("dark", "rgb(19, 21, 24)")):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("getComputedStyle(document.body).backgroundColor") == background, place
            assert page.evaluate("document.documentElement.scrollWidth") == 360, place
            assert page.evaluate(CONTRAST) >= 4.5, (place, scheme)
