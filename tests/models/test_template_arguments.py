import pytest

from etude import InputError, Message, Project
from etude.core.messages import ToolSpec
from etude.core.progress import Progress
from etude.core.settings import checked
from etude.methods.weights import WeightLearner
from etude.models.artifacts import CHAT_SETTINGS
from etude.models.chat import ChatFormat
from etude.models.provider import ModelProvider
from etude.models.settings import ModelSettings
from etude.train.settings import TrainSettings
from tests.loopback import ChatServer, completion
from tests.projects import questions, served, write_project
from tests.tiny import CHATML, save_tiny, tiny_tokenizer

OFF = {"enable_thinking": False}
OWN, IN_BODY = {"chat_template_kwargs": OFF}, {"extra_body": {"chat_template_kwargs": OFF}}
SERVER = {"name": "served", "base_url": "http://127.0.0.1:1/v1", "weights": "model"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = save_tiny(tmp_path_factory.mktemp("switched") / "model")
    switch = "{{ '<think></think>' if add_generation_prompt and enable_thinking is false }}"
    tiny_tokenizer(CHATML + switch).save_pretrained(folder)
    return folder.parent


def in_process(root, table):
    """The prompt that the table's weights get, and what ids hold of the settings for sampling and for training."""
    provider = ModelProvider(ModelSettings(**table), None, root, Progress())
    policy = provider.trainable(provider.policy(provider.model))
    chat = ChatFormat.load(provider.checkpoint(policy))
    prompt = chat.tokenizer.decode(chat.prompt([Message("user", "Q")]))
    return prompt, provider.request_options(policy), WeightLearner(TrainSettings(), provider).identity


@pytest.mark.parametrize("table", [{"name": "model"} | OWN, SERVER | OWN, SERVER | IN_BODY, SERVER | OWN | IN_BODY])
def test_they_reach_the_template_and_the_ids_only_when_they_are_set(root, table):
    prompt, request, learner = in_process(root, {"name": "model"})
    assert (request, OWN.keys() & learner) == ({"chat": 2}, set())
    assert in_process(root, table) == (prompt + "<think></think>", request | OWN, learner | OWN)


@pytest.mark.slow
def test_an_adapter_keeps_those_that_it_was_trained_with(root, tmp_path):
    def opened(**keys):
        model = {"name": str(root / "model")} | keys
        tables = {"collect": {"k": 1, "max_tokens": 2}, "train": {"steps": 1}}
        return Project(write_project(tmp_path, questions(2, 2), model=model, **tables), quiet=True)

    with opened(tool_calls="tags", **OWN) as project:
        project.promote(project.improve(method="sft", gate=False).candidate)
        request = project._context.provider.request_options(adapted := project._context.lineage.current())
    with opened() as project:
        provider, lineage = project._context.provider, project._context.lineage
        own, base = (provider.checkpoint(policy) for policy in (lineage.current(), lineage.base))
        assert (own.template_options, own.tool_tags, base.template_options, base.tool_tags) == (OFF, True, {}, False)
        assert provider.request_options(adapted) == request
    vllm = SERVER | {"weights": adapted.model, "load_adapters": True, "extra_body": {"chat_template_kwargs": {"a": 1}}}
    provider = ModelProvider(ModelSettings(**vllm), None, tmp_path, Progress())
    assert provider.request_options(adapted) == [SERVER["base_url"], [OWN, "tags"]]
    (provider.adapters.folder(adapted.adapter) / CHAT_SETTINGS).unlink()  # as release 0.1.0 left it
    assert provider.checkpoint(adapted).template_options == {"a": 1}


def test_a_server_is_sent_them(tmp_path):
    with ChatServer(lambda body: completion(str(body["chat_template_kwargs"]))) as server:
        write_project(tmp_path, questions(1), model=served(server, **OWN))
        with Project(tmp_path, quiet=True) as project:
            assert project.ask("Q").answer == str(OFF)


def test_weights_behind_a_server_that_gets_tags_are_trained_on_tags():
    native = "{{ tools }}" + CHATML.replace("m.content", "m.content ~ m.tool_calls")
    chat = ChatFormat(tiny_tokenizer(native), tags=True)
    assert "<tool_call>" in chat.tokenizer.decode(chat.prompt([Message("user", "Q")], [ToolSpec("f", "Finds.", {})]))


@pytest.mark.parametrize(
    ("table", "fault"),
    [
        (SERVER | IN_BODY | {"chat_template_kwargs": {"enable_thinking": True}}, "enable_thinking different values"),
        ({"name": "m", "chat_template_kwargs": {"a -%}": 1}}, "cannot be an argument"),
        ({"name": "m", "chat_template_kwargs": {"messages": []}}, "cannot be an argument"),
        ({"name": "m", "chat_template_kwargs": {"a": float("nan")}}, "JSON values"),
        ({"name": "m", "command": "agent", "sandbox": "off"} | OWN, "does not apply to a command"),
    ],
)
def test_bad_ones_are_refused(table, fault):
    with pytest.raises(InputError, match=fault):
        checked(ModelSettings, **table)


def test_a_value_stays_text():
    text = '"é😀\\\n-%}{{ 1 + 1 }}'
    chat = ChatFormat(tiny_tokenizer("{{ note }}" + CHATML), {"note": text})
    assert chat.tokenizer.decode(chat.prompt([Message("user", "Q")])).startswith(text)


def test_new_ones_replace_those_that_an_export_holds():
    exported = ChatFormat(tiny_tokenizer("{{ a }}{{ b }}" + CHATML), {"a": 1, "b": 2}).template
    chat = ChatFormat(tiny_tokenizer(exported), {"a": 3})
    assert chat.tokenizer.decode(chat.prompt([Message("user", "Q")])).startswith("32<|im_start|>")
