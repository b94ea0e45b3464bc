"""The viewer in headless Chromium."""

import shutil
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from etude.store.store import Store
from tests.eventful import named, with_tools
from tests.projects import etude
from tests.records import attempt

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def page(browser, client):
    """The test fails if a script of the text's ran, the page's own failed, or anything came from elsewhere."""
    faults = []
    with browser.new_context(base_url=client.url) as context:
        page = context.new_page()
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((client.url, "file:")) or faults.append(request.url))
        page.goto(client.link)
        yield page
    assert faults == []


def statuses(folder):
    return [pair["status"] for pair in etude(folder, "pairs", "list")["pairs"]]


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def test_pairs_are_reviewed_from_the_keyboard(page, folder):
    page.goto("/pairs")
    expect(page.locator("ins")).to_have_text("yes")
    for key in "ar":
        press(page, key)
    assert statuses(folder) == ["approved", "rejected", "pending"]
    press(page, "u")
    assert statuses(folder) == ["approved", "pending", "pending"]
    press(page, "r")
    for key in "kuja":
        press(page, key)
    assert statuses(folder) == ["approved", "pending", "approved"]
    press(page, "A")
    expect(page.locator(".notice")).to_contain_text("No pair is pending: 3 approved")
    press(page, "u")
    assert statuses(folder) == ["approved", "pending", "approved"]


def test_a_repair_is_written_and_graded(page, folder):
    page.goto("/repairs")
    page.get_by_role("link", name=named("train-4")).click()
    for reply, said in (("a rare junk reply", "It was not kept"), ("Yes", "It is kept for training")):
        page.get_by_label("Your reply").clear()
        page.get_by_label("Your reply").press_sequentially(reply)
        press(page, "Control+Enter")
        expect(page.get_by_role("status")).to_contain_text(said)
        expect(page.get_by_label("Your reply")).to_have_value(reply)
    assert etude(folder, "repair", "show", named("train-4"))["item"]["source"] == "person"


def test_a_running_run_fills_in_without_a_reload(page, folder):
    page.add_init_script("{ const usual = setTimeout; window.setTimeout = (call, ms) => usual(call, ms / 20); }")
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
    places = ["/runs", "/pairs", f"/attempts/{with_tools(runs['tools'])[0].id}", (folder / "report.html").as_uri()]
    places += [f"/runs/{runs[kind]}" for kind in ("collect", "tools", "improve")]
    for start, link in (("/", ".lead .button"), ("/repairs", "td a"), ("/skills", "main a")):
        page.goto(start)
        places += [start, page.locator(link).first.get_attribute("href")]
    for place in places:
        page.goto(place)
        for scheme, background in (("light", "rgb(245, 245, 242)"), ("dark", "rgb(19, 21, 24)")):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("getComputedStyle(document.body).backgroundColor") == background, place
            assert page.evaluate("document.documentElement.scrollWidth") == 360, place
            assert page.evaluate(CONTRAST) >= 4.5, (place, scheme)
