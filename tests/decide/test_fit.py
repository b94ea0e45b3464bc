import json
import random
import shutil
from functools import partial

import numpy as np
import pytest
from scipy.special import expit

from etude.core.errors import EtudeError, InputError
from etude.decide.decider import Decider
from etude.decide.evaluation import evaluate
from etude.decide.fit import fit
from etude.decide.labelled import Labelled
from etude.decide.plans import Reading
from etude.decide.questions import Choice, Noul
from etude.decide.readouts.base import Logits, PlannedReadout
from tests.deciders import decider_of
from tests.full_disk import disk_full_beyond

TOPICS = {"billing": "charged twice money", "tech": "card letter word", "sales": "want team Tickets"}
TEAM, BILLING = Choice(instructions="Which team?", criteria=dict.fromkeys(TOPICS)), Noul(instructions="Is it billing?")


def tickets(count, seed, question=TEAM):
    chance, rows = random.Random(seed), []
    for _ in range(count):
        topic = chance.choice(list(TOPICS))
        state = "".join(f" {word}" for word in chance.choices(TOPICS[topic].split(), k=9))
        rows.append(Labelled(state, question, topic if question is TEAM else str(topic == "billing").lower()))
    return rows


@pytest.mark.parametrize(
    ("kind", "method", "question"),
    [
        ("bert", "head", TEAM),
        ("llama", "head", BILLING),
        ("t5", "head", TEAM),
        ("bert", "probe", BILLING),
        ("llama", "probe", BILLING),
        ("t5", "probe", BILLING),
    ],
)
def test_a_fit_learns_and_its_folder_can_be_moved(tiny, tmp_path, kind, method, question):
    model = shutil.copytree(tiny(kind), tmp_path / "here" / "model")
    into = tmp_path / "here" / "registry.json"
    made = fit(decider_of(model), tickets(120, 0, question), name="tickets", into=into, method=method)
    (tmp_path / "here").rename(tmp_path / "there")

    found = evaluate(Decider(tmp_path / "there" / "registry.json"), tickets(60, 1, question), "tickets").metrics
    assert min(made.held_back.accuracy, found.accuracy) > 0.85
    assert found.calibration_error < 0.15


def test_a_probe_compares_options_that_differ_from_row_to_row(tiny, tmp_path):
    def rows(seed):
        chance = random.Random(seed)
        for number in range(60):
            names = [f"{chance.random():.3f} {word}" for word in ("money", "word", "team")[: 2 + number % 2]]
            yield Labelled(
                f"{chance.random()}", Choice(criteria=dict.fromkeys(chance.sample(names, len(names)))), names[0]
            )

    base = decider_of(tiny("llama"), readout="margin", template="{state} {option}", chat=False)
    fit(base, list(rows(0)), name="p", into=tmp_path / "r.json", method="probe")
    assert evaluate(Decider(tmp_path / "r.json"), list(rows(1)), "p").metrics.accuracy > 0.9
    assert Decider(tmp_path / "r.json").settings("p").calibration["choice"].bias == {}


def test_calibration_recovers_the_temperature_and_bias_behind_the_labels(tiny, tmp_path, monkeypatch):
    chance, decider = np.random.default_rng(0), decider_of(tiny("llama"), calibration={"score": {"temperature": 7}})
    margins = chance.normal(0, 6, 3000)
    rows = [Labelled(str(margin), BILLING, str(chance.random() < expit(margin / 4 - 1)).lower()) for margin in margins]
    monkeypatch.setattr(
        decider, "read", lambda some, _: [Reading([Logits(np.array([float(one.state), 0]))], 1) for one in some]
    )
    made = fit(decider, rows, name="c", into=tmp_path / "r.json")

    calibration = Decider(tmp_path / "r.json").settings("c").calibration
    bias = calibration["noul"].bias
    assert (calibration["noul"].temperature, bias["true"] - bias["false"]) == pytest.approx((4, -1), rel=0.15)
    assert calibration["score"].temperature == 7
    assert made.held_back.calibration_error < 0.04 < 0.15 < made.before.calibration_error


def test_rows_of_a_group_are_held_back_together(tiny, tmp_path):
    chance = random.Random(0)
    noise = [(row.state, chance.choice(["true", "false"])) for row in tickets(24, 0)]
    rows = [
        Labelled(f"{state}{'.' * copy}", BILLING, label, group=state) for state, label in noise for copy in range(1, 5)
    ]
    grouped = fit(decider_of(tiny("bert")), rows, name="h", into=tmp_path / "r.json", method="head")
    apart = [Labelled(row.state, row.question, row.label) for row in rows]
    leaky = fit(decider_of(tiny("bert")), apart, name="h", into=tmp_path / "r.json", method="head")
    assert grouped.held_back.accuracy < 0.75 < leaky.held_back.accuracy


@pytest.mark.slow
def test_a_head_refuses_other_questions_and_eval_leaves_out_its_own_rows(tiny, tmp_path):
    rows = [*tickets(30, 0), Labelled("word " * 600, TEAM, "tech")]
    assert fit(decider_of(tiny("bert")), rows, name="h", into=tmp_path / "r.json", method="head").skipped == 1
    fit(Decider(tmp_path / "r.json"), tickets(30, 2), name="again", into=tmp_path / "r.json", model="h")
    decider = Decider(tmp_path / "r.json")

    assert (
        decider.ask(" money", {"q": Choice(criteria={"tech": None, "billing": None})}, "again").answers["q"].choice
        == "billing"
    )
    assert decider.ask(" money", {"q": BILLING}, "h").answers["q"].type == "unsupported"
    with pytest.raises(InputError, match="not fitted for the option 'legal'"):
        decider.ask(" money", {"q": Choice(criteria={"legal": None})}, "h")
    found = evaluate(decider, rows + tickets(5, 1), "h")
    assert (found.metrics.n, found.seen, found.skipped) == (5, 30, 1)
    assert decider.version("h") != decider.version("again")


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (tickets(9, 0), {}, "needs 10 rows"),
        ([row for row in tickets(60, 0) if row.label == "tech"], {}, "every row has the label"),
        (tickets(9, 0) + tickets(9, 0, BILLING), {}, "mix types"),
        (tickets(20, 0), {"method": "lora"}, "no method"),
        (tickets(20, 0), {"name": "../up"}, "must be made of"),
        (tickets(20, 0), {"name": "mine"}, "was not fitted"),
    ],
)
def test_what_cannot_be_fitted_is_refused_and_changes_nothing(tmp_path, rows, options, cause):
    text = json.dumps({"models": {"mine": {"model": "not a model"}}})
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        fit(Decider(tmp_path / "r.json"), rows, into=tmp_path / "r.json", **{"name": "new"} | options)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_a_full_disk_leaves_the_earlier_fit_whole(tiny, tmp_path):
    again = partial(fit, decider_of(tiny("bert")), tickets(30, 0), name="t", into=tmp_path / "r.json", method="head")
    again()
    files = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    with pytest.raises(EtudeError, match="cannot write in"), disk_full_beyond(500):
        again()
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == files


def test_a_registry_that_cannot_be_written_is_refused_before_the_model_is_loaded(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"cannot write .*r\.json"):
        fit(decider_of(tmp_path), tickets(30, 0), name="t", into=tmp_path / "file" / "r.json")


def test_a_head_is_read_in_smaller_batches_when_memory_runs_out(tiny, tmp_path, monkeypatch):
    read = PlannedReadout.read

    def cramped(readout, requests):
        if len(requests) > 10:
            raise RuntimeError("out of memory")
        return read(readout, requests)

    monkeypatch.setattr(PlannedReadout, "read", cramped)
    assert fit(decider_of(tiny("bert")), tickets(30, 0), name="t", into=tmp_path / "r.json", method="head").rows == 30


def test_a_probe_too_large_for_memory_is_refused_before_the_model_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr("etude.decide.fit._MOST_CANDIDATES", 89)
    with pytest.raises(InputError, match="rows times options"):
        fit(decider_of(tmp_path), tickets(30, 0), name="t", into=tmp_path / "r.json", method="probe")
