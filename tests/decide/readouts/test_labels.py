import re

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from etude.core.errors import InputError
from etude.decide.questions import TooLongError, parse_request
from etude.decide.readouts.labels import Lettering, Wording
from etude.models.networks.passes import Calls, Output
from tests.deciders import QUESTIONS, STATE, decider_of, numbers


class Scripted(Lettering):
    """Finds an option as likely as the number in it, and the first one `favour` likelier. A character is a token."""

    def __init__(self, window=None, favour=0, **wording):
        super().__init__(Wording(model="m", backend="", readout="", **wording))
        self.window, self.favour, self.network = window, favour, Calls()

    def ask(self, prompt, labels):
        self.check_length(len(prompt))
        shown = [float(number) for number in re.findall(r"\d+", prompt)]
        values = [*shown, 0] if labels[0] == "yes" else [shown[0] + self.favour, *shown[1:]]
        return lambda: Output(np.array(values), len(prompt))

    def logits_for(self, names, state="state"):
        [reading] = self.read([parse_request(state, {"q": {"type": "choice", "criteria": dict.fromkeys(names)}})])
        if isinstance(reading, Exception):
            raise reading
        return reading.results[0].values - reading.results[0].values.min()


@pytest.mark.parametrize("window", [None, 400, 150, 90])
@pytest.mark.parametrize("count", [1, 2, 3, 27, 255])
def test_options_in_chunks_keep_their_distances(count, window):
    worth = np.random.default_rng(count).permutation(count)
    names = [f"an option that is worth {number}" for number in worth]
    assert Scripted(window).logits_for(names).tolist() == worth.tolist()


def test_a_request_is_refused_only_when_one_option_does_not_fit():
    names, just_one = ["1", "22"], len("state\n\nQuestion:  22?\nAnswer yes or no:")
    assert Scripted(just_one).logits_for(names).tolist() == [0, 21]
    with pytest.raises(TooLongError):
        Scripted(just_one - 1).logits_for(names)


@pytest.mark.parametrize(
    ("orders", "expected"), [("given", [5, 0, 1]), ("reversed", [2, 0, 4]), ("rotated", [0, 1, 2])]
)
def test_averaging_over_orders_takes_out_a_liking_for_one_place(orders, expected):
    assert Scripted(favour=6, orders=orders).logits_for(["1", "2", "3"]).tolist() == expected


def test_a_label_is_as_likely_as_its_spellings_together(tiny):
    words, model = AutoTokenizer.from_pretrained(tiny("llama")), AutoModelForCausalLM.from_pretrained(tiny("llama"))
    prompt = (
        f"{STATE}\n\nQuestion: Which team?\nOptions:\nA. billing: money\nB. tech\nC. sales\nAnswer with one letter:"
    )
    ids = words.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)["input_ids"]
    after = model(torch.tensor([ids])).logits[0, -1].softmax(-1).detach()
    shares = np.array(
        [
            sum(after[one[0]] for text in (letter, f" {letter}") if len(one := words.encode(text)) == 1)
            for letter in "ABC"
        ]
    )
    decision = decider_of(tiny("llama")).ask(STATE, {"q": QUESTIONS["team"]})
    assert numbers(decision) == pytest.approx(shares / shares.sum(), abs=1e-5)


def test_a_fixed_table_of_tokens_replaces_the_letters(tiny):
    config = {"decision.prompt_template": "{state}{question_name}", "decision.tokens": {"true": 40, "false": 41}}
    decider = decider_of(tiny("gpt2"), **config)
    ids = AutoTokenizer.from_pretrained(tiny("gpt2"))(STATE, return_tensors="pt")["input_ids"]
    expected = AutoModelForCausalLM.from_pretrained(tiny("gpt2"))(ids).logits[0, -1, [40, 41]].softmax(-1)[0].item()
    assert numbers(decider.ask(STATE, {"q": QUESTIONS["refund"]})) == pytest.approx([expected], abs=1e-5)
    with pytest.raises(InputError, match="no label 'billing'"):
        decider.ask(STATE, QUESTIONS)
