import json
import shlex

import pytest
import torch
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from etude.core.errors import EtudeError
from etude.export.policy import FORMATS
from etude.export.source import Source
from etude.export.usage import Usage
from etude.files.writing import writing_folder
from etude.models.loading import Checkpoint, load_model
from tests.full_disk import disk_full_beyond
from tests.projects import etude, invoke, questions, write_project
from tests.tiny import END, save_family, tiny_model, tiny_tokenizer

LOADERS = {
    "adapter": lambda folder: PeftModel.from_pretrained(tiny_model(), folder),
    "merged": AutoModelForCausalLM.from_pretrained,
    "gguf": lambda folder: AutoModelForCausalLM.from_pretrained(folder, gguf_file="model.gguf", dtype=torch.float32),
}


@pytest.mark.slow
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
        "**Checked.** 8 of 8 greedy replies of the export are those stored at the gate.",
    ):
        assert fact in card.text
    modelfile = (tmp_path / "out" / "Modelfile").read_text()
    assert ("PARAMETER num_ctx 1024\n" in modelfile, "ADAPTER" in modelfile) == (True, False)
    programs = {engine: shlex.split(lines[-1])[0] for engine, lines in result["commands"].items()}
    assert programs == {"vLLM": "vllm", "Ollama": "ollama", "llama.cpp": "llama-server"}
    assert all(line in card.text for lines in result["commands"].values() for line in lines)


@pytest.mark.slow
def test_a_candidate_that_was_not_promoted_on_a_win_is_marked(promoted, tmp_path):
    etude(promoted, "policy", "rollback")
    assert "no adapter" in etude(promoted, "policy", "export", tmp_path / "out", status=2)["error"]
    candidate = etude(promoted, "train", "--seed", 1)["candidate"]
    assert "UNPROVEN" in invoke(promoted, "policy", "export", tmp_path / "out", "--policy", candidate).stdout
    assert "**Unproven.**" in (tmp_path / "out" / "README.md").read_text()


@pytest.mark.slow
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
    save_family("Qwen3", tmp_path / "base")
    write_project(tmp_path, questions(), model={"name": "base"})
    refusals = {
        "convert_hf_to_gguf.py": (tmp_path / "out", "--format", "gguf"),
        "one of adapter, merged, gguf": (tmp_path / "out", "--format", "onnx"),
        "new or empty": (tmp_path / "base", "--format", "merged"),
        "is in use": (tmp_path / "etude.toml",),
    }
    for cause, arguments in refusals.items():
        assert cause in etude(tmp_path, "policy", "export", *arguments, status=2)["error"]
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        ".etude",
        "base",
        "etude.splits",
        "etude.toml",
        "tasks.jsonl",
    ]
    write_project(tmp_path, questions(), model={"name": "theirs", "base_url": "http://127.0.0.1:1/v1"})
    assert "no weights to export" in etude(tmp_path, "policy", "export", tmp_path / "out", status=2)["error"]


@pytest.mark.parametrize("format", ["merged", "gguf"])
def test_a_full_disk_is_an_error_that_names_the_place(tiny_folder, tmp_path, format):
    refused = pytest.raises(EtudeError, match=f"cannot write in {tmp_path}:")
    with refused, disk_full_beyond(30_000), writing_folder(tmp_path / "out") as draft:
        FORMATS[format].write(Source.load(Checkpoint(str(tiny_folder))), draft)
    assert list(tmp_path.iterdir()) == []


def adapted(base, folder, size=0.3, **options):
    """A checkpoint with a random adapter, as `AutoModelForCausalLM` would have it trained."""
    config = LoraConfig(target_modules=["q_proj", "v_proj"], **options)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32), config)
    for name, weights in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weights, std=size)
    model.save_pretrained(folder)
    return Checkpoint(str(base), adapter=folder), model


def written(format, checkpoint, folder):
    folder.mkdir()
    return FORMATS[format].write(Source.load(checkpoint), folder)


@pytest.mark.slow
def test_small_updates_outlive_a_base_model_in_bfloat16(tmp_path, monkeypatch):
    tiny_model().to(torch.bfloat16).save_pretrained(tmp_path / "base")
    tiny_tokenizer().save_pretrained(tmp_path / "base")
    checkpoint, model = adapted(tmp_path / "base", tmp_path / "lora", size=1e-4)
    written("merged", checkpoint, tmp_path / "out")
    name = "model.layers.0.self_attn.q_proj.weight"
    assert load_file(tmp_path / "out" / "model.safetensors")[name].equal(model.merge_and_unload().get_parameter(name))

    monkeypatch.setattr("etude.models.loading.dtype_on", lambda _: torch.bfloat16)  # as on a GPU
    assert any("lora_B" in name for name, _ in load_model(checkpoint).named_parameters())


@pytest.mark.slow
def test_vllm_gets_the_largest_rank_and_the_names_of_the_whole_model(tmp_path):
    base = save_family("Qwen3.5", tmp_path / "base")
    checkpoint, text_only = adapted(base, tmp_path / "lora", r=8, rank_pattern={"q_proj": 12})
    assert "--max-lora-rank 16" in written("adapter", checkpoint, tmp_path / "out").vllm[-1]
    names = load_file(tmp_path / "out" / "adapter_model.safetensors")
    assert {name.partition(".layers.")[0] for name in names} == {"base_model.model.model.language_model"}
    ids = torch.arange(9)[None]
    assert load_model(checkpoint)(ids).logits.allclose(text_only(ids).logits, atol=1e-4)

    (base / "processor_config.json").write_text("{}")
    written("merged", checkpoint, tmp_path / "whole")
    assert json.loads((tmp_path / "whole" / "processor_config.json").read_text()) == {}


@pytest.mark.parametrize(
    ("family", "parser"),
    [("Qwen3", "hermes"), ("Gemma 3", "hermes"), ("Qwen3.5", "qwen3_coder"), ("Llama", "llama3_json")],
)
def test_vllm_gets_the_parser_for_the_calls_that_the_model_writes(tmp_path, family, parser):
    source = Source.load(Checkpoint(str(save_family(family, tmp_path))), tools=True)
    usage = Usage("", "", ["vllm serve ."], [], [], ".").with_tools(source.written_call())
    assert usage.vllm[-1].endswith(f"--tool-call-parser {parser}")


@pytest.mark.slow
def test_the_exported_template_needs_no_arguments(tmp_path):
    save_family("Qwen3", tmp_path / "base")
    write_project(tmp_path, questions(), model={"name": "base", "chat_template_kwargs": {"enable_thinking": False}})
    etude(tmp_path, "policy", "export", out := tmp_path / "out", "--format", "merged")
    chat = [{"role": "user", "content": "hi"}]
    prompt = AutoTokenizer.from_pretrained(out).apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    assert prompt.endswith("<think>\n\n</think>\n\n")
