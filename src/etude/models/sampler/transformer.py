"""The forward pass of Llama and its kin, over a flat list of tokens.

It does the library's arithmetic in far fewer calls, which are much of what a step with few rows costs. The linear
layers are the model's own, adapters and 4-bit weights included, unless they are packed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from transformers import PreTrainedModel

from etude.models.sampler.cache import Attention
from etude.models.sampler.packing import PackedLinear, suits_onednn

_Map = Callable[[Tensor], Tensor]

_LLAMAS = {"llama", "mistral", "qwen2", "qwen3"}
_GRANITES = {"granite", "granitemoehybrid"}
_FIXED_ROPE = {"default", "linear", "llama3", "yarn"}  # the others change with the longest sequence in the batch


def is_llama(model: PreTrainedModel) -> bool:
    """Whether it has plain causal attention, and logits that are the output layer's, unscaled."""
    return model.config.model_type in _LLAMAS and _attends_plainly(model)


def runs(model: PreTrainedModel) -> bool:
    """Whether `Transformer` can. Of Granite's models it runs those without experts or Mamba layers."""
    if model.config.model_type not in _LLAMAS | _GRANITES or not _attends_plainly(model):
        return False
    decoder = model.get_decoder()
    dense = not any(getattr(layer, "mamba", None) or getattr(layer, "has_experts", False) for layer in decoder.layers)
    return dense and decoder.rotary_emb is not None and model.config.hidden_act == "silu"


@dataclass(frozen=True, slots=True)
class _Layer:
    attention_norm: _Map
    query_key_value: _Map
    head_norms: tuple[_Map, _Map] | None
    """Of queries and of keys."""
    output: _Map
    mlp_norm: _Map
    gate_up: _Map
    down: _Map


class Transformer:
    def __init__(self, model: Any, pack: torch.dtype | None = None) -> None:
        """`pack` is a number format to pack the linear layers in. That takes their weights out of the model."""
        config, decoder = model.config, model.get_decoder()
        self.dtype: torch.dtype = pack or model.dtype
        """That of the matrix products and the KV cache."""
        self._embed, self._rotary, self._norm = decoder.embed_tokens, decoder.rotary_emb, _norm(decoder.norm)
        self._layers = [_layer(layer, pack) for layer in decoder.layers]
        self._head = _product([model.get_output_embeddings()], pack)
        self._hidden_dtype = model.dtype
        # Packing has copied a table that is tied to the output layer. Most checkpoints' tables fit in half the bytes.
        if pack and (narrow := self._embed.weight.detach().bfloat16()).float().equal(self._embed.weight):
            self._embed.weight = nn.Parameter(narrow)
        attention = decoder.layers[0].self_attn
        self._heads = config.num_attention_heads, config.num_key_value_heads
        self._head_size, self._attention_scale = attention.head_dim, attention.scaling
        granite = config.model_type in _GRANITES
        self._embedding_scale: float = config.embedding_multiplier if granite else 1
        self._residual_scale: float = config.residual_multiplier if granite else 1
        self._logit_divisor: float = config.logits_scaling if granite else 1

    def logits(self, tokens: Tensor, positions: Tensor, scored: Tensor, attention: Attention) -> Tensor:
        """Run the tokens, and return the logits of those at the indices `scored`."""
        hidden = self._embed(tokens).to(self._hidden_dtype) * self._embedding_scale
        cos, sin = (one[0, :, None] for one in self._rotary(hidden, positions[None]))
        half, (queries, keys) = self._head_size // 2, self._heads
        sin = torch.cat([-sin[..., :half], sin[..., half:]], dim=-1)
        for index, layer in enumerate(self._layers):
            heads = layer.query_key_value(layer.attention_norm(hidden)).view(len(tokens), -1, self._head_size)
            query, key, value = heads.split_with_sizes((queries, keys, keys), dim=1)
            if layer.head_norms:
                query.copy_(layer.head_norms[0](query))
                key.copy_(layer.head_norms[1](key))
            rotated = heads[:, : queries + keys]
            torch.addcmul(rotated * cos, rotated.roll(half, dims=-1), sin, out=rotated)
            mixed = attention(index, query, key, value, self._attention_scale)
            hidden.add_(layer.output(mixed), alpha=self._residual_scale)
            gate, up = layer.gate_up(layer.mlp_norm(hidden)).chunk(2, dim=-1)
            hidden.add_(layer.down(silu(gate).mul_(up)), alpha=self._residual_scale)
        return self._head(self._norm(hidden[scored]) / self._logit_divisor)


def _attends_plainly(model: PreTrainedModel) -> bool:
    return (
        type(model.get_decoder()).__module__.startswith("transformers.models.")
        and getattr(model.config, "sliding_window", None) is None
        and (model.config.rope_parameters or {}).get("rope_type", "default") in _FIXED_ROPE
    )


def _layer(layer: Any, pack: torch.dtype | None) -> _Layer:
    attention = layer.self_attn
    if hasattr(layer, "shared_mlp"):
        gate_up, down = [layer.shared_mlp.input_linear], layer.shared_mlp.output_linear
    else:
        gate_up, down = [layer.mlp.gate_proj, layer.mlp.up_proj], layer.mlp.down_proj
    return _Layer(
        attention_norm=_norm(layer.input_layernorm),
        query_key_value=_product([attention.q_proj, attention.k_proj, attention.v_proj], pack),
        head_norms=(attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else None,
        output=_product([attention.o_proj], pack),
        mlp_norm=_norm(layer.post_attention_layernorm),
        gate_up=_product(gate_up, pack),
        down=_product([down], pack),
    )


def _norm(norm: Any) -> _Map:
    weight, epsilon = norm.weight, norm.variance_epsilon
    return lambda inputs: torch.rms_norm(inputs, weight.shape, weight.to(inputs.dtype), epsilon)


def _product(layers: list[nn.Linear], pack: torch.dtype | None) -> _Map:
    """The layers' outputs, side by side."""
    if pack and all(map(suits_onednn, layers)):
        packed = PackedLinear(*layers, dtype=pack)
        for layer in layers:
            del layer.weight
        return packed.forward
    if len(layers) == 1:
        return layers[0]
    return lambda inputs: torch.cat([layer(inputs) for layer in layers], dim=-1)
