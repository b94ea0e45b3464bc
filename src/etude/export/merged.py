"""A whole Hugging Face model, with the adapter merged into its weights."""

import copy
import shutil
from pathlib import Path
from typing import Any

from etude.export.source import Source
from etude.export.usage import GGUF, NAME, OLLAMA, Usage, llama_server
from etude.files.writing import saving
from etude.models.loading import load_config, load_model, loading, model_class

_PROCESSORS = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")


def write(source: Source, folder: Path) -> Usage:
    """With an adapter it stays in 32 bits: bfloat16 rounds a change of 1e-4 off a third of the weights near 0.02."""
    checkpoint, tokenizer = source.checkpoint, copy.copy(source.chat.tokenizer)
    model: Any = load_model(checkpoint)
    if not checkpoint.adapter:
        model.to(load_config(checkpoint).dtype or model.dtype)
    model.generation_config, tokenizer.chat_template = source.generation_config(), source.template
    processors = _processors(source)
    with saving(folder.parent):
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        for file in processors:
            shutil.copyfile(file, folder / file.name)
    return Usage(
        what=f"the whole model in safetensors, as {str(model.dtype).removeprefix('torch.')}",
        library="transformers",
        vllm=[f"vllm serve . --served-model-name {NAME}"],
        ollama=OLLAMA,
        llama_cpp=[f"python llama.cpp/convert_hf_to_gguf.py . --outfile {GGUF}", llama_server(GGUF)],
        weights=".",
    )


def read(source: Source, folder: Path, options: dict[str, Any]) -> tuple[Any, Any]:
    from transformers import AutoTokenizer

    model = model_class(source.outline.config).from_pretrained(folder, dtype="float32", **options)
    return model, AutoTokenizer.from_pretrained(folder, **options)


def _processors(source: Source) -> list[Path]:
    """vLLM does not load a model that reads images without these files."""
    from transformers.utils.hub import cached_file

    if not hasattr(source.outline.config, "vision_config"):
        return []
    with loading(source.checkpoint) as options:
        lenient = {"revision": options["revision"], "_raise_exceptions_for_missing_entries": False}
        return [
            Path(file) for name in _PROCESSORS if (file := cached_file(source.checkpoint.location, name, **lenient))
        ]
