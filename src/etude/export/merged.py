"""A whole Hugging Face model, with the adapter merged into its weights."""

from pathlib import Path
from typing import Any

from etude.export.usage import NAME, OLLAMA, Usage, llama_server
from etude.files.writing import saving
from etude.models.loading import Checkpoint, load_config, load_model, load_tokenizer


def write(checkpoint: Checkpoint, folder: Path) -> Usage:
    """It is merged in 32 bits, and saved in the base model's own type."""
    from transformers import GenerationConfig

    from etude.models.chat import ChatFormat
    from etude.models.local import stop_ids

    tokenizer = load_tokenizer(checkpoint)
    model: Any = load_model(checkpoint)
    chat = ChatFormat.load(checkpoint)
    tokenizer.chat_template = chat.template_with_tools if isinstance(tokenizer.chat_template, dict) else chat.template
    # vLLM takes its default sampling from here, and the gate used none of the base model's.
    model.generation_config = GenerationConfig(
        eos_token_id=sorted(stop_ids(model, chat)),
        bos_token_id=model.generation_config.bos_token_id,
        pad_token_id=model.generation_config.pad_token_id,
    )
    model.to(load_config(checkpoint).dtype or model.dtype)
    with saving(folder.parent):
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return Usage(
        what=f"the whole model in safetensors, as {str(model.dtype).removeprefix('torch.')}",
        library="transformers",
        vllm=[f"vllm serve . --served-model-name {NAME}"],
        ollama=OLLAMA,
        llama_cpp=["python llama.cpp/convert_hf_to_gguf.py . --outfile model.gguf", llama_server("model.gguf")],
        sources=["FROM ."],
    )
