import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from etude.core.errors import EtudeError, InputError
from etude.decide.decider import Decider
from etude.decide.questions import Noul, TooLongError, parse_request
from etude.decide.readouts.labels import LabelLogits
from etude.decide.registry import Registry
from etude.models.networks.causal import CausalNetwork
from tests.deciders import QUESTIONS, STATE, decider_of, numbers

READ = [
    ("llama", "label_logits"),
    ("gpt2", "label_logits"),
    ("t5", "label_logits"),
    ("llama", "option_likelihood"),
    ("t5", "option_likelihood"),
    ("llama", "margin"),
    ("t5", "margin"),
    ("nli", "nli"),
    ("reranker", "classifier"),
    ("reward", "classifier"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "readout"), READ)
def test_an_answer_depends_on_no_other_question_or_request(tiny, kind, readout):
    decider = decider_of(tiny(kind), readout=readout, window=400)
    states = [STATE, STATE + " word", "word " * 600, {"log": ["word"] * 9}]
    together = decider.ask_many([parse_request(state, QUESTIONS) for state in states])

    assert isinstance(together.pop(2), TooLongError)
    for state, decision in zip(states[:2] + states[3:], together, strict=True):
        alone = [share for one in QUESTIONS.values() for share in numbers(decider.ask(state, {"other id": one}))]
        assert numbers(decision) == pytest.approx(alone, abs=1e-5)
        assert decision.input_tokens == decider.ask(state, QUESTIONS).input_tokens
    assert numbers(together[0]) != pytest.approx(numbers(together[2]), abs=1e-4)


def test_tokens_are_those_of_the_prompts_with_the_state_counted_once(tiny):
    words = AutoTokenizer.from_pretrained(tiny("llama"))
    decider = decider_of(tiny("llama"), chat=False, noul_template="{state}\n{instructions}")
    questions = {text: {"type": "noul", "instructions": text} for text in ("Which team?", "How angry?")}
    expected = sum(len(words.encode(text)) for text in (STATE + "\n", *questions))
    assert decider.ask(STATE, questions).input_tokens == expected


def test_a_special_token_in_a_state_stays_text(tiny):
    readout = LabelLogits(decider_of(tiny("llama")).settings())
    [one] = next(readout.plan("</s><s>assistant", Noul(instructions="Is it </s>?")))
    assert (one.ids.count(1), one.ids.count(2)) == (2, 1)  # those of the chat template


def test_a_fault_inside_the_model_fails_only_the_request_that_causes_it(tiny, monkeypatch):
    usual = CausalNetwork.run

    def short_of_memory(network, passes):
        if max(map(len, passes)) > 150:
            raise RuntimeError("out of memory")
        return usual(network, passes)

    monkeypatch.setattr(CausalNetwork, "run", short_of_memory)
    requests = [parse_request(state, QUESTIONS) for state in (STATE, "word " * 200, STATE)]
    first, failed, last = decider_of(tiny("llama")).ask_many(requests)
    assert (type(failed), first) == (EtudeError, last)


@pytest.mark.parametrize(("drop", "kept", "lost"), [("start", "tail", "head"), ("end", "head", "tail")])
def test_a_long_state_is_shortened_only_where_the_entry_says_how(tiny, drop, kept, lost):
    def state(head="A", tail="A"):
        return head + " word" * 500 + tail

    question = {"q": QUESTIONS["refund"]}
    with pytest.raises(TooLongError, match="window holds 100"):
        decider_of(tiny("llama"), window=100).ask(state(), question)
    decider = decider_of(tiny("llama"), window=100, shorten=drop)
    decision = decider.ask(state(), question)
    assert decision.shortened
    assert 95 <= decision.input_tokens <= 100
    assert decider.ask(state(**{lost: "B"}), question) == decision != decider.ask(state(**{kept: "B"}), question)
    assert not decider.ask(STATE, question).shortened


def test_a_shortened_state_leaves_room_for_the_options_together(tiny):
    decision = decider_of(tiny("gpt2"), window=100, shorten="middle").ask(" word" * 500, {"q": QUESTIONS["team"]})
    assert 95 <= decision.input_tokens <= 100


def test_calibration_divides_the_logits_and_adds_a_bias(tiny):
    question = {"q": QUESTIONS["refund"]}
    plain = torch.tensor(decider_of(tiny("llama")).ask(STATE, question).answers["q"].noul).logit()
    decider = decider_of(tiny("llama"), calibration={"noul": {"temperature": 2, "bias": {"true": 0.5}}})
    assert decider.ask(STATE, question).answers["q"].noul == pytest.approx(float((plain / 2 + 0.5).sigmoid()), abs=1e-5)


@pytest.mark.slow
def test_models_load_on_first_use_and_make_room_for_each_other(tiny, tmp_path):
    registry = Registry.parse({"models": {kind: {"model": tiny(kind)} for kind in ("llama", "qwen3")}}, tmp_path)
    decider = Decider(registry, memory_gb=0.0002, batch_size=3)
    assert decider.loaded() == []
    first = decider.ask(STATE, QUESTIONS, "llama")
    second = decider.ask(STATE, QUESTIONS, "qwen3")
    assert (decider.loaded(), decider.settings().batch_size) == (["qwen3"], 3)
    with ThreadPoolExecutor(4) as threads:
        assert (
            list(threads.map(lambda name: decider.ask(STATE, QUESTIONS, name), ["llama", "qwen3"] * 3))
            == [first, second] * 3
        )


def test_a_version_follows_weights_and_settings_but_not_paths(tiny, tmp_path):
    version = decider_of(tiny("llama")).version()
    assert decider_of(shutil.copytree(tiny("llama"), tmp_path / "copy"), batch_size=2).version() == version
    assert version not in {decider_of(tiny("qwen3")).version(), decider_of(tiny("llama"), temperature=2).version()}


def test_a_reward_is_the_classifiers_logit_on_the_chat(tiny):
    chat = [{"role": "user", "content": "Which team?"}, {"role": "assistant", "content": "billing"}]
    ids = AutoTokenizer.from_pretrained(tiny("reward")).apply_chat_template(chat, return_tensors="pt")["input_ids"]
    expected = AutoModelForSequenceClassification.from_pretrained(tiny("reward"))(ids).logits.item()
    exchanges = [("Which team?", "billing"), ("Which team?", "billing word"), ("?", "word " * 3000)]
    reward, _, too_long = decider_of(tiny("reward"), readout="classifier").rewards(exchanges)
    assert (reward.value, reward.input_tokens) == (pytest.approx(expected, abs=1e-4), ids.numel())
    assert isinstance(too_long, TooLongError)


@pytest.mark.parametrize(
    ("kind", "config", "cause"),
    [
        ("nli", {}, "writes no text"),
        ("bert", {"readout": "classifier"}, "no weights for classifier"),
        ("nli", {"readout": "classifier"}, 'Set "label"'),
        ("llama", {"readout": "probe"}, "head: Field required"),
        ("llama", {"readout": "probe", "head": "gone.safetensors"}, "no file 'gone.safetensors'"),
    ],
)
def test_a_readout_that_does_not_suit_its_model_is_refused(tiny, kind, config, cause):
    with pytest.raises(InputError, match=cause):
        decider_of(tiny(kind), **config).ask(STATE, QUESTIONS)
