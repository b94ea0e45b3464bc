"""The LoRA adapter alone, as PEFT saves it."""

import json
import shlex
import shutil
from pathlib import Path

from etude.core.errors import InputError
from etude.export.usage import CHAT_TEMPLATE, NAME, OLLAMA, Usage, llama_server
from etude.files.writing import saving
from etude.models.loading import Checkpoint

_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # --max-lora-rank takes no others


def write(checkpoint: Checkpoint, folder: Path) -> Usage:
    from etude.models.chat import ChatFormat

    if checkpoint.adapter is None:
        raise InputError("this policy has no adapter. Use --format merged or gguf, or name another with --policy")
    with saving(folder.parent):
        for name in ("adapter_config.json", "adapter_model.safetensors"):
            shutil.copyfile(checkpoint.adapter / name, folder / name)
        (folder / CHAT_TEMPLATE).write_text(ChatFormat.load(checkpoint).template, encoding="utf-8")

    rank = json.loads((folder / "adapter_config.json").read_bytes())["r"]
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
        what=f"a LoRA adapter of rank {rank}, which needs its base model",
        library="peft",
        vllm=[
            f"vllm serve {pinned} --enable-lora --max-lora-rank {limit} --lora-modules {NAME}=. "
            f"--chat-template {CHAT_TEMPLATE}"
        ],
        ollama=[*convert, *OLLAMA],
        llama_cpp=[*convert, f"{llama_server('base.gguf')} --lora adapter.gguf --chat-template-file {CHAT_TEMPLATE}"],
        sources=["FROM ./base.gguf", "ADAPTER ./adapter.gguf"],
    )
