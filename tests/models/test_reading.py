"""Every way to load a model, with a hub that fails and with files that are damaged."""

import shutil
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest
from huggingface_hub import constants, set_client_factory
from huggingface_hub.utils._http import default_client_factory
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from etude.core.errors import EtudeError, InputError
from etude.export.policy import FORMATS
from etude.export.source import Source
from etude.models import loading
from etude.models.embedding import Embedder
from etude.models.loading import Checkpoint, hub_revision, load_outline
from etude.models.local import LocalModel
from tests.deciders import QUESTIONS, STATE, decider_of, numbers

COMMIT = "a" * 40
LOADERS = {
    "sampling": lambda name, _: LocalModel.load(Checkpoint(name)),
    "training": lambda name, _: load_outline(Checkpoint(name)),
    "embedding": lambda name, _: Embedder(Checkpoint(name)),
    "decisions": lambda name, _: decider_of(name).ask(STATE, QUESTIONS),
    "rewards": lambda name, _: decider_of(name, readout="classifier").rewards([("a", "b")]),
    "merged export": lambda name, folder: FORMATS["merged"].write(Source.load(Checkpoint(name)), folder),
    "gguf export": lambda name, folder: FORMATS["gguf"].write(Source.load(Checkpoint(name)), folder),
}
FROM_THE_HUB = LOADERS | {
    "revision": lambda name, _: hub_revision(name),
    "gguf": lambda name, _: decider_of(name, backend="llama", gguf_file="model.gguf").ask(STATE, QUESTIONS),
}


@contextmanager
def answering(status):
    """Yields the port of a server that answers so. For anything but a status, nothing listens on it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

        do_HEAD = do_GET

    if not isinstance(status, int):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            yield closed.getsockname()[1]
        return
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def asked(request, monkeypatch, tmp_path):
    """The paths that were asked of the hub, which is on loopback, fails as the parameter says, and has a new cache."""
    paths = []

    def to_loopback(sent):
        sent.url = sent.url.copy_with(scheme="http", host="127.0.0.1", port=port)
        paths.append(sent.url.path)

    def client():
        hooks = [*default_client_factory().event_hooks["request"], to_loopback]
        return httpx2.Client(event_hooks={"request": hooks}, trust_env=False)

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", request.param == "offline")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(loading, "_answers", {})
    monkeypatch.setattr(loading, "_PAUSE_SECONDS", 0)
    with answering(request.param) as port:
        set_client_factory(client)
        yield paths
        set_client_factory(default_client_factory)


def cached(folder, name, tmp_path):
    repository = tmp_path / "cache" / f"models--{name.replace('/', '--')}"
    shutil.copytree(folder, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    return repository


@pytest.mark.parametrize(
    ("asked", "cause"),
    [("offline", "HF_HUB_OFFLINE is set"), ("closed", "cannot be reached"), (500, "status 500")],
    indirect=["asked"],
)
def test_in_an_outage_the_hub_is_asked_twice_and_the_error_names_it(asked, cause, tmp_path):
    for load in FROM_THE_HUB.values():
        with pytest.raises(EtudeError, match=f"cannot download the model 'org/m': .*{cause}"):
            load("org/m", tmp_path)
    assert len(asked) == (0 if constants.HF_HUB_OFFLINE else 2)


@pytest.mark.parametrize("asked", [401, 404], indirect=True)
def test_a_name_that_the_hub_refuses_is_bad_input(asked, tmp_path):
    for load in FROM_THE_HUB.values():
        with pytest.raises(InputError, match=r"'org/m' is neither a folder nor .* status 40.*hf auth login"):
            load("org/m", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("asked", ["closed"], indirect=True)
def test_in_an_outage_the_cache_serves_and_half_a_download_is_named_as_such(asked, tiny, tmp_path):
    repository = cached(tiny("llama"), "org/m", tmp_path)
    assert hub_revision("org/m") == COMMIT
    for way in ("sampling", "training", "embedding", "decisions"):
        assert LOADERS[way]("org/m", tmp_path) is not None
    (repository / "snapshots" / COMMIT / "model.safetensors").unlink()
    with pytest.raises(EtudeError, match="no whole copy"):
        LOADERS["sampling"]("org/m", tmp_path)
    assert (len(asked), constants.HF_HUB_OFFLINE) == (2, False)


@pytest.mark.parametrize("asked", ["closed"], indirect=True)
def test_an_adapter_or_a_tokenizer_from_the_hub_fails_under_its_own_name(asked, tiny):
    for part in ("adapter", "tokenizer"):
        with pytest.raises(EtudeError, match="cannot download the model 'org/part'"):
            decider_of(tiny("llama"), **{part: "org/part"}).ask(STATE, QUESTIONS)


@pytest.mark.parametrize("asked", ["offline"], indirect=True)
def test_a_cached_adapter_works_offline_although_it_has_no_config_json(asked, tiny, tmp_path):
    lora = LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny("llama")), lora).save_pretrained(tmp_path / "lora")
    known_to_lack = cached(tmp_path / "lora", "org/lora", tmp_path) / ".no_exist" / COMMIT
    known_to_lack.mkdir(parents=True)
    (known_to_lack / "config.json").touch()
    here, there = (
        decider_of(name, base_model=tiny("llama"), adapter="auto") for name in (tmp_path / "lora", "org/lora")
    )
    assert numbers(there.ask(STATE, QUESTIONS)) == numbers(here.ask(STATE, QUESTIONS))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_file_that_was_cut_short_is_an_error_that_names_the_folder(name, tiny, tmp_path):
    for way, load in LOADERS.items():
        folder = shutil.copytree(tiny("reward" if way == "rewards" else "llama"), tmp_path / way)
        (folder / name).write_bytes((folder / name).read_bytes()[: (folder / name).stat().st_size // 2])
        if (way, name) != ("training", "tokenizer.json"):  # an outline has no tokenizer
            with pytest.raises(EtudeError, match=f"cannot load .*{way}.* copy or download it again"):
                load(str(folder), tmp_path)


@pytest.mark.parametrize("way", ["sampling", "training", "decisions", "merged export", "gguf export"])
def test_missing_weights_are_never_filled_with_random_ones(way, tiny, tmp_path):
    file = shutil.copytree(tiny("llama"), tmp_path / "model") / "model.safetensors"
    save_file({name: one for name, one in load_file(file).items() if ".layers.1." not in name}, file)
    with pytest.raises(EtudeError, match=r"no weights for model\.layers\.1"):
        LOADERS[way](str(file.parent), tmp_path)


@pytest.mark.parametrize(
    ("way", "kind"), [("sampling", "qwen2"), ("sampling", "gpt2"), ("embedding", "bert"), ("rewards", "reranker")]
)
def test_a_missing_tokenizer_is_never_replaced_by_an_empty_one(way, kind, tiny, tmp_path):
    folder = shutil.copytree(tiny(kind), tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(EtudeError, match="it has no tokenizer"):
        LOADERS[way](str(folder), tmp_path)
