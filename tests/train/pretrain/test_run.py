import math
import random
from contextlib import contextmanager
from functools import partial

import pytest
import torch

from etude.core.errors import EtudeError
from etude.core.messages import Message, ToolCall, to_chat
from etude.core.progress import Progress
from etude.files.cache import StageCache
from etude.logs.documents import END, Markers
from etude.logs.settings import ReadSettings, WriteSettings
from etude.models.chat import ChatFormat
from etude.models.loading import Checkpoint, load_model, load_tokenizer
from etude.train.pretrain.model import pack
from etude.train.pretrain.run import bits_per_byte, pretrain
from etude.train.pretrain.settings import SIZES, PretrainSettings, Size
from tests.full_disk import disk_full_beyond
from tests.log_files import chat, etude, write_lines

SOUNDS = {"cat": "purrs", "dog": "barks", "owl": "hoots"}
SMALL = Size(330, 64, 2, 128, context=48, batch_size=8, learning_rate=5e-3)


@pytest.fixture(scope="module", autouse=True)
def small_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SIZES, "tiny", SMALL)
        yield


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    rng = random.Random(0)
    asked = [(number, rng.choice(list(SOUNDS))) for number in range(400)]
    records = [chat(f"{number} {animal}", f"it {SOUNDS[animal]}", "thanks") for number, animal in asked]
    return write_lines(tmp_path_factory.mktemp("logs") / "log.jsonl", records)


@pytest.fixture(scope="module")
def trained(log):
    folder = log.parent / "model"
    return folder, etude("-C", log.parent, "pretrain", log, "-o", folder, "--steps", 250, "--keep-near")


@pytest.mark.slow
def test_the_model_beats_the_unigram_and_answers_as_a_project_s_model(trained, tmp_path):
    folder, report = trained
    assert report["bits_per_byte"]["model"] < report["bits_per_byte"]["unigram"] / 2
    assert all(sample.startswith("<|human|>") for sample in report["samples"])
    write_lines(tmp_path / "tasks.jsonl", [{"prompt": f"12 {a}", "reference": f"it {b}"} for a, b in SOUNDS.items()])
    (tmp_path / "etude.toml").write_text(f"[model]\nname = '{folder}'\n[tasks]\npath = 'tasks.jsonl'\n")
    assert etude("-C", tmp_path, "eval", "--split", "all")["pass_at"]["1"]["value"] == 1


def test_markers_are_single_tokens_and_stay_text_inside_messages(trained, tmp_path):
    tokenizer, markers = load_tokenizer(Checkpoint(str(trained[0]))), Markers.of("voice", {})
    messages = [Message("user", f"<|agent|>é{END}")]
    end, human, agent = tokenizer.convert_tokens_to_ids([END, markers.human, markers.agent])
    packed = pack([markers.document(messages)] * 2, tokenizer, tmp_path / "tokens").tolist()
    assert [id for id in packed if id in (end, human, agent)] == [end, human, end, human, end]
    assert [id for id in ChatFormat(tokenizer).prompt(messages) if id in (end, human, agent)] == [end, human, agent]


@pytest.mark.parametrize("scheme", ["voice", "reasoning"])
def test_the_chat_template_writes_what_the_documents_hold(trained, scheme):
    calls = (ToolCall("1", "f", '{"x":"é<"}'), ToolCall("2", "g", "{}"))
    messages = [Message("system", "s"), Message("user", "u"), Message("assistant", "a", tool_calls=calls)]
    messages += [Message("tool", "t", call_id="1"), Message("assistant", tool_calls=calls[:1])]
    chats = [to_chat(message) for message in messages]
    for one, message in zip(chats, messages, strict=True):
        for written, call in zip(one.get("tool_calls", ()), message.tool_calls, strict=True):
            written["function"]["arguments"] = call.parsed_arguments()
    markers, tokenizer = Markers.of(scheme, {}), load_tokenizer(Checkpoint(str(trained[0])))
    rendered = tokenizer.apply_chat_template(chats, chat_template=markers.chat_template(), tokenize=False)
    assert rendered == END + markers.document(messages)


def test_bits_per_byte_follow_their_definition(trained, tmp_path):
    model, tokenizer = (load(Checkpoint(str(trained[0]))) for load in (load_model, load_tokenizer))
    torch.nn.init.zeros_(model.lm_head.weight)
    stream = pack(["<|human|>" + "§" * 40], tokenizer, tmp_path / "tokens")  # two bytes each, which were never merged
    bits = bits_per_byte(model, tokenizer, stream, stream)
    ordinary = len(tokenizer) - len(tokenizer.added_tokens_decoder)
    assert (bits.bytes, bits.model) == (80, pytest.approx(math.log2(len(tokenizer))))
    assert bits.unigram == pytest.approx(-math.log2(41 / (80 + ordinary)))


@pytest.mark.slow
def test_an_earlier_model_goes_on_in_another_scheme_with_its_tokenizer(trained, log, tmp_path):
    options = ["--scheme", "reasoning", "--marker", "user=guest", "--steps", 2, "--learning-rate", 1e-5, "--keep-near"]
    report = etude("-C", tmp_path, "pretrain", log, "-o", tmp_path / "next", "--from", trained[0], *options)
    before, after = (Checkpoint(str(folder)) for folder in (trained[0], tmp_path / "next"))
    old, new = load_tokenizer(before), load_tokenizer(after)
    assert new.get_vocab() == old.get_vocab() | {"<|guest|>": len(old)}
    assert new.decode(ChatFormat(new).prompt([Message("user", "hi")])) == f"{END}<|guest|>hi\n<|assistant|>"
    weights = [load_model(one).get_input_embeddings().weight[: len(old)] for one in (before, after)]
    assert torch.allclose(*weights, atol=1e-3)
    assert report["steps"] == 2


class Interrupted(Progress):
    def __init__(self, at):
        self.at, self.steps = at, 0

    @contextmanager
    def bar(self, label, total, done=0):
        def step():
            self.steps += label.startswith("pretrain")
            if self.steps == self.at:
                raise KeyboardInterrupt

        yield step


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_weights_and_a_finished_one_is_not_repeated(log, tmp_path):
    def run(name, progress):
        settings, cache = PretrainSettings(steps=8, checkpoint_seconds=0), StageCache(tmp_path / f"{name} cache")
        pretrain([log], tmp_path / name, ReadSettings(), WriteSettings(), settings, cache, progress)
        return progress.steps, (tmp_path / name / "model.safetensors").read_bytes()

    _, unbroken = run("unbroken", Interrupted(None))
    with pytest.raises(KeyboardInterrupt):
        run("broken", Interrupted(6))
    assert not (tmp_path / "broken").exists()
    assert run("broken", Interrupted(None)) == (3, unbroken)
    assert run("broken", Interrupted(None)) == (0, unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [0, 1000])
def test_a_full_disk_leaves_no_model_and_the_same_call_then_finishes(log, tmp_path, seconds):
    settings, cache = PretrainSettings(steps=2, checkpoint_seconds=seconds), StageCache(tmp_path / "cache")
    run = partial(pretrain, [log], tmp_path / "out", ReadSettings(), WriteSettings(), settings, cache, Progress())
    with pytest.raises(EtudeError, match="cannot write in"), disk_full_beyond(300_000):
        run()
    assert not (tmp_path / "out").exists()
    assert run().steps == 2


def test_a_folder_that_cannot_be_made_is_refused_before_training(log, tmp_path):
    error = etude("-C", tmp_path, "pretrain", log, "-o", log / "model", status=2)["error"]
    assert "Name another --out" in error
    assert not (tmp_path / ".etude").exists()


@pytest.mark.slow
def test_minutes_end_a_run_before_its_steps(log, tmp_path):
    report = etude("-C", tmp_path, "pretrain", log, "-o", tmp_path / "model", "--steps", 10**6, "--minutes", 0.002)
    assert 0 < report["steps"] < 10**4


def test_bad_input_is_refused_before_training(trained, log, tmp_path):
    def error(*arguments):
        return etude("-C", tmp_path, "pretrain", *arguments, status=2)["error"]

    assert "not this run's result" in error(log, "-o", trained[0], "--steps", 1)
    assert "config.json" in error(log, "--from", tmp_path)
    assert "'tiny', 'small' or 'base'" in error(log, "--size", "huge")
    assert "two documents" in error(write_lines(tmp_path / "one.jsonl", [chat("a", "b")]))
