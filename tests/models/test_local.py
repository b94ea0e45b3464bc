import asyncio
import weakref

import pytest
import torch

from etude import InputError, Message
from etude.core.errors import AttemptError
from etude.core.sampling import Decoding
from etude.models.chat import ChatFormat
from etude.models.loading import Checkpoint, load_model, load_tokenizer
from etude.models.local import LocalModel
from etude.models.sampler import plain, shared
from etude.models.sampler.plain import PlainSampler
from etude.models.sampler.shared import SharedSampler
from tests.projects import SMOL
from tests.tiny import tiny_model, tiny_tokenizer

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


@pytest.mark.slow
def test_concurrent_requests_share_a_batch_and_a_small_budget_changes_no_token():
    (roomy, many), (tight, few) = watched(), watched(memory_gb=2e-5)
    assert sample(roomy) == sample(tight)
    assert max(many) > 20
    assert max(few) <= 8


@pytest.mark.slow
def test_out_of_memory_means_a_smaller_batch_and_then_an_error():
    assert sample(watched(most_rows=5)[0]) == sample(watched()[0])
    with pytest.raises(AttemptError, match="out of memory"):
        sample(watched(most_rows=0)[0])


@pytest.mark.parametrize(
    ("architecture", "place"),
    [
        ("llama", (SharedSampler, "_admit")),
        ("llama", (shared, "pick")),
        ("gpt2", (PlainSampler, "_batch")),
        ("gpt2", (plain, "pick")),
    ],
)
def test_an_exception_in_a_batch_or_in_forming_one_is_named_and_later_requests_work(architecture, place, monkeypatch):
    model, chat = tiny_model(architecture), ChatFormat(tiny_tokenizer())

    async def run():
        async with LocalModel(model, chat) as local:
            with monkeypatch.context() as patch:
                patch.setattr(*place, lambda *_: {}["unheard of"])
                asked = (local.sample(prompt, (), Decoding(0, 4), [0]) for prompt in PROMPTS)
                errors = await asyncio.wait_for(asyncio.gather(*asked, return_exceptions=True), 60)
            assert {repr(error) for error in errors} == {repr(AttemptError("sampling failed: KeyError('unheard of')"))}
            return [one.token_ids for one in await local.sample(PROMPTS[0], (), Decoding(0, 4), [0])]

    assert asyncio.run(run()) == sample(LocalModel(model, chat), PROMPTS[:1], Decoding(0, 4), [0])


def test_closing_ends_what_waits_and_lets_go_of_the_weights():
    async def run():
        async with LocalModel(model := tiny_model(), ChatFormat(tiny_tokenizer())) as local:
            weights = weakref.ref(model.lm_head.weight)
            del model
            await local.sample(PROMPTS[0], (), Decoding(0, 2), [0])
            waiting = asyncio.create_task(local.sample(PROMPTS[0], (), Decoding(0, 500), [0]))
            await asyncio.sleep(0)
        with pytest.raises(AttemptError, match="closed"):
            await waiting
        assert weights() is None

    asyncio.run(run())


def test_little_free_memory_makes_the_batch_smaller(monkeypatch):
    free, many = watched()
    monkeypatch.setattr("etude.models.local.memory", lambda: (10_000, 10**9))
    limited, few = watched()
    assert sample(limited, PROMPTS[:2]) == sample(free, PROMPTS[:2])
    assert max(few) < max(many)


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
    prompts = [[Message("user", "Some notes. " * count + f"What comes after {count}?")] for count in range(4)]
    tokenizer, model = load_tokenizer(Checkpoint(SMOL)), load_model(Checkpoint(SMOL))
    tokenizer.padding_side = "left"
    chats = [[{"role": "user", "content": prompt[0].text}] for prompt in prompts]
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    expected = model.generate(**inputs.to(model.device), max_new_tokens=6)[:, inputs["input_ids"].shape[1] :].tolist()
    ours = sample(LocalModel.load(Checkpoint(SMOL)), prompts, Decoding(0, 6), [0])
    assert [[*tokens, *[tokenizer.pad_token_id] * (6 - len(tokens))] for tokens in ours] == expected
