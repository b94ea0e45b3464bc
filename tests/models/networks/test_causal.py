import random

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from etude.models.networks import causal
from etude.models.networks.loading import Weights, load_network
from etude.models.networks.passes import Pass, shared_prefixes
from etude.models.networks.sources import Source


def branching(chance, count):
    """Sequences that start as, equal or continue earlier ones."""
    sequences = [(5, 6, 7)]
    for _ in range(count):
        start = (earlier := chance.choice(sequences))[: chance.randint(0, len(earlier))]
        sequences.append(start + tuple(chance.randint(10, 14) for _ in range(chance.randint(not start, 12))))
    return sequences


@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3", "gpt2"])
def test_passes_give_what_the_model_gives_for_each_alone(tiny, kind, monkeypatch):
    monkeypatch.setattr(causal, "_CHUNK", 7)
    sequences, model = branching(random.Random(0), 25), AutoModelForCausalLM.from_pretrained(tiny(kind))
    words, states = (load_network(Weights(Source(tiny(kind))), top).network for top in ("words", "states"))

    labels = words.run([Pass(ids, labels=(20, 21)) for ids in sequences])
    likelihoods = words.run([Pass(ids, continuation=(11, 12)) for ids in sequences])
    means = states.run([Pass(ids, spans=((0, len(ids)), (0, 1))) for ids in sequences])
    lasts = states.run([Pass(ids) for ids in sequences])

    for index, ids in enumerate(sequences):
        with torch.no_grad():
            alone = model(torch.tensor([[*ids, 11]]), output_hidden_states=True)
        logprobs, hidden = alone.logits[0].log_softmax(-1), alone.hidden_states[-1][0, :-1]
        np.testing.assert_allclose(labels[index].values, alone.logits[0, -2, [20, 21]], atol=1e-4)
        np.testing.assert_allclose(likelihoods[index].values, [logprobs[-2, 11], logprobs[-1, 12]], atol=1e-4)
        np.testing.assert_allclose(means[index].values, [hidden.mean(0).tolist(), hidden[0].tolist()], atol=1e-4)
        np.testing.assert_allclose(lasts[index].values, hidden[-1], atol=1e-4)


def test_a_common_prefix_goes_through_the_model_once(tiny):
    decoder, read = AutoModelForCausalLM.from_pretrained(tiny("llama")).get_decoder(), []
    decoder.embed_tokens.register_forward_hook(lambda _, inputs, __: read.append(inputs[0].numel()))
    sequences = [(*[9] * 600, 20 + number, 30) for number in range(8)]
    with torch.no_grad():
        causal.hidden_states(decoder, sequences, [[601]] * 8)
    assert sum(read) == 600 + 8 * 2 == sum(map(len, sequences)) - shared_prefixes(sequences)
