"""One GGUF file in 16 bits, for the Llama architecture."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from etude.core.errors import InputError
from etude.export.usage import NAME, OLLAMA, Unconvertible, Usage, llama_server
from etude.files.writing import saving
from etude.models.loading import Checkpoint, load_config, load_model

if TYPE_CHECKING:
    from gguf import GGUFWriter
    from torch import Tensor

_FILE = "model.gguf"
_ROPES = ("default", "linear", "llama3")  # those that only divide each frequency by a constant


def write(checkpoint: Checkpoint, folder: Path) -> Usage:
    import gguf
    import numpy as np

    from etude.export.vocabulary import add_vocabulary
    from etude.models.chat import ChatFormat

    config = load_config(checkpoint)
    with saving(folder.parent), closing(gguf.GGUFWriter(folder / _FILE, "llama")) as writer:
        try:
            _add_shape(writer, config)
            add_vocabulary(writer, ChatFormat.load(checkpoint), config.vocab_size)
        except Unconvertible as what:
            raise InputError(
                f"Etude writes GGUF for the Llama architecture, and this model has {what}. Export it with "
                "--format merged, and run llama.cpp's convert_hf_to_gguf.py on that folder"
            ) from None
        writer.add_name(NAME)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
        for name, tensor in _tensors(load_model(checkpoint)):
            writer.add_tensor(name, tensor.numpy().astype(np.float16 if tensor.ndim > 1 else np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return Usage(
        what="the whole model as one GGUF file in 16 bits, which `llama-quantize` can make smaller",
        library="gguf",
        vllm=[
            "pip install vllm-gguf-plugin",
            f"vllm serve ./{_FILE} --tokenizer {shlex.quote(checkpoint.location)} --served-model-name {NAME}",
        ],
        ollama=OLLAMA,
        llama_cpp=[llama_server(_FILE)],
        sources=[f"FROM ./{_FILE}"],
    )


def _add_shape(writer: GGUFWriter, config: Any) -> None:
    if config.model_type != "llama":
        raise Unconvertible(f"the architecture {config.model_type}")
    if (rope := config.rope_parameters.get("rope_type", "default")) not in _ROPES:
        raise Unconvertible(f"{rope} position scaling")
    if config.hidden_act != "silu" or getattr(config, "quantization_config", None):
        raise Unconvertible("quantised weights" if config.hidden_act == "silu" else "another activation")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _tensors(model: Any) -> Iterator[tuple[str, Tensor]]:
    """Output weights that are tied to the embeddings are left out, and llama.cpp then ties them too."""
    import gguf
    import torch

    config, size = model.config, model.config.head_dim
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        tensor = parameter.detach()
        if ".q_proj." in name or ".k_proj." in name:  # transformers rotates a head's two halves, llama.cpp neighbours
            tensor = tensor.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)
        yield str(names.get_name(name, try_suffixes=(".weight", ".bias"))), tensor
    if config.rope_parameters.get("rope_type", "default") != "default":
        unscaled = config.rope_parameters["rope_theta"] ** (-torch.arange(0, size, 2) / size)
        yield "rope_freqs.weight", unscaled / model.model.rotary_emb.inv_freq
