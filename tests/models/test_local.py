import asyncio

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from etude import InputError, Message
from etude.core.errors import AttemptError
from etude.core.sampling import Decoding
from etude.models.chat import ChatFormat
from etude.models.loading import Checkpoint, load_model, load_tokenizer
from etude.models.local import LocalModel
from tests.projects import SMOL
from tests.tiny import END, VOCABULARY, tiny_model, tiny_tokenizer

PROMPTS = [[Message("user", "word " * count)] for count in range(1, 7)]


def sample(local, prompts=PROMPTS, decoding=None, seeds=range(4)):
    async def run():
        async with local:
            asked = (local.sample(prompt, (), decoding or Decoding(1, 8), seeds) for prompt in prompts)
            return [one.token_ids for group in await asyncio.gather(*asked) for one in group]

    return asyncio.run(run())


def watched(most_rows=None, **options):
    """A model that runs out of memory above `most_rows`, and the rows of each of its steps."""
    model, rows = tiny_model(), []

    def watch(_, inputs):
        if most_rows is not None and len(inputs[0]) > most_rows:
            raise torch.OutOfMemoryError("CUDA out of memory")
        rows.append(len(inputs[0]))

    model.lm_head.register_forward_pre_hook(watch)
    return LocalModel(model, ChatFormat(tiny_tokenizer()), **options), rows


def test_concurrent_requests_share_a_batch_and_a_small_budget_changes_no_token():
    (roomy, many), (tight, few) = watched(), watched(memory_gb=2e-5)
    assert sample(roomy) == sample(tight)
    assert max(many) > 20
    assert max(few) <= 8


def test_out_of_memory_means_a_smaller_batch_and_then_an_error():
    assert sample(watched(most_rows=5)[0]) == sample(watched()[0])
    with pytest.raises(AttemptError, match="out of memory"):
        sample(watched(most_rows=0)[0])


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("rwkv", {"attention_hidden_size": 32, "context_length": 128}),
        ("recurrent_gemma", {"num_attention_heads": 4, "lru_width": 32, "block_types": ["recurrent", "attention"]}),
        ("gemma4_text", {"head_dim": 8, "global_head_dim": 16, "vocab_size_per_layer_input": VOCABULARY}),
    ],
)
def test_recurrent_models_and_layers_of_unlike_shapes_reply_in_a_batch_as_they_do_alone(kind, shape):
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, eos_token_id=END, **sizes, **shape)).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    chat, prompts = ChatFormat(tiny_tokenizer()), [*PROMPTS[:2], [Message("user", "else ")]]
    alone = [sample(LocalModel(model, chat), [prompt], Decoding(0, 8), [0])[0] for prompt in prompts]
    assert sample(LocalModel(model, chat), prompts, Decoding(0, 8), [0]) == alone


def test_a_prompt_past_the_window_is_an_error():
    with pytest.raises(AttemptError, match="window holds 1024"):
        sample(watched()[0], [[Message("user", "x" * 1024)]])


def test_a_checkpoints_own_code_needs_trust(tmp_path):
    (tmp_path / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}'
    )
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="set trust_remote_code to true"):
        load_model(Checkpoint(str(tmp_path)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.real_model
def test_greedy_output_of_a_real_model_equals_generate():
    prompts = [[Message("user", "Some notes. " * (count % 7) + f"What comes after {count}?")] for count in range(50)]
    tokenizer, model = load_tokenizer(Checkpoint(SMOL)), load_model(Checkpoint(SMOL))
    tokenizer.padding_side = "left"
    chats = [[{"role": "user", "content": prompt[0].text}] for prompt in prompts]
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    expected = model.generate(**inputs.to(model.device), max_new_tokens=6)[:, inputs["input_ids"].shape[1] :].tolist()
    ours = sample(LocalModel.load(Checkpoint(SMOL)), prompts, Decoding(0, 6), [0])
    assert [[*tokens, *[tokenizer.pad_token_id] * (6 - len(tokens))] for tokens in ours] == expected
