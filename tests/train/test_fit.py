import weakref

import pytest
import torch
from safetensors.torch import load_file

from etude import Message
from etude.core.errors import EtudeError
from etude.core.messages import ToolCall
from etude.core.policy import NothingToLearn
from etude.models.chat import ChatFormat
from etude.models.loading import Checkpoint, load_model, load_tokenizer
from etude.train import fit as fitting
from etude.train import job, shortcuts
from etude.train.memory import Footprint
from etude.train.settings import TrainSettings
from tests.full_disk import disk_full_beyond
from tests.records import attempt

pytestmark = pytest.mark.slow

CALLED = [Message("assistant", tool_calls=(ToolCall("c", "look", "{}"),)), Message("tool", "found it", call_id="c")]
PAIRS = [
    (attempt([*CALLED, Message("assistant", "yes")], task="tool"), attempt("never", "fail", task="tool")),
    *((attempt("yes", task="t" * n), attempt("no" * n, "fail", task="t" * n)) for n in range(1, 4)),
]
ROWS = {"sft": [pair[:1] for pair in PAIRS], "dpo": PAIRS}


@pytest.fixture
def fit(tiny_folder, tmp_path, heard):
    def fit(method="sft", name="out", rows=None, seed=0, parent=None, four_bit=False, **settings):
        settings = TrainSettings(**{"method": method, "epochs": 2, "learning_rate": 0.01} | settings)
        checkpoint, work = Checkpoint(str(tiny_folder), adapter=parent, four_bit=four_bit), tmp_path / f"{name}.work"
        return fitting.fit(checkpoint, rows or ROWS[method], settings, seed, tmp_path / name, work, heard)

    return fit


def log_probabilities(folder, one, adapter=None, four_bit=False):
    """Of each token that the model wrote, computed without a trainer."""
    checkpoint = Checkpoint(str(folder), adapter=adapter, four_bit=four_bit)
    [tokens] = ChatFormat(load_tokenizer(checkpoint)).training_tokens(one.transcript)
    ids = torch.tensor(tokens.ids)
    with torch.no_grad():
        every = load_model(checkpoint)(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    return every[torch.tensor(tokens.loss[1:])]


def weights(folder):
    return torch.cat([tensor.flatten() for tensor in load_file(folder / "adapter_model.safetensors").values()])


@pytest.mark.parametrize(("method", "preference_term"), [("sft", 0), ("dpo", 0.6931)])
def test_the_first_loss_is_that_of_the_models_own_tokens(fit, tiny_folder, method, preference_term):
    expected = -torch.cat([log_probabilities(tiny_folder, chosen) for chosen, _ in PAIRS]).mean() + preference_term
    assert fit(method).losses[0] == pytest.approx(expected.item(), abs=1e-3)


def test_dpo_makes_the_chosen_reply_likelier_and_widens_its_lead(fit, tiny_folder, tmp_path):
    fit("dpo", epochs=6)
    chosen, rejected = (
        log_probabilities(tiny_folder, one, tmp_path / "out").sum() - log_probabilities(tiny_folder, one).sum()
        for one in PAIRS[2]
    )
    assert chosen > max(rejected, 0)


@pytest.mark.parametrize("method", ["sft", "dpo"])
def test_the_cpu_shortcuts_change_no_loss(fit, monkeypatch, method):
    quick = fit(method, epochs=3).losses
    monkeypatch.setattr(job, "take_shortcuts", lambda model: None)
    monkeypatch.setattr(fitting, "share_prefixes", lambda *_: False)
    assert fit(method, "plain", epochs=3).losses == pytest.approx(quick, abs=1e-3)


@pytest.mark.parametrize(("shared", "at_once"), [(True, 4), (False, 1)])
def test_what_all_rows_begin_with_takes_memory_once(fit, tiny_folder, monkeypatch, shared, at_once):
    def watched(*arguments):
        tries.extend(passes(*arguments))
        return tries

    passes, tries, labels = fitting.passes, [], "yes no never " * 10
    rows = [(attempt("yes", task=f"{labels}{n}" if shared else f"{n}{labels}"),) for n in range(4)]
    checkpoint = Checkpoint(str(tiny_folder))
    [tokens] = ChatFormat.load(checkpoint).training_tokens(rows[0][0].transcript)
    footprint = Footprint.of(checkpoint, TrainSettings())
    free = footprint.fixed + 3 * len(tokens.ids) * footprint.per_token  # half is used: a row and a half
    monkeypatch.setattr("etude.train.memory.memory", lambda: (free, free))
    monkeypatch.setattr(fitting, "passes", watched)
    assert fit(rows=rows, epochs=1).losses
    assert tries[0] == job.Pass(at_once)


@pytest.mark.parametrize("method", ["sft", "dpo"])
def test_bfloat16_follows_the_losses_of_float32_and_saves_a_float32_adapter(fit, monkeypatch, tmp_path, method):
    exact = fit(method, "exact").losses
    monkeypatch.setattr(shortcuts, "gains_from_bfloat16", lambda _width: True)
    monkeypatch.setattr(fitting, "passes", lambda *_: [job.Pass(4, recompute=True)])
    assert fit(method).losses == pytest.approx(exact, rel=0.03)
    assert weights(tmp_path / "out").dtype == torch.float32


def test_the_model_is_gone_after_training(fit, monkeypatch):
    def watched(*arguments, **options):
        alive.add(model := load_model(*arguments, **options))
        return model

    alive = weakref.WeakSet()
    monkeypatch.setattr(job, "load_model", watched)
    assert fit().losses
    assert not alive


def test_a_seed_repeats_an_adapter(fit, tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        fit(name=name, seed=seed)
    assert torch.equal(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert not torch.equal(weights(tmp_path / "a"), weights(tmp_path / "c"))


@pytest.mark.parametrize("method", ["sft", "dpo"])
def test_a_later_round_goes_on_from_its_parent(fit, tiny_folder, tmp_path, method):
    fit(name="parent", epochs=4)
    inherited = -torch.cat([log_probabilities(tiny_folder, one, tmp_path / "parent") for one, _ in PAIRS]).mean()
    first = fit(method, parent=tmp_path / "parent").losses[0]
    assert first == pytest.approx(inherited.item() + (method == "dpo") * 0.6931, abs=1e-3)


def test_rows_past_the_limit_are_counted_and_never_cut(fit, heard):
    long = (attempt("x" * 200 + "a"), attempt("x" * 200 + "b", "fail"))
    fitted = fit("dpo", rows=[long, PAIRS[1]], max_length=100)
    assert (fitted.rows, fitted.skipped) == ([PAIRS[1]], {"too_long": 1})
    assert "1 of 2 training rows are longer than [train] max_length" in heard.warnings[0]
    with pytest.raises(NothingToLearn, match="max_length"):
        fit("dpo", rows=[long], max_length=100)


def test_out_of_memory_means_fewer_rows_at_once_and_the_same_steps(fit, monkeypatch, heard):
    def cramped(*arguments, **options):
        def check(_, __, inputs):
            if len(inputs["input_ids"]) > 1:
                raise torch.OutOfMemoryError("CUDA out of memory")

        model = load_model(*arguments, **options)
        model.base_model.register_forward_pre_hook(check, with_kwargs=True)
        return model

    roomy = fit().losses
    monkeypatch.setattr(job, "load_model", cramped)
    assert fit(name="cramped").losses == pytest.approx(roomy, abs=1e-3)
    assert len(heard.warnings) == 2


@pytest.mark.parametrize(("seconds", "room"), [(1000, 20_000), (0, 20_000), (0, 100_000)])
def test_a_full_disk_stops_training_and_the_same_call_then_finishes(fit, tmp_path, seconds, room):
    """It is met by the adapter, by a checkpoint's weights, and by its optimizer's state."""
    with pytest.raises(EtudeError, match="cannot write in"), disk_full_beyond(room):
        fit(checkpoint_seconds=seconds)
    assert fit(checkpoint_seconds=seconds).losses == fit(name="roomy").losses


@pytest.mark.parametrize("batch_size", [4, 1])
def test_a_run_that_stopped_after_its_last_step_takes_no_further_step(fit, tmp_path, batch_size):
    options = {"epochs": None, "steps": 2, "batch_size": batch_size, "checkpoint_seconds": 0}
    losses, trained = fit(**options).losses, weights(tmp_path / "out")
    assert fit(**options).losses == losses
    assert torch.equal(weights(tmp_path / "out"), trained)


@pytest.mark.parametrize("name", ["optimizer.pt", "adapter_model.safetensors", "trainer_state.json"])
def test_a_damaged_checkpoint_is_named_with_what_to_delete(fit, tmp_path, name):
    fit(checkpoint_seconds=0)
    file = tmp_path / "out.work" / "checkpoint-1" / name
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(EtudeError, match=r"cannot resume from .*checkpoint-1.* delete .*out\.work"):
        fit(checkpoint_seconds=0)


def test_each_step_is_reported_as_it_ends(fit, heard):
    losses = fit("dpo").losses
    assert [heard.steps[number]["loss"] for number in (1, 2)] == losses
    assert heard.steps[2]["pair_margin"] > heard.steps[1]["pair_margin"]


def test_two_processes_train_the_adapter_that_one_does(fit, tmp_path, heard):
    together = fit(name="two", processes=2).losses
    assert sorted(heard.steps) == [1, 2]
    assert together == pytest.approx(fit(name="one").losses, abs=1e-3)
    assert torch.cosine_similarity(weights(tmp_path / "two"), weights(tmp_path / "one"), dim=0) > 0.9999


def test_four_bit_weights_are_trained_on_and_loaded_again_as_they_were(fit, tiny_folder, tmp_path):
    pytest.importorskip("bitsandbytes")

    def loss(adapter, four_bit):
        tokens = [log_probabilities(tiny_folder, chosen, adapter, four_bit) for chosen, _ in PAIRS]
        return pytest.approx(-torch.cat(tokens).mean().item(), abs=1e-3)

    first = fit(name="parent", four_bit=True).losses[0]
    assert loss(None, four_bit=False) != first == loss(None, four_bit=True)
    assert first > fit(parent=tmp_path / "parent", four_bit=True).losses[0] == loss(tmp_path / "parent", four_bit=True)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"processes": 3, "batch_size": 4}, "multiple of 3"),
        ({"steps": 5, "epochs": 1}, "not both"),
        ({"vllm_url": "http://127.0.0.1:8000"}, "needs sampler"),
        ({"method": "grpo", "unverified": True}, "needs method"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(settings, said):
    with pytest.raises(ValueError, match=said):
        TrainSettings(**settings)


def test_defaults_suit_the_size_of_the_model_and_of_the_data():
    small, large = TrainSettings().schedule(135e6, rows=30), TrainSettings().schedule(8e9, rows=5000)
    assert small.learning_rate > large.learning_rate
    assert (small.epochs, large.epochs) == (3, 1)
    assert TrainSettings(processes=3).schedule(135e6, rows=30).batch_size == 6
