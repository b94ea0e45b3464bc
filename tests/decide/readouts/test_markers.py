import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

from tests.deciders import QUESTIONS, STATE, WIDTH, decider_of, numbers

MARKERS = {
    "state_token": "<state>",
    "question_token": "<question>",
    "option_start": "<option>",
    "option_end": "</option>",
    "decision_token": "<decide>",
}


@pytest.fixture
def head(tmp_path):
    torch.manual_seed(0)
    shapes = {"head.q.weight": (8, WIDTH), "head.q.bias": (8,), "head.k.weight": (8, WIDTH)}
    arrays = {name: torch.randn(shape) / 4 for name, shape in shapes.items()}
    save_file(arrays, tmp_path / "head.safetensors")
    return arrays


def choice(*names):
    return {"q": {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(names)}}


def test_the_order_of_options_cannot_matter_to_a_pointer(tiny, tmp_path, head):
    decider = decider_of(tiny("qwen2"), tmp_path, readout="pointer", head="head.safetensors", markers=MARKERS)
    forward, backward = (
        decider.ask(STATE, choice(*names)).answers["q"].probabilities
        for names in (["billing word", "tech", "sales"], ["sales", "tech", "billing word"])
    )
    assert forward == pytest.approx(backward, abs=1e-5)
    assert max(forward.values()) - min(forward.values()) > 0.01


def test_a_pointer_multiplies_the_last_tokens_query_with_each_options_key(tiny, tmp_path, head):
    theirs = {"readout": "pointer_head", "backbone": tiny("llama"), "head_path": "head.safetensors", "packing": MARKERS}
    decider, words = decider_of(tiny("llama"), tmp_path, **theirs), AutoTokenizer.from_pretrained(tiny("llama"))
    ids = words.encode(
        f"<state>{STATE}<question>Is a refund wanted?<option>false</option><option>true</option><decide>"
    )
    (first, second), ends = (
        [at for at, id in enumerate(ids) if id == words.encode(name)[0]] for name in ("<option>", "</option>")
    )
    visible = torch.ones(len(ids), len(ids), dtype=torch.bool).tril()
    visible[second:-1, first:second] = False
    states = AutoModel.from_pretrained(tiny("llama"))(torch.tensor([ids]), visible[None, None]).last_hidden_state[0]
    logits = (
        states[ends] @ head["head.k.weight"].T @ (head["head.q.weight"] @ states[-1] + head["head.q.bias"]) / 8**0.5
    )
    assert numbers(decider.ask(STATE, {"q": QUESTIONS["refund"]})) == pytest.approx(
        [logits.softmax(0)[1].item()], abs=1e-4
    )


def test_a_span_head_scores_the_mean_state_of_each_options_text(tiny, tmp_path):
    layer = torch.nn.Linear(WIDTH, 1)
    torch.save(
        {"hidden_size": WIDTH, "state_dict": {f"scorer.{name}": value for name, value in layer.state_dict().items()}},
        tmp_path / "head.pt",
    )
    theirs = {"readout": "semantic_option_head", "artifacts": {"head": {"file": "head.pt"}}, "trust_remote_code": True}
    decider, words = decider_of(tiny("llama"), tmp_path, **theirs), AutoTokenizer.from_pretrained(tiny("llama"))
    parts = [
        words.encode(text)
        for text in (f"State: {STATE}\nQuestion: Which team?\nOptions:", "\nA.", " billing word", "\nB.", " tech")
    ]
    states = AutoModel.from_pretrained(tiny("llama"))(
        torch.tensor([[id for part in parts for id in part]])
    ).last_hidden_state[0]
    spans = states.split(list(map(len, parts)))
    expected = torch.cat([layer(spans[index].mean(0)) for index in (2, 4)]).softmax(0).tolist()
    assert numbers(decider.ask(STATE, choice("billing word", "tech"))) == pytest.approx(expected, abs=1e-5)
    assert len(numbers(decider.ask(STATE, choice(*map(str, range(60)))))) == 60
