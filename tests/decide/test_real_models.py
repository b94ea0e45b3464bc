"""Each kind of network, with trained weights."""

from functools import cache

import pytest

from etude.decide.decider import Decider
from etude.decide.fit import fit
from etude.decide.labelled import Labelled
from etude.decide.questions import Choice
from etude.decide.readouts import base
from tests.deciders import QUESTIONS, decider_of, numbers

pytestmark = pytest.mark.real_model

TOPIC = Choice(instructions="What is the text about?", criteria=dict.fromkeys(["football", "cooking", "astronomy"]))
TEXTS = {
    "football": "The striker scored two goals, and his team won the match.",
    "cooking": "Fry the onions in butter, then add the rice and stir in the stock.",
    "astronomy": "The telescope found a new planet that orbits a distant star.",
}


@pytest.fixture(scope="module", autouse=True)
def loaded_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "load_network", cache(base.load_network))
        yield


@pytest.mark.parametrize(
    ("model", "readout"),
    [
        ("google/flan-t5-small", "label_logits"),
        ("google/flan-t5-small", "margin"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "option_likelihood"),
        ("cross-encoder/nli-deberta-v3-xsmall", "nli"),
    ],
)
def test_a_trained_model_tells_topics_apart(model, readout):
    decider = decider_of(model, readout=readout)
    assert [decider.ask(text, {"q": TOPIC}).answers["q"].choice for text in TEXTS.values()] == list(TEXTS)


def test_shared_passes_of_a_trained_causal_model_equal_separate_ones():
    decider, state = decider_of("HuggingFaceTB/SmolLM2-135M-Instruct"), " ".join(TEXTS.values())
    alone = [share for question in QUESTIONS.values() for share in numbers(decider.ask(state, {"q": question}))]
    assert numbers(decider.ask(state, QUESTIONS)) == pytest.approx(alone, abs=1e-4)


def test_a_trained_cross_encoder_rewards_the_reply_that_answers():
    decider = decider_of("cross-encoder/ms-marco-MiniLM-L6-v2", readout="classifier")
    right, wrong = decider.rewards([("Who won the match?", TEXTS[topic]) for topic in ("football", "cooking")])
    assert right.value > wrong.value + 3


def test_a_head_on_a_trained_encoder_carries_over_to_new_words(tmp_path):
    words = {
        "football": "goal referee penalty stadium",
        "cooking": "oven recipe sauce garlic",
        "astronomy": "galaxy comet moon nebula",
    }
    rows = [Labelled(word, TOPIC, topic) for topic, some in words.items() for word in some.split()]
    fit(decider_of("sentence-transformers/all-MiniLM-L6-v2"), rows, name="h", into=tmp_path / "r.json", method="head")
    decider = Decider(tmp_path / "r.json")
    assert [decider.ask(text, {"q": TOPIC}, "h").answers["q"].choice for text in TEXTS.values()] == list(TEXTS)
