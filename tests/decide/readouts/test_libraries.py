"""Each library's real code, on random weights. A test is skipped where its extra is not installed."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file
from transformers import BertConfig, ModernBertConfig

from etude.core.errors import InputError
from etude.decide.questions import TooLongError
from tests.deciders import QUESTIONS, STATE, WIDTH, decider_of, numbers, tokenizer

TEAM = {"q": QUESTIONS["team"]}
SHAPE = {
    "hidden_size": 64,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}

OWN_CODE = """
from transformers import LlamaForCausalLM

class Predicting(LlamaForCausalLM):
    def predict(self, *, state, instructions, candidates, decision_type, seed, row_id):
        return {"probabilities": [len(one["label"] + one["description"]) + seed for one in candidates]}
"""


def test_a_checkpoints_own_predict_runs_only_when_trusted(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "own")
    (folder / "own_code.py").write_text(OWN_CODE)
    config = json.loads((folder / "config.json").read_text()) | {
        "auto_map": {"AutoModelForCausalLM": "own_code.Predicting"}
    }
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="trust_remote_code"):
        decider_of(folder, readout="bosun_decision_tokens").ask(STATE, TEAM)
    decision = decider_of(folder, readout="bosun_decision_tokens", trust_remote_code=True, seed=1).ask(STATE, TEAM)
    assert numbers(decision) == pytest.approx([13 / 24, 5 / 24, 6 / 24])

    names = ["z" * length for length in range(1, 13)]
    narrow = decider_of(folder, readout="predict", trust_remote_code=True, window=60)
    chunked = narrow.ask(STATE, {"q": {"type": "choice", "criteria": dict.fromkeys(names)}})
    assert numbers(chunked) == pytest.approx([len(name) / 78 for name in names])
    assert chunked.input_tokens > 120


@pytest.mark.parametrize("prompt_first", [True, False])
def test_gliclass_agrees_with_its_own_pipeline(tmp_path, prompt_first):
    gliclass = pytest.importorskip("gliclass")
    words = tokenizer(framed=True)
    label, separator = words.convert_tokens_to_ids(["<<LABEL>>", "<<SEP>>"])
    config = gliclass.GLiClassModelConfig(
        encoder_config=BertConfig(vocab_size=len(words), **SHAPE).to_dict(),
        encoder_model="bert",
        class_token_index=label,
        text_token_index=separator,
        vocab_size=len(words),
        prompt_first=prompt_first,
        initializer_range=0.08,
    )
    torch.manual_seed(0)
    model = gliclass.GLiClassModel(config).eval()
    model.save_pretrained(tmp_path)
    words.model_input_names = ["input_ids", "attention_mask"]
    words.save_pretrained(tmp_path)
    pipeline = gliclass.ZeroShotClassificationPipeline(model, words, device="cpu", progress_bar=False)
    [scores] = pipeline(STATE, ["billing: money", "tech", "sales"], threshold=0)
    logits = torch.tensor([one["score"] for one in scores]).logit()

    (tmp_path / "t.json").write_text(json.dumps({"temperature": 9, "per_k": {"3": 2}}))
    decider = decider_of(tmp_path, tmp_path, readout="gliclass", template="{state}", temperature_file="t.json")
    assert numbers(decider.ask(STATE, TEAM)) == pytest.approx((logits / 2).softmax(0).tolist(), abs=1e-4)
    many = {"q": {"type": "choice", "criteria": dict.fromkeys(map(str, range(60)))}}
    assert len(numbers(decider_of(tmp_path, readout="gliclass_calibrated").ask(STATE, QUESTIONS | many))) == 67


def test_gliner2_agrees_with_its_own_classifier(tiny, tmp_path):
    gliner2 = pytest.importorskip("gliner2")
    from gliner2.classification import ClassificationSchema, Classifier
    from gliner2.models.span.model import SpanExtractorModel

    config = gliner2.ExtractorConfig(model_name=tiny("bert"), max_width=4, counting_layer="count_lstm")
    SpanExtractorModel(config).save_pretrained(tmp_path)
    schema = ClassificationSchema().single(
        "decision", {"billing": "money", "tech": None, "sales": None}, instruction="Which team?"
    )
    scores = Classifier.from_pretrained(str(tmp_path)).eval().score(STATE, schema)

    decider = decider_of(tmp_path, readout="gliner2_multilabel")
    assert numbers(decider.ask(STATE, TEAM)) == pytest.approx(
        [scores.probability("decision", name) for name in TEAM["q"]["criteria"]], abs=1e-5
    )
    brackets = {"q": {"type": "choice", "instructions": "Which (if any)?", "criteria": {"a (b)": None, "[L]": None}}}
    assert len(numbers(decider.ask(STATE, QUESTIONS | brackets))) == 9


def test_laya_agrees_with_its_own_agent_and_cuts_no_state(tmp_path):
    laya = pytest.importorskip("laya")
    from laya.common import build_model

    words = tokenizer(framed=True)
    words.add_special_tokens({"cls_token": "<s>", "sep_token": "</s>", "mask_token": "<option>"})
    words.save_pretrained(tmp_path / "tokenizer")
    ids = {"pad_token_id": 0, "bos_token_id": 1, "cls_token_id": 1, "eos_token_id": 2, "sep_token_id": 2}
    ModernBertConfig(vocab_size=len(words), **SHAPE, **ids).save_pretrained(tmp_path / "encoder")
    config = {
        "encoder": str(tmp_path / "encoder"),
        "head_layers": 1,
        "max_len": 200,
        "head_max_len": 100,
        "act_costs": {},
    }
    (tmp_path / "rl_agent_config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    shapes = build_model(config, str(tmp_path / "encoder")).state_dict()
    save_file({name: torch.randn(one.shape) / 2 for name, one in shapes.items()}, tmp_path / "model.safetensors")
    own = laya.load(str(tmp_path), device="cpu").system_one(STATE, QUESTIONS)["answers"]

    decider = decider_of(tmp_path, readout="laya_native")
    expected = [own["refund"]["noul"], *own["team"]["probabilities"].values(), *own["anger"]["probabilities"].values()]
    assert numbers(decider.ask(STATE, QUESTIONS)) == pytest.approx(expected, abs=1e-3)
    alike = {"type": "choice", "criteria": dict.fromkeys(f"my money back word {number}" for number in range(40))}
    assert len(set(numbers(decider.ask(STATE, {"q": alike})))) > 30
    with pytest.raises(TooLongError):  # the texts fit, but not with Laya's own tokens
        decider.ask(" word" * 180, TEAM)
