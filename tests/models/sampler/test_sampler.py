import random
from collections import Counter

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from etude.core.sampling import Decoding
from etude.models.machine import has_bfloat16
from etude.models.sampler import cache, shared, transformer
from etude.models.sampler.batch import Sample
from etude.models.sampler.cache import token_bytes
from etude.models.sampler.pick import pick
from etude.models.sampler.plain import PlainSampler
from etude.models.sampler.shared import SharedSampler
from tests.tiny import END, VOCABULARY, tiny_model

ROOMY = 2**26
GRANITE = {"embedding_multiplier": 3, "residual_multiplier": 0.4, "attention_multiplier": 0.2, "logits_scaling": 2}
DENSE = {"mamba_n_heads": 4, "num_local_experts": 0, "shared_intermediate_size": 48, "position_embedding_type": "rope"}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 32}
STOPS = set(range(245, END + 1))  # many, so that rows end at different steps


def mixed_prompts(count):
    """With a common prefix. One is that prefix alone, and one comes twice."""
    chance, prefix = random.Random(0), (5, 6, 7, 8)
    prompts = [prefix + tuple(chance.choices(range(240), k=chance.randint(1, 60))) for _ in range(count - 2)]
    return [prefix, *prompts, prompts[0]]


def random_model(kind, **options):
    """Its norms and biases are random too. Tied weights have the values of a bfloat16 checkpoint."""
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": VOCABULARY}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128}
    ids = {"bos_token_id": END, "eos_token_id": END, "pad_token_id": END}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape | ids | options)).eval()
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, mean=float("norm" in name), std=0.3)
    return model.bfloat16().float() if options.get("tie_word_embeddings") else model


def samples_of(prompts, decoding, k=1):
    return [
        Sample(prompt, decoding, 100 * index + n, decoding.max_tokens)
        for index, prompt in enumerate(prompts)
        for n in range(k)
    ]


def finish(sampler, samples):
    """Returns the number of steps."""
    steps = 0
    while waiting := [one for one in samples if not one.finished]:
        sampler.step(waiting)
        steps += 1
    return steps


def draw(sampler, prompts, decoding, k=1):
    finish(sampler, samples := samples_of(prompts, decoding, k))
    return samples


@torch.no_grad()
def own_logprobs(model, sample):
    """The library's, for each place in the reply."""
    logits = model(torch.tensor([[*sample.prompt, *sample.tokens[:-1]]])).logits[0, len(sample.prompt) - 1 :]
    return (logits / (sample.decoding.temperature or 1)).log_softmax(-1)


def assert_logprobs(model, samples, within=1e-3):
    for one in samples:
        exact = own_logprobs(model, one)[range(len(one.tokens)), one.tokens]
        assert one.logprobs == pytest.approx(exact.tolist(), abs=within)


def counting(model):
    counts = []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel()))
    return counts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options", "fast"),
    [
        ("llama", {"tie_word_embeddings": True}, True),
        ("llama", {"attention_bias": True, "mlp_bias": True, "rope_parameters": YARN}, True),
        ("qwen2", {}, True),
        ("qwen3", {"head_dim": 16}, True),
        ("mistral", {"sliding_window": None}, True),
        ("granite", GRANITE, True),
        ("granitemoehybrid", GRANITE | DENSE | {"layer_types": ["attention"] * 2}, True),
        ("granitemoehybrid", DENSE | {"layer_types": ["attention"] * 2, "num_local_experts": 2}, False),
        ("llama", {"hidden_act": "gelu"}, False),
        ("mistral", {"sliding_window": 8}, False),
        ("gpt2", {}, False),
        ("rwkv", {"attention_hidden_size": 32}, False),
        ("recurrent_gemma", {"lru_width": 32, "block_types": ["recurrent", "attention"]}, False),
        ("gemma4_text", {"head_dim": 8, "global_head_dim": 16, "vocab_size_per_layer_input": VOCABULARY}, False),
    ],
)
def test_greedy_tokens_in_a_batch_are_the_librarys_for_each_prompt_alone(kind, options, fast):
    model, prompts = random_model(kind, **options), mixed_prompts(20 if fast else 5)
    assert transformer.runs(model) == fast
    samplers = [PlainSampler(model, STOPS, ROOMY)]
    if fast:
        packed = SharedSampler(random_model(kind, **options), STOPS, ROOMY, torch.float32)
        samplers = [SharedSampler(model, STOPS, ROOMY), packed]
    for sampler in samplers:
        for one in draw(sampler, prompts, Decoding(0, 12)):
            best = own_logprobs(model, one).max(dim=-1)
            assert one.tokens == best.indices.tolist()
            assert one.logprobs == pytest.approx(best.values.tolist(), abs=1e-3)


def test_forked_samples_equal_those_of_the_plain_engine_and_carry_their_log_probabilities():
    model, prompts, decoding = tiny_model(), mixed_prompts(10), Decoding(0.6, 12, top_k=20, top_p=0.95)
    samples, plain = (draw(kind(model, STOPS, ROOMY), prompts, decoding, k=6) for kind in (SharedSampler, PlainSampler))
    assert [one.tokens for one in samples] == [one.tokens for one in plain]
    assert len({tuple(one.tokens) for one in samples}) > 40
    assert len({len(one.tokens) for one in samples}) > 3
    assert_logprobs(model, samples[::7])


@pytest.mark.slow
@pytest.mark.parametrize("slots", [300, 100_000])
def test_a_sample_is_the_same_whatever_joins_and_leaves_its_batch(slots, monkeypatch):
    monkeypatch.setattr(shared, "_PROMPT_TOKENS", 24)
    model, chance = tiny_model(), random.Random(1)
    decodings = [Decoding(0, 40), Decoding(0.3, 20), Decoding(1, 6, top_k=5)]
    asked = [(prompt, chance.choice(decodings), chance.choice([1, 3])) for prompt in mixed_prompts(12) * 2]
    asked.append((asked[1][0], decodings[2], 70))
    sampler, wanted, kept, joined = SharedSampler(model, STOPS, slots * token_bytes(model)), [], [], 0
    while asked or wanted:
        if asked and (not wanted or chance.random() < 0.5):
            prompt, decoding, k = asked.pop()
            wanted += samples_of([prompt], decoding, k)
        if len(wanted) > 1 and chance.random() < 0.1:
            wanted.remove(chance.choice(wanted))
        begun = {one for one in wanted if one.tokens}
        sampler.step(wanted)
        joined += bool(begun and set(sampler.running) - begun)
        kept += [one for one in wanted if one.finished]
        wanted = [one for one in wanted if not one.finished]
    alone = [Sample(one.prompt, one.decoding, one.seed, one.max_tokens) for one in kept]
    finish(PlainSampler(model, STOPS, ROOMY), alone)
    assert [one.tokens for one in kept] == [one.tokens for one in alone]
    assert joined > 5 or slots == 300


def test_no_token_is_computed_twice_even_for_a_later_request(monkeypatch):
    monkeypatch.setattr(shared, "_GUESS_UP_TO_ROWS", 0)
    counts, prompts = counting(model := tiny_model()), mixed_prompts(10)[1:-1]
    samples = draw(sampler := SharedSampler(model, STOPS, ROOMY), prompts, Decoding(0.5, 12), k=8)
    whole = [(*one.prompt, *one.tokens) for one in samples]
    assert sum(counts) == len({tokens[:end] for tokens in whole for end in range(1, len(tokens))})
    counts.clear()
    again = draw(sampler, prompts, Decoding(0.5, 1))
    assert counts == [len(prompts)]
    assert_logprobs(model, again)


@pytest.mark.parametrize("temperature", [0, 0.3])
def test_a_reply_that_repeats_itself_takes_few_steps_and_is_unchanged(temperature, monkeypatch):
    model, decoding = random_model("llama", vocab_size=6, pad_token_id=None), Decoding(temperature, 100)
    steps = finish(SharedSampler(model, (), ROOMY), samples := samples_of([(1, 2, 3), (4, 0)], decoding))
    monkeypatch.setattr(shared, "_GUESS_UP_TO_ROWS", 0)
    plain = draw(SharedSampler(model, (), ROOMY), [one.prompt for one in samples], decoding)
    assert [one.tokens for one in samples] == [one.tokens for one in plain]
    assert_logprobs(model, samples)
    assert steps < 80


def test_a_prompt_too_long_to_hold_all_its_scores_gives_the_same_logits():
    model, prompt = tiny_model(), tuple(random.Random(0).choices(range(240), k=2600))
    assert_logprobs(model, draw(SharedSampler(model, STOPS, ROOMY), [prompt], Decoding(0, 2)))


@pytest.mark.skipif(not has_bfloat16(), reason="this CPU has no bfloat16")
def test_in_bfloat16_the_log_probabilities_stay_close():
    samples = draw(SharedSampler(tiny_model(), STOPS, ROOMY, torch.bfloat16), mixed_prompts(6), Decoding(1, 8), k=3)
    assert_logprobs(tiny_model(), samples, within=0.3)


@pytest.mark.parametrize("top_k", [1, 7])
def test_the_likeliest_tokens_of_a_large_vocabulary_are_found(top_k):
    logits = torch.randn(5, 4096, generator=torch.Generator().manual_seed(0))
    logits[0, 70:75] += 9  # several in one block
    picks = pick(logits.clone(), [[n / 400 for n in range(1, 401)]] * 5, Decoding(9, 1, top_k))
    assert [{token for token, _ in row} for row in picks] == list(map(set, logits.topk(top_k).indices.tolist()))


@pytest.mark.parametrize(
    ("decoding", "shares"),
    [
        (Decoding(1, 1), [0.05, 0.5, 0.15, 0.3]),
        (Decoding(0.5, 1), [0.007, 0.685, 0.062, 0.247]),
        (Decoding(1, 1, top_k=2), [0, 0.625, 0, 0.375]),
        (Decoding(1, 1, top_p=0.85), [0, 0.526, 0.158, 0.316]),
    ],
)
def test_tokens_are_drawn_with_the_right_chances(decoding, shares):
    draws = [Sample((0,), decoding, seed, 1).draw() for seed in range(4000)]
    [picks] = pick(torch.tensor([[0.05, 0.5, 0.15, 0.3]]).log(), [draws], decoding)
    counts = Counter(token for token, _ in picks)
    assert [counts[token] / 4000 for token in range(4)] == pytest.approx(shares, abs=0.02)
    assert {token for token in range(4) if shares[token]} == set(counts)


def test_a_long_start_that_all_prompts_share_is_read_once_and_changes_no_logprob(monkeypatch):
    reads, attend = [], cache._attend_after
    monkeypatch.setattr(cache, "_attend_after", lambda slots, *rest: reads.append(slots) or attend(slots, *rest))
    model, start = tiny_model(), tuple(random.Random(1).choices(range(240), k=170))
    prompts = [start + prompt for prompt in mixed_prompts(6)] + [start[:165] + (9,) * 20]
    assert_logprobs(model, draw(SharedSampler(model, STOPS, ROOMY), prompts, Decoding(1.0, 12), k=2))
    assert set(reads) == {160}
