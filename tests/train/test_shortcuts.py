import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from etude.models import machine
from etude.train import shortcuts

IDS = torch.tensor([[1, 2, 3, 4, 5, 6], [1, 2, 3, 7, 0, 0], [8, 2, 3, 4, 5, 0]])
MASK = (IDS != 0).long()
HYBRID = {"num_local_experts": 0, "shared_intermediate_size": 64, "mamba_n_heads": 4, "mamba_d_state": 4}
OPTIONS = {
    "mistral": {"sliding_window": None},
    "granitemoehybrid": HYBRID | {"layer_types": ["attention"] * 2, "position_embedding_type": "rope"},
}


def adapted(kind="llama", **options):
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 16}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape | heads | options))
    return get_peft_model(model, LoraConfig(target_modules=["q_proj", "v_proj", "o_proj"], init_lora_weights=False))


def logits_and_gradient(model):
    logits = model(input_ids=IDS, attention_mask=MASK, use_cache=False).logits[MASK.bool()]
    gradients = torch.autograd.grad(logits.square().mean(), [one for one in model.parameters() if one.requires_grad])
    return logits, torch.cat([one.flatten() for one in gradients])


@pytest.mark.parametrize("kind", sorted(shortcuts._TAKE_A_TREE))
def test_packed_rows_give_the_same_logits_and_gradient(kind):
    model, rows = adapted(kind, **OPTIONS.get(kind, {})), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    plain = logits_and_gradient(model)
    assert shortcuts.share_prefixes(model)
    torch.testing.assert_close(logits_and_gradient(model), plain, atol=1e-3, rtol=1e-3)
    assert rows == [3, 1]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("mistral", {"sliding_window": 2}),
        ("granitemoehybrid", HYBRID | {"layer_types": ["mamba", "attention"]}),
        ("granitemoehybrid", OPTIONS["granitemoehybrid"] | {"num_local_experts": 2}),
    ],
)
def test_a_model_that_packing_would_change_is_not_packed(kind, options):
    assert not shortcuts.share_prefixes(adapted(kind, **options))


@pytest.mark.parametrize(("most_tokens", "expected"), [(11, 3), (12, 1)])
def test_a_batch_keeps_its_rows_if_it_packs_to_too_many_tokens(most_tokens, expected):
    model, rows = adapted(), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    shortcuts.share_prefixes(model, most_tokens)
    logits_and_gradient(model)
    assert rows == [expected]


@pytest.mark.parametrize("in_hardware", [True, False])
def test_bfloat16_is_for_frozen_layers_on_a_cpu_that_has_it(monkeypatch, in_hardware):
    model = adapted(hidden_size=256, initializer_range=0.05)
    if not shortcuts.suits_onednn(model.get_output_embeddings()):
        pytest.skip("needs an x86 CPU")
    monkeypatch.setattr(machine, "has_bfloat16", lambda: in_hardware)
    plain = logits_and_gradient(model)
    shortcuts.multiply_in_bfloat16(model)
    halved = [name for name, weight in model.named_parameters() if weight.dtype == torch.bfloat16]
    assert len(halved) == 6 * in_hardware
    assert all("base_layer" in name for name in halved)
    for rounded, exact in zip(logits_and_gradient(model), plain, strict=True):
        assert rounded.dtype == torch.float32
        assert (rounded - exact).norm() < 0.03 * exact.norm()


def test_bfloat16_does_not_round_away_what_a_young_adapter_adds(monkeypatch):
    monkeypatch.setattr(machine, "has_bfloat16", lambda: True)
    model, inputs = adapted(hidden_size=256), torch.randn(8, 256)
    layer = model.get_decoder().layers[0].self_attn.q_proj
    layer.lora_B["default"].weight.data /= 100
    added = layer(inputs) - layer.base_layer(inputs)
    shortcuts.multiply_in_bfloat16(model)
    with model.disable_adapter():
        without = layer(inputs)
    assert (layer(inputs) - without - added).norm() < 0.02 * added.norm()
