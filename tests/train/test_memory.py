import pytest
from peft import get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from etude.models.loading import Checkpoint, load_model
from etude.train.memory import Footprint, lora
from etude.train.settings import TrainSettings
from tests.tiny import save_family

SHAPE = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 8}
EXPERTS = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 16, "num_experts_per_tok": 2}
ATTENTION = {"q_proj", "k_proj", "v_proj", "o_proj"}


@pytest.mark.parametrize(
    ("kind", "shape", "trained"),
    [
        ("mamba", {}, {"in_proj"}),
        ("mamba2", {"num_heads": 4, "head_dim": 16, "n_groups": 1}, {"in_proj"}),
        ("mixtral", EXPERTS, ATTENTION),
        ("qwen2_moe", EXPERTS | {"num_experts": 4, "moe_intermediate_size": 8}, ATTENTION),
        ("gpt2", {"num_attention_heads": 4}, {"c_attn", "c_proj", "c_fc"}),
    ],
)
def test_an_adapter_takes_the_layers_that_all_text_passes_and_loads_again(tmp_path, kind, shape, trained):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SHAPE, **shape))
    model.save_pretrained(tmp_path / "base")
    get_peft_model(model, lora(TrainSettings(), model)).save_pretrained(tmp_path / "lora")
    again = load_model(Checkpoint(str(tmp_path / "base"), adapter=tmp_path / "lora"), trainable=True)
    assert {name.split(".")[-4] for name, one in again.named_parameters() if one.requires_grad} == trained


def test_experts_count_at_full_size_in_a_model_of_four_bits(tmp_path):
    footprint = Footprint.of(Checkpoint(str(save_family("Qwen3-MoE", tmp_path))), TrainSettings())
    attention = 2 * (2 * 32 * 32 + 2 * 32 * 16)
    assert footprint.weights - footprint.four_bit_weights == pytest.approx(attention * (4 - 0.52), abs=1)
