"""Shortcuts that make LoRA training on a CPU faster. None changes the loss or its gradient."""

from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn

from etude.models.networks.causal import additive_mask
from etude.models.sampler import shared
from etude.models.sampler.packing import suits_onednn

NO_LOSS = -100


def take_shortcuts(model: Any) -> None:
    """Takes the PEFT model of a TRL trainer, and changes it in place. Does nothing on a GPU."""
    if model.device.type != "cpu":
        return
    _score_replies_only(model.get_base_model())
    for layer in model.modules():
        if suits_onednn(layer) and not any(weight.requires_grad for weight in layer.parameters()):
            layer.__class__ = _FrozenLinear


def share_prefixes(model: Any) -> bool:
    """Make the PEFT model compute once what the rows of a batch have in common, as a task's attempts do their prompt.

    Returns whether it did. On a GPU it does not, since the mask would rule out the fastest attention kernels.
    """
    if model.device.type != "cpu" or not shared.serves(model.get_base_model()):
        return False
    decoder = model.get_base_model().base_model
    forward = decoder.forward

    @wraps(forward)
    def merged(input_ids: Tensor, attention_mask: Tensor | None = None, **options: Any) -> Any:
        if attention_mask is None or len(input_ids) == 1:
            return forward(input_ids=input_ids, attention_mask=attention_mask, **options)
        tokens, nodes, visible = _prefix_tree(input_ids, attention_mask.bool())
        mask, depths = additive_mask(visible, decoder.dtype), visible.sum(dim=1) - 1
        output = forward(input_ids=tokens[None], position_ids=depths[None], attention_mask=mask, **options)
        output.last_hidden_state = nn.functional.embedding(nodes, output.last_hidden_state[0])
        return output

    decoder.forward = merged
    return True


def _prefix_tree(ids: Tensor, attended: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each node's token, the node at each place of `ids`, and what each node sees: its ancestors and itself."""
    tree: dict[tuple[int, int], int] = {}
    nodes = torch.zeros_like(ids)
    for row in range(len(ids)):
        path = [-1]
        for token in ids[row, attended[row]].tolist():
            path.append(tree.setdefault((path[-1], token), len(tree)))
        nodes[row, attended[row]] = ids.new_tensor(path[1:])
    visible = torch.eye(len(tree), dtype=torch.bool)
    for (parent, _token), node in tree.items():
        if parent >= 0:
            visible[node] |= visible[parent]
    return ids.new_tensor([token for _parent, token in tree]), nodes, visible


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
