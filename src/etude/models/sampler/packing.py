"""Faster linear layers on x86 CPUs.

By default every matrix product first rearranges its weights. For the few rows of a decoding step that is a large part
of the work, so it is done once here, into oneDNN's layout. The result cannot be trained.
"""

import platform
from typing import TypeGuard

import torch
from torch import Tensor, nn


class PackedLinear(nn.Module):
    """One or more layers with the same input, as one product whose outputs lie side by side."""

    def __init__(self, *layers: nn.Linear, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        weight = torch.cat([layer.weight.detach().to(dtype) for layer in layers])
        biases = [layer.bias.detach().to(dtype) for layer in layers if layer.bias is not None]
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, None)
        self._bias = torch.cat(biases) if biases else None

    def forward(self, inputs: Tensor) -> Tensor:
        multiply = torch.ops.mkldnn._linear_pointwise.default
        outputs: Tensor = multiply(inputs.to(self._weight.dtype), self._weight, self._bias, "none", [], "")
        return outputs


def suits_onednn(layer: nn.Module) -> TypeGuard[nn.Linear]:
    x86 = platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()
    return x86 and type(layer) is nn.Linear and layer.weight.is_cpu and layer.weight.dtype == torch.float32


def pack_linear_layers(model: nn.Module) -> None:
    """Replace the model's float32 CPU linear layers, in place. Does nothing on other hardware."""
    for name, child in list(model.named_children()):
        if suits_onednn(child):
            setattr(model, name, PackedLinear(child))
        else:
            pack_linear_layers(child)
