"""Models of real architectures with random weights, and a byte-level tokenizer, made without any download."""

from importlib.resources import files
from typing import NamedTuple

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from etude.models.loading import model_class

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)
VOCABULARY = 258
END = 257

_SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 1024}
_LLAMA = _SHAPE | {"intermediate_size": 64, "num_key_value_heads": 2}
ARCHITECTURES = {
    "llama": ("llama", _LLAMA),
    "qwen2": ("qwen2", _LLAMA),
    "qwen3": ("qwen3", _LLAMA | {"head_dim": 16}),
    "mistral": ("mistral", _LLAMA | {"sliding_window": None}),
    "sliding": ("mistral", _LLAMA | {"sliding_window": 8}),
    "gpt2": ("gpt2", _SHAPE),
}


class Family(NamedTuple):
    kind: str
    shape: dict
    template: str
    """The name of a real chat template that TRL ships, or else the template."""
    special: str
    """Its special tokens, from the one that ends a reply."""
    vision: dict | None = None


_TEXT = _LLAMA | {"head_dim": 8}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 16}
_WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_VISION = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
_QWEN = "<|im_end|> <|im_start|>"
_GRANITE = (
    "{% for m in messages %}<|start_of_role|>{{ m.role }}<|end_of_role|>{{ m.content }}<|end_of_text|>\n{% endfor %}"
    "{{ '<|start_of_role|>assistant<|end_of_role|>' if add_generation_prompt }}"
)
FAMILIES = {
    "Llama": Family("llama", _TEXT, "llama3_2", "<|eot_id|> <|start_header_id|> <|end_header_id|>"),
    "Qwen3": Family("qwen3", _TEXT, "qwen3", _QWEN),
    "Qwen3-MoE": Family("qwen3_moe", _TEXT | _EXPERTS | {"num_experts": 4}, "qwen3_instruct_2507", _QWEN),
    "Qwen3.5": Family(
        "qwen3_5",
        _TEXT
        | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32}
        | {
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
        },
        "qwen3_5_think",
        _QWEN,
        _QWEN_VISION,
    ),
    "Qwen3-VL": Family("qwen3_vl", _TEXT, "qwen3_vl", _QWEN, _QWEN_VISION | {"deepstack_visual_indexes": []}),
    "Gemma 3": Family("gemma3", _TEXT | _WINDOWS, "gemma3", "<end_of_turn> <start_of_turn>", _VISION),
    "Gemma 4": Family(
        "gemma4",
        _TEXT | _WINDOWS | {"global_head_dim": 16, "vocab_size_per_layer_input": 272, "hidden_size_per_layer_input": 8},
        "gemma4",
        '<turn|> <|turn> <|channel> <channel|> <|think|> <|tool> <tool|> <|tool_call> <tool_call|> <|"|> '
        "<|tool_response> <tool_response|>",
        _VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16},
    ),
    "Granite 4": Family(
        "granitemoehybrid",
        _LLAMA
        | _MAMBA
        | {"layer_types": ["mamba", "attention"], "num_local_experts": 0, "shared_intermediate_size": 64},
        _GRANITE,
        "<|end_of_text|> <|start_of_role|> <|end_of_role|>",
    ),
    "Mistral": Family("mistral", _TEXT, "mistral_v3", "</s> [INST] [/INST]"),
    "Mistral 3": Family(
        "mistral3",
        _TEXT,
        "mistral_medium_3_5",
        "</s> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [MODEL_SETTINGS] [/MODEL_SETTINGS] [THINK] [/THINK] "
        "[AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_CALLS] [ARGS] [TOOL_RESULTS] [/TOOL_RESULTS]",
        _VISION | {"head_dim": 8},
    ),
    "gpt-oss": Family(
        "gpt_oss",
        _TEXT
        | _WINDOWS
        | {"num_local_experts": 4, "num_experts_per_tok": 2, "rope_parameters": {"rope_type": "default"}},
        "gptoss",
        "<|return|> <|start|> <|end|> <|channel|> <|message|> <|call|> <|constrain|>",
    ),
    "Falcon-H1": Family("falcon_h1", _TEXT | _MAMBA | {"mamba_d_ssm": 32}, "qwen2_5", _QWEN),
}


def tiny_tokenizer(template=CHATML, special=("<|im_start|>", "<|im_end|>"), **roles):
    """The last special token ends a reply."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special))
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=special[-1], pad_token=special[-1], chat_template=template, **roles
    )


def tiny_model(architecture="llama"):
    """Its weights are large enough for every token of the context to matter."""
    kind, shape = ARCHITECTURES[architecture]
    special = {"bos_token_id": END, "eos_token_id": END, "pad_token_id": END}
    config = AutoConfig.for_model(kind, vocab_size=VOCABULARY, initializer_range=0.3, **special, **shape)
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).eval()


def save_tiny(folder):
    tiny_model().save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def save_family(name, folder):
    kind, shape, template, special, vision = FAMILIES[name]
    if "{" not in template:
        template = (files("trl") / "chat_templates" / f"{template}.jinja").read_text(encoding="utf-8")
    tokenizer = tiny_tokenizer(template, ["<s>", *reversed(special.split())], bos_token="<s>")
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")}
    text = shape | ids | {"vocab_size": len(tokenizer), "initializer_range": 0.3, "max_position_embeddings": 512}
    config = AutoConfig.for_model(kind, **{"text_config": text, "vision_config": vision} if vision else text)
    torch.manual_seed(0)
    model = model_class(config).from_config(config)
    for part, weights in model.named_parameters():
        if ".layers." in part and weights.ndim > 1:
            weights.data *= 0.1  # at full size they drown what a few steps can teach
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
