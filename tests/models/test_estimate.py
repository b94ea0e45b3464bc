import re
from types import SimpleNamespace

import pytest

from etude.core.sampling import Budget, Meter
from etude.models import spending
from etude.models.settings import ModelSettings
from etude.models.spending import Call, Estimate, Forecast, Step, price

# Only its price is looked up: $0.15 for a million tokens read, and $0.60 for a million written.
HOSTED = ModelSettings(name="gpt-4o-mini", base_url="https://api.openai.com/v1", concurrency=10)


@pytest.mark.parametrize(
    "change",
    [
        {"base_url": "http://127.0.0.1:8000/v1"},
        {"base_url": "https://localhost/v1"},
        {"base_url": "https://models.example/v1"},
        {"base_url": None},
        {"name": "unheard-of"},
    ],
)
def test_a_price_needs_a_known_host_and_a_known_model(change):
    assert price(HOSTED, 1000, 100) == pytest.approx(0.00021)
    assert price(HOSTED.model_copy(update=change), 1000, 100) is None


def test_an_estimate_sums_what_is_owed():
    hosted, judge = Call(HOSTED, 1000, 100, measured=True), Call(ModelSettings(name="local"), 1, 1, most=3)
    steps = [
        Step("collect", 1200, [hosted, judge], retries=1, pace=3, made={"run": 200}),
        Step("repair", 0, [hosted], possible=7),
        Step("gate", 500, [hosted]),
    ]
    assert Estimate.of(steps).sentences() == (
        "Work ahead: 2,500 model calls (2000 collect, 500 gate), or up to 8,507 with every retry and turn. "
        "About 6 min at the pace of an earlier run. About $0.32 for gpt-4o-mini at list prices."
    )


def test_the_cost_is_told_at_the_limit_first_and_then_by_the_first_replies(heard):
    meter = Meter(HOSTED.name, Budget())
    Forecast(meter.budget, heard).begin("eval", lambda: [Step("eval", 10_000, [Call(HOSTED, 1000, 1000)])])
    assert heard.notes[0].endswith("$7.50 for gpt-4o-mini at list prices, if every reply is as long as it may be.")
    for _ in range(30):
        meter.spend()
        meter.replied(1000, 100)
    [_, later] = heard.notes
    assert later.startswith("At the pace of the first 10 replies, the other 9,990 take about")
    assert later.endswith("$2.10 for gpt-4o-mini at list prices.")


@pytest.mark.parametrize(
    ("ends", "true"),
    [([20 + reply / 5 for reply in range(64)], 200), ([16] * 64, 250)],
    ids=["a stream after a long wait", "batches that end at once"],
)
def test_the_first_replies_in_process_tell_the_time_within_a_factor_of_two(heard, monkeypatch, ends, true):
    now, meter = -100, Meter("local", Budget())
    monkeypatch.setattr(spending, "time", SimpleNamespace(monotonic=lambda: now))
    Forecast(meter.budget, heard).begin("eval", lambda: [Step("eval", 1064, [Call(ModelSettings(name="local"), 9, 9)])])
    now = 0  # the model is loaded
    meter.spend(256)
    for now in ends:  # noqa: B007
        meter.replied(9, 9)
    minutes = re.fullmatch(r".* the other 1,000 take about (\d+) min\.", heard.notes[1])[1]
    assert round(true / 120) <= int(minutes) <= true / 30
