"""The LoRA adapter alone, as PEFT saves it."""

import json
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.export.source import Source
from etude.export.usage import CHAT_TEMPLATE, GGUF, NAME, OLLAMA, Usage, llama_server
from etude.files.writing import saving, write_text
from etude.models.loading import adapter_renames, import_bitsandbytes, model_class

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PEFT_PREFIX = "base_model.model."
_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # --max-lora-rank takes no others


def write(source: Source, folder: Path) -> Usage:
    from safetensors.torch import load_file, save_file

    checkpoint = source.checkpoint
    if checkpoint.adapter is None:
        raise InputError("this policy has no adapter. Use --format merged or gguf, or name another with --policy")
    weights = load_file(checkpoint.adapter / _WEIGHTS)
    for old, new in adapter_renames(source.outline).items():  # vLLM skips, in silence, the names that it does not know
        weights = {_PEFT_PREFIX + re.sub(old, new, key.removeprefix(_PEFT_PREFIX)): weights[key] for key in weights}
    with saving(folder.parent):
        shutil.copyfile(checkpoint.adapter / _CONFIG, folder / _CONFIG)
        save_file(weights, folder / _WEIGHTS, metadata={"format": "pt"})
        source.generation_config().save_pretrained(folder)
    write_text(folder / CHAT_TEMPLATE, source.template)

    config = json.loads((folder / _CONFIG).read_bytes())
    rank = max([config["r"], *(config.get("rank_pattern") or {}).values()])
    limit = next((allowed for allowed in _VLLM_RANKS if allowed >= rank), rank)
    base = shlex.quote(checkpoint.location)
    pinned = f"{base} --revision {checkpoint.revision}" if checkpoint.revision else base
    local = "base" if checkpoint.revision else base
    convert = [
        *([f"hf download {pinned} --local-dir base"] if checkpoint.revision else []),
        f"python llama.cpp/convert_hf_to_gguf.py {local} --outfile base.gguf",
        f"python llama.cpp/convert_lora_to_gguf.py . --base {local} --outfile adapter.gguf",
    ]
    return Usage(
        what=f"a LoRA adapter of rank {config['r']}, which needs its base model",
        library="peft",
        vllm=[
            f"vllm serve {pinned} --enable-lora --max-lora-rank {limit} --lora-modules {NAME}=. "
            f"--chat-template {CHAT_TEMPLATE} --generation-config ."
        ],
        # Ollama takes no adapters, so it gets a merged file.
        ollama=[*convert, f"llama-export-lora --model base.gguf --lora adapter.gguf --output {GGUF}", *OLLAMA],
        llama_cpp=[*convert, f"{llama_server('base.gguf')} --lora adapter.gguf --chat-template-file {CHAT_TEMPLATE}"],
        weights=f"./{GGUF}",
    )


def read(source: Source, folder: Path, options: dict[str, Any]) -> tuple[Any, Any]:
    from peft import PeftModel
    from transformers import AutoTokenizer, GenerationConfig

    base = source.checkpoint.location
    model = model_class(source.outline.config).from_pretrained(base, dtype="float32", **options)
    model.generation_config = GenerationConfig.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(base, **options)
    tokenizer.chat_template = (folder / CHAT_TEMPLATE).read_text(encoding="utf-8")
    import_bitsandbytes()
    return PeftModel.from_pretrained(model, folder, torch_device="cpu").merge_and_unload(), tokenizer
