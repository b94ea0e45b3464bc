"""Which layers LoRA trains, how much memory that takes by the model's shapes, and how much the device has."""

import gc
import re
from dataclasses import dataclass
from typing import Any, Self

import torch
from peft import LoraConfig, get_peft_model
from transformers.pytorch_utils import Conv1D

from etude.core.errors import InputError
from etude.models.loading import Checkpoint, context_window, import_bitsandbytes, load_outline, pick_device
from etude.models.machine import memory
from etude.train.settings import TrainSettings
from etude.train.shortcuts import takes_a_tree

GB = 10**9

_CPU_ACTIVATIONS = 2 * 2**30  # more rows at once would be no faster
_KEPT_PER_UNIT = 26  # numbers that the backward pass keeps, per token, layer and unit of hidden size
_ADAPTER_BYTES = 16  # a float32 weight, its gradient, and Adam's two moments
_FOUR_BIT_BYTES = 0.52  # with the scales of its blocks
_WORKING_BYTES = GB  # the libraries, their kernels, and a chunk of logits
_ROUTING = re.compile(r"\.(gate|router|\w*expert\w*)(\.|$)")


def lora(settings: TrainSettings, model: Any) -> LoraConfig:
    """For the linear layers that every token of text passes through: not a vision tower's, routers or experts.

    Of a Mamba mixer's it takes the first alone. Fused kernels read the others' weights, and would skip an adapter.
    """
    text = set(model.get_decoder().modules())

    def suits(name: str) -> bool:
        parent, _, own = name.rpartition(".")
        in_mixer = re.search("Mamba|Mixer", type(model.get_submodule(parent)).__name__)
        return own == "in_proj" if in_mixer else not _ROUTING.search(name)

    rank, targets = settings.lora_rank, [name for name, one in _linear_layers(model) if one in text and suits(name)]
    return LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules=targets)


@dataclass(frozen=True, slots=True)
class Footprint:
    """A model in training, in bytes for each process."""

    parameters: int
    longest_row: int
    """In tokens: the lesser of `max_length` and the model's window."""
    weights: int
    four_bit_weights: int
    """What `weights` is, or would be, with `four_bit`."""
    adapter: int
    per_token: int
    per_recomputed_token: int
    shares_prefixes: bool
    """Whether a CPU computes once what the rows of a pass begin with."""

    @classmethod
    def of(cls, checkpoint: Checkpoint, settings: TrainSettings) -> Self:
        """Raises unless the weights can be read and an adapter fits onto them."""
        outline = load_outline(checkpoint)
        parameters, size, config = outline.num_parameters(), outline.dtype.itemsize, outline.config.get_text_config()
        linear = sum(weight.numel() for _, layer in _linear_layers(outline) for weight in layer.parameters())
        import_bitsandbytes()
        try:
            adapted: Any = get_peft_model(outline, lora(settings, outline), low_cpu_mem_usage=True)
        except ValueError as error:
            raise InputError(f"the model {checkpoint.location!r} cannot take a LoRA adapter: {error}") from error
        four_bit = round((parameters - linear) * size + linear * _FOUR_BIT_BYTES)
        return cls(
            parameters=parameters,
            longest_row=min(settings.max_length, context_window(outline) or settings.max_length),
            weights=four_bit if checkpoint.four_bit else parameters * size,
            four_bit_weights=four_bit,
            adapter=adapted.get_nb_trainable_parameters()[0] * _ADAPTER_BYTES,
            per_token=config.num_hidden_layers * _KEPT_PER_UNIT * config.hidden_size * size,
            per_recomputed_token=(config.num_hidden_layers + 2 * _KEPT_PER_UNIT) * config.hidden_size * size,
            shares_prefixes=takes_a_tree(outline),
        )

    @property
    def fixed(self) -> int:
        return self.weights + self.adapter + _WORKING_BYTES

    def least(self, tokens: int) -> int:
        """For one row of that length at a time, with its activations recomputed."""
        return self.fixed + tokens * self.per_recomputed_token


@dataclass(frozen=True, slots=True)
class DeviceMemory:
    """A device's memory, in bytes for each process."""

    device: str
    free: int
    total: int
    gpus: int = 0

    @classmethod
    def of(cls, checkpoint: Checkpoint, processes: int) -> Self:
        device = pick_device(checkpoint.device)
        gpus = torch.cuda.device_count() if device == "cuda" else int(device == "mps")
        if 0 < gpus < processes:
            raise InputError(f"[train] processes = {processes}, but each needs a GPU and PyTorch finds {gpus}")
        gc.collect()
        if device != "cuda":
            free, total = memory()
            return cls(device, free // processes, total // processes, gpus)
        torch.cuda.empty_cache()  # what the last model left
        return cls(device, *min(torch.cuda.mem_get_info(gpu) for gpu in range(processes)), gpus)

    def tokens_at_once(self, footprint: Footprint, shared: int = 0) -> int:
        """Beside `shared` ones. An estimate, as a CPU that runs out of memory seldom says so: it swaps, or kills."""
        half = (self.free - footprint.fixed) // 2 - shared * footprint.per_token
        return (half if self.device == "cuda" else min(half, _CPU_ACTIVATIONS)) // footprint.per_token


def _linear_layers(model: Any) -> list[tuple[str, torch.nn.Module]]:
    """Those that `four_bit` quantises. The output layer is none of them, nor are experts that share one tensor."""
    layers = ((name, one) for name, one in model.named_modules() if isinstance(one, torch.nn.Linear | Conv1D))
    return [(name, layer) for name, layer in layers if layer is not model.get_output_embeddings()]
