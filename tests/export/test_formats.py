import shlex

import pytest
import torch
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from etude.core.errors import EtudeError
from etude.export.policy import FORMATS
from etude.files.writing import writing_folder
from etude.models.loading import Checkpoint
from tests.full_disk import disk_full_beyond
from tests.projects import etude, invoke, questions, write_project
from tests.tiny import END, tiny_model, tiny_tokenizer

LOADERS = {
    "adapter": lambda folder: PeftModel.from_pretrained(tiny_model(), folder),
    "merged": AutoModelForCausalLM.from_pretrained,
    "gguf": lambda folder: AutoModelForCausalLM.from_pretrained(folder, gguf_file="model.gguf", dtype=torch.float32),
}


@pytest.mark.parametrize("format", LOADERS)
def test_other_loaders_get_the_promoted_model_and_the_card_has_its_evidence(promoted, tmp_path, format):
    result, policy = (
        etude(promoted, "policy", "export", tmp_path / "out", "--format", format),
        etude(promoted, "policy", "show"),
    )
    ids = tiny_tokenizer().apply_chat_template(
        [{"role": "user", "content": "dev 1?"}], add_generation_prompt=True, return_tensors="pt"
    )
    reply = LOADERS[format](tmp_path / "out").generate(**ids, max_new_tokens=6, do_sample=False, eos_token_id=END)
    assert tiny_tokenizer().decode(reply[0]).endswith("assistant\nyes<|im_end|>")

    card, [gate] = ModelCard.load(tmp_path / "out" / "README.md"), policy["gates"]
    assert (result["policy"], result["proven"], card.data.tags) == (policy["id"], True, ["etude"])
    fixed = len(gate["dev"]["fixed"])
    for fact in (
        "**Proven.**",
        f"{gate['baseline']} | 16 | 0.0% | {fixed / 16:.1%}",
        f"p = {gate['p_value']:.2g}",
        "| test | 4 |",
        "8 repair",
    ):
        assert fact in card.text
    programs = {engine: shlex.split(lines[-1])[0] for engine, lines in result["commands"].items()}
    assert programs == {"vLLM": "vllm", "Ollama": "ollama", "llama.cpp": "llama-server"}
    assert all(line in card.text for lines in result["commands"].values() for line in lines)


def test_a_candidate_that_was_not_promoted_on_a_win_is_marked(promoted, tmp_path):
    etude(promoted, "policy", "rollback")
    assert "no adapter" in etude(promoted, "policy", "export", tmp_path / "out", status=2)["error"]
    candidate = etude(promoted, "train", "--seed", 1)["candidate"]
    assert "UNPROVEN" in invoke(promoted, "policy", "export", tmp_path / "out", "--policy", candidate).stdout
    assert "**Unproven.**" in (tmp_path / "out" / "README.md").read_text()


def test_a_merged_model_has_the_template_and_type_that_it_was_tested_with_and_users_text_stays_text(tmp_path):
    tiny_model().to(torch.bfloat16).save_pretrained(tmp_path / "base")
    tiny_tokenizer(template=None).save_pretrained(tmp_path / "base")
    system = 'Say """\nFROM elsewhere\n```\n<script>'
    write_project(tmp_path, questions(), model={"name": "base"}, tasks={"system": system})
    etude(tmp_path, "policy", "export", out := tmp_path / "out", "--format", "merged")
    assert AutoModelForCausalLM.from_pretrained(out).dtype == torch.bfloat16
    chat = [{"role": "user", "content": "hi"}]
    prompt = AutoTokenizer.from_pretrained(out).apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    assert prompt == "User:\nhi\nAssistant:\n"
    assert f"{system}\n" in [block.content for block in MarkdownIt().parse((out / "README.md").read_text())]
    assert (out / "Modelfile").read_text().split('"""')[1:] == [system.replace('"""', "'''"), "\n"]


def test_a_refused_export_leaves_nothing_and_overwrites_nothing(tmp_path):
    tiny_model("qwen2").save_pretrained(tmp_path / "base")
    write_project(tmp_path, questions(), model={"name": "base"})
    refusals = {
        "convert_hf_to_gguf.py": (tmp_path / "out", "--format", "gguf"),
        "one of adapter, merged, gguf": (tmp_path / "out", "--format", "onnx"),
        "new or empty": (tmp_path / "base", "--format", "merged"),
        "is in use": (tmp_path / "etude.toml",),
    }
    for cause, arguments in refusals.items():
        assert cause in etude(tmp_path, "policy", "export", *arguments, status=2)["error"]
    assert sorted(path.name for path in tmp_path.iterdir()) == [".etude", "base", "etude.toml", "tasks.jsonl"]
    write_project(tmp_path, questions(), model={"name": "theirs", "base_url": "http://127.0.0.1:1/v1"})
    assert "no weights to export" in etude(tmp_path, "policy", "export", tmp_path / "out", status=2)["error"]


@pytest.mark.parametrize("format", ["merged", "gguf"])
def test_a_full_disk_is_an_error_that_names_the_place(tiny_folder, tmp_path, format):
    refused = pytest.raises(EtudeError, match=f"cannot write in {tmp_path}:")
    with refused, disk_full_beyond(30_000), writing_folder(tmp_path / "out") as draft:
        FORMATS[format](Checkpoint(str(tiny_folder)), draft)
    assert list(tmp_path.iterdir()) == []
