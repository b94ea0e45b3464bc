"""Shortcuts that make LoRA training on a CPU faster and smaller. But for rounding, none changes a loss or a gradient.

Each takes a PEFT model and changes it in place, and does nothing on a GPU.
"""

import math
from functools import wraps
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn
from trl.trainer import utils as trl_utils

from etude.models.machine import gains_from_bfloat16
from etude.models.networks.causal import additive_mask
from etude.models.sampler.packing import suits_onednn

NO_LOSS = -100

_VOCABULARY_AT_ONCE = 2048  # TRL's tiles of logits are sized for a GPU; these stay in a CPU's cache
_NODES_MULTIPLE = 16  # oneDNN compiles, and keeps, kernels for each number of tokens
# These take a mask and positions as they are given. In their layers of full attention, nothing else relates tokens.
_TAKE_A_TREE = {"llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid"}


def take_shortcuts(model: Any) -> None:
    """Call it once TRL's trainer has the model."""
    if model.device.type != "cpu":
        return
    trl_utils._CHUNKED_LOGPROB_CHUNK_SIZE = _VOCABULARY_AT_ONCE
    _score_replies_only(model.get_base_model())
    for layer in model.modules():
        if suits_onednn(layer) and not any(weight.requires_grad for weight in layer.parameters()):
            layer.__class__ = _FrozenLinear


def multiply_in_bfloat16(model: Any) -> None:
    """Where the CPU has it, hold the adapted layers' frozen weights in bfloat16, and take their products in it.

    All else stays in float32, and so does the sum of a layer and its adapter: in bfloat16, the small share of a young
    adapter would be rounded away.
    """
    if not gains_from_bfloat16(model.config.get_text_config().hidden_size):
        return
    for layer in model.modules():
        if isinstance(layer, lora.Linear) and suits_onednn(frozen := layer.get_base_layer()):
            frozen.bfloat16().register_forward_hook(lambda _layer, _inputs, output: output.float())
            layer.register_forward_pre_hook(lambda _layer, inputs: inputs[0].bfloat16())
            layer.cast_input_dtype_enabled = False
            layer.forward = torch.autocast("cpu", torch.bfloat16)(layer.forward)  # type: ignore[method-assign]


def share_prefixes(model: Any, most_tokens: float = math.inf) -> bool:
    """Pack a batch's rows into one, without padding, and compute once what they begin with. Returns whether it will.

    Attention then spans the whole batch, so one that packs to more than `most_tokens` is left as it is. On a GPU the
    mask would rule out the fastest attention kernels.
    """
    if model.device.type != "cpu" or not takes_a_tree(model.get_base_model()):
        return False
    decoder = model.get_base_model().base_model
    forward = decoder.forward

    @wraps(forward)
    def merged(input_ids: Tensor, attention_mask: Tensor | None = None, **options: Any) -> Any:
        if (
            attention_mask is None
            or len(input_ids) == 1
            or not (packed := _prefix_tree(input_ids, attention_mask.bool(), most_tokens))
        ):
            return forward(input_ids=input_ids, attention_mask=attention_mask, **options)
        tokens, nodes, visible = packed
        options["position_ids"] = visible.sum(dim=1)[None] - 1
        output = forward(input_ids=tokens[None], attention_mask=additive_mask(visible, decoder.dtype), **options)
        output.last_hidden_state = nn.functional.embedding(nodes, output.last_hidden_state[0])
        return output

    decoder.forward = merged
    return True


def takes_a_tree(model: Any) -> bool:
    """Experts are left out, since the loss that balances them counts the tokens of each row."""
    config = model.config
    return (
        config.model_type in _TAKE_A_TREE
        and type(model).__module__.startswith("transformers.models.")
        and getattr(config, "sliding_window", None) is None
        and set(getattr(config, "layer_types", None) or ()) <= {"attention", "full_attention"}
        and not getattr(config, "num_local_experts", 0)
    )


def _prefix_tree(ids: Tensor, attended: Tensor, most_nodes: float) -> tuple[Tensor, Tensor, Tensor] | None:
    """Each node's token, the node at each place of `ids`, and what each node sees: its ancestors and itself."""
    tree: dict[tuple[int, int], int] = {}
    nodes = torch.zeros_like(ids)
    for row in range(len(ids)):
        path = [-1]
        for token in ids[row, attended[row]].tolist():
            path.append(tree.setdefault((path[-1], token), len(tree)))
        nodes[row, attended[row]] = ids.new_tensor(path[1:])
    if len(tree) > most_nodes:
        return None
    tokens = [token for _parent, token in tree] + [0] * (-len(tree) % _NODES_MULTIPLE)
    visible = torch.eye(len(tokens), dtype=torch.bool)
    for (parent, _token), node in tree.items():
        if parent >= 0:
            visible[node] |= visible[parent]
    return ids.new_tensor(tokens), nodes, visible


def _score_replies_only(model: Any) -> None:
    """Off a GPU, TRL sends every position through the output layer, and then masks the prompt's: most of them."""
    forward = model.forward

    @wraps(forward)
    def shortened(*args: Any, labels: Tensor | None = None, **options: Any) -> Any:
        if labels is None or not options.get("fused_lm_head"):
            return forward(*args, labels=labels, **options)
        targets = labels[:, 1:]
        scored = targets != NO_LOSS

        def select(_module: nn.Module, _inputs: object, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[:, :-1][scored][None]

        with model.base_model.register_forward_hook(select):
            output = forward(*args, shift_labels=targets[scored][None], **options)
        for name, value in list(output.items()):
            if isinstance(value, Tensor) and value.ndim == 2:  # one figure for each position
                output[name] = value.new_zeros(targets.shape).masked_scatter(scored, value)
        return output

    model.forward = shortened


class _FrozenLinear(nn.Linear):
    """Multiplies with oneDNN, which on some x86 CPUs is twice as fast as PyTorch's default."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu"):  # PyTorch takes bfloat16 to oneDNN by itself
            return super().forward(input)
        output: Tensor = _Product.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return output


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        context.save_for_backward(weight)
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        (weight,) = context.saved_tensors
        return torch.ops.mkldnn._linear_pointwise(gradients[0], weight.T, None, "none", [], ""), None, None
