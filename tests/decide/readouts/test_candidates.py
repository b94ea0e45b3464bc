import json

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from scipy.special import expit, softmax
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from etude.core.errors import EtudeError
from tests.deciders import QUESTIONS, STATE, WIDTH, decider_of, numbers

TEAM, REFUND = {"q": QUESTIONS["team"]}, {"q": QUESTIONS["refund"]}
OPTIONS = ["billing: money", "tech", "sales"]


def last_states(folder, texts, model=None):
    words, model = AutoTokenizer.from_pretrained(folder), model or AutoModel.from_pretrained(folder)
    with torch.no_grad():
        return torch.stack([model(**words(text, return_tensors="pt")).last_hidden_state[0, -1] for text in texts])


def test_likelihood_without_the_prior_says_nothing_about_an_empty_state(tiny):
    assert numbers(decider_of(tiny("llama"), readout="option_likelihood").ask("", TEAM)) == pytest.approx([1 / 3] * 3)
    with_prior = decider_of(tiny("llama"), readout="jev_local_options").ask("", TEAM)
    assert numbers(with_prior) != pytest.approx([1 / 3] * 3, abs=0.01)


def test_nli_reads_the_odds_of_entailment_for_a_pair(tiny):
    pairs = AutoTokenizer.from_pretrained(tiny("nli"))(
        [STATE] * 3, [f"Which team? {one}" for one in OPTIONS], padding=True, return_tensors="pt"
    )
    logits = AutoModelForSequenceClassification.from_pretrained(tiny("nli"))(**pairs).logits.detach()
    odds = logits.softmax(-1)[:, 1].logit().softmax(-1).tolist()
    assert numbers(decider_of(tiny("nli"), readout="nli").ask(STATE, TEAM)) == pytest.approx(odds, abs=1e-4)

    theirs = {
        "readout": "nli_entailment",
        "aggregation": {"choice_temperature": 2},
        "loader": {"base_model": tiny("nli")},
    }
    alone = (logits[:, 1] / 2).softmax(-1).tolist()
    assert numbers(decider_of(tiny("nli"), decision=theirs).ask(STATE, TEAM)) == pytest.approx(alone, abs=1e-4)


def test_jev_compatible_keys_shape_the_texts_and_the_noul(tiny):
    theirs = {
        "readout": "sequence_classifier_margin",
        "input": {"state_template": "S:{state}", "tail_template": " Q:{instructions} O:{option}", "max_length": 99},
        "instruction_adapters": {"noul": "Be strict."},
        "instruction_adapter_separator": " ",
        "candidates": {
            "noul": {"no_criteria_options": {"true": "aye", "false": "nay"}, "criterion_template": "[{criterion}]"}
        },
        "aggregation": {"noul_a": 0.5, "noul_b": 1, "confidence": "normalized_entropy"},
        "dtype": "bfloat16",
    }
    texts = [f"S:{STATE} Q:Is a refund wanted? Be strict. O:[{word}]" for word in ("aye", "nay")]
    batch = AutoTokenizer.from_pretrained(tiny("reranker"))(texts, padding=True, return_tensors="pt")
    yes, no = AutoModelForSequenceClassification.from_pretrained(tiny("reranker"))(**batch).logits[:, 0].tolist()
    decision = decider_of(tiny("reranker"), decision=theirs).ask(STATE, REFUND)
    assert numbers(decision) == pytest.approx([expit(0.5 * (yes - no) + 1)], abs=1e-5)


def test_jev_compatible_encoder_decoder_margin_puts_the_state_in_the_decoder(tiny):
    theirs = {
        "readout": "encoder_decoder_margin",
        "encoder": {"document_template": "Document: {document}", "chunk_size": 4},
        "decoder": {"template": "<s>{instruction} {query}"},
        "candidates": {"noul": {"no_criteria_template": "{state}"}},
    }
    decider, words = decider_of(tiny("t5"), decision=theirs), AutoTokenizer.from_pretrained(tiny("t5"))
    texts = [text for option in OPTIONS for text in (f"Document: {option}", f"<s>Which team? {STATE}")]
    assert decider.ask(STATE, TEAM).input_tokens == sum(len(words.encode(text)) for text in texts)
    assert decider.settings().noul_template == "Document: {state}"


def test_a_radial_probe_from_an_npz_file(tiny, tmp_path):
    chance = np.random.default_rng(0)
    mu, sd, anchors, alpha = (
        chance.normal(size=WIDTH),
        chance.uniform(1, 2, WIDTH),
        chance.normal(size=(5, WIDTH)),
        chance.normal(size=5),
    )
    np.savez(tmp_path / "probe.npz", mu=mu, sd=sd, anchors=anchors, alpha=alpha, med=30.0, gamma=2.0, note="text")
    theirs = {
        "readout": "hidden_state_probe",
        "input": {"template": "{query} {candidate}"},
        "probe": {"kind": "rbf", "file": "probe.npz"},
    }
    states = (last_states(tiny("llama"), [f"{STATE} {one}" for one in OPTIONS]).numpy() - mu) / sd
    scores = [
        sum(a * np.exp(-(np.linalg.norm(state - anchor) ** 2) / 60) for a, anchor in zip(alpha, anchors, strict=True))
        for state in states
    ]
    assert numbers(decider_of(tiny("llama"), tmp_path, **theirs).ask(STATE, TEAM)) == pytest.approx(
        softmax(scores), abs=1e-5
    )


def test_a_probe_of_the_state_alone_applies_its_own_calibration(tiny, tmp_path):
    w = np.linspace(-1, 1, WIDTH)
    np.savez(tmp_path / "probe.npz", mu=0 * w, sd=0 * w + 1, w=w, cal_A=0.5, cal_B=0.25, s_mean=1.0, s_std=4.0)
    theirs = {
        "readout": "hidden_state_probe",
        "input": {"mode": "shared_state", "template": "{state}"},
        "probe": {"file": "probe.npz"},
        "output": {"transform": "probe_calibrated_sigmoid"},
    }
    score = last_states(tiny("llama"), [STATE]).numpy() @ w
    answers = decider_of(tiny("llama"), tmp_path, **theirs).ask(STATE, QUESTIONS).answers
    assert [answers["refund"].noul] == pytest.approx(expit(0.5 * (score - 1) / 4 + 0.25), abs=1e-5)
    assert answers["team"].type == "unsupported"


def test_a_scalar_head_on_an_adapted_backbone(tiny, tmp_path):
    backbone = get_peft_model(
        AutoModel.from_pretrained(tiny("llama")), LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    )
    backbone.save_pretrained(tmp_path / "adapter")
    head = torch.nn.Sequential(torch.nn.Linear(WIDTH, 4), torch.nn.GELU(), torch.nn.Linear(4, 1))
    torch.save(head.state_dict(), tmp_path / "head.pt")
    (tmp_path / "t.json").write_text(json.dumps({"t": 0.25}))
    layers = [{"weight": "0.weight", "bias": "0.bias", "activation": "gelu"}, {"weight": "2.weight", "bias": "2.bias"}]
    theirs = {
        "readout": "openjev_scalar_head",
        "loader": {
            "base_model": tiny("llama"),
            "adapter": {"repo": "auto", "subfolder": "adapter"},
            "trust_remote_code": True,
        },
        "artifacts": {
            "head": {"repo": "auto", "file": "head.pt", "layers": layers},
            "calibration": {"file": "t.json", "field": "t"},
        },
    }
    prompt = (
        f"Context:\n{STATE}\n\nQuestion: Is a refund wanted?\nIs the answer to this question yes? Answer Yes or No."
    )
    state = last_states(tiny("llama"), [f"<s>user\n{prompt}</s><s>assistant\n"], backbone)
    decision = decider_of(tmp_path, tmp_path, **theirs).ask(STATE, REFUND)
    assert numbers(decision) == pytest.approx([(head(state) / 0.25).sigmoid().item()], abs=1e-4)

    with pytest.raises(EtudeError, match="missing adapter keys"):  # the layers of a whole model have other names
        decider_of(tiny("llama"), adapter=str(tmp_path / "adapter")).ask(STATE, REFUND)
