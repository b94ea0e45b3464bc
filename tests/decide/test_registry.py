import json
import random
import shutil

import pytest

from etude.core.errors import InputError
from etude.decide import jev_compat
from etude.decide.decider import Decider
from etude.decide.registry import Registry
from tests.deciders import QUESTIONS, STATE, decider_of


def with_metadata(source, folder, metadata):
    shutil.copytree(source, folder)
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | metadata))
    return folder


def test_metadata_recipe_file_and_inline_config_merge_deeply_and_the_last_wins(tiny, tmp_path):
    def layer(value, *names):
        return {"calibration": {"choice": {"bias": dict.fromkeys(names, value)}}}

    metadata = {"decision": layer(1, "v1.0", "b", "c", "d"), "decision.readout": "option_likelihood"}
    with_metadata(tiny("llama"), tmp_path / "model", metadata)
    (tmp_path / "more.json").write_text(json.dumps({"decision": layer(3, "c", "d")}))
    model = {
        "model": "model",
        "recipe": "r",
        "config_path": "more.json",
        "config": {"decision.calibration.choice.bias.d": 4},
    }
    document = {"recipes": {"r": layer(2, "b", "c", "d")}, "models": {"m": model}}
    (tmp_path / "registry.json").write_text(json.dumps(document), encoding="utf-8-sig")

    settings = Decider(tmp_path / "registry.json").settings()
    assert settings.calibration["choice"].bias == {"v1.0": 1, "b": 2, "c": 3, "d": 4}
    assert settings.readout == "option_likelihood"


def test_a_dotted_key_wins_over_a_nested_one(tiny):
    config = {"decision.temperature": 3, "decision": {"temperature": 2, "window": 9}}
    settings = decider_of(tiny("llama"), **config).settings()
    assert (settings.temperature, settings.window) == (3, 9)


def test_a_name_chooses_no_readout(tiny, tmp_path):
    assert (
        decider_of(with_metadata(tiny("llama"), tmp_path / "nli-gliclass-laya", {})).settings().readout
        == "label_logits"
    )


def test_a_checkpoint_can_neither_trust_itself_nor_name_a_server(tiny, tmp_path):
    trusting = {"decision": {"trust_remote_code": True, "loader.trust_remote_code": True}}
    assert not decider_of(with_metadata(tiny("llama"), tmp_path / "a", trusting)).settings().trust_remote_code
    calling = {"decision": {"readout": "gliformer_native", "endpoint": "http://127.0.0.1:1/"}}
    with pytest.raises(InputError, match="only the registry may"):
        decider_of(with_metadata(tiny("llama"), tmp_path / "b", calling)).settings()


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"models": {"m": {"model": "a/b", "config": {"decision.readout": "nil"}}}}, "no readout 'nil'"),
        ({"models": {"m": {"model": "a/b", "recipe": "nope"}}}, "recipe 'nope'"),
        ({"default": "x", "models": {"m": {"model": "a/b"}}}, "default 'x' is not one"),
        ({"default": "m", "models": {"m": {"model": "a/b", "enabled": False}}}, "not enabled"),
        ({"models": {"m": {"model": "a/b", "config": {"windoww": 5}}}}, "windoww: unknown name"),
        ({"models": {"m": {"model": "a/b", "recipe": "nli", "config": {"orders": "given"}}}}, "orders: unknown name"),
        ({"models": {"m": {"model": "a/b", "recipe": "nli", "config": {"template": "{state.x}"}}}}, "not one of"),
        ({"models": {"m": {"model": "a/b", "config": {"temperature": 0}}}}, "temperature"),
        ({"models": {"m": {"model": "a/b", "config": {"question_types": "noul"}}}}, "question_types"),
        ({"models": {"m": {"model": "a/b", "config": {"decision": []}}}}, "must be an object"),
        ({"models": {"m": {"model": "a/b", "config_path": "gone.json"}}}, "cannot be read"),
        ({"models": {"m": {"model": "a/b", "config": {"a." * 2000 + "a": 1, "a." * 2000 + "b": 1}}}}, "100 deep"),
        ({"models": {"m": {"model": "a/b", "config": {"a": json.loads("[" * 101 + "]" * 101)}}}}, "100 deep"),
        ({"models": {"m": {"model": "~no-such-user/m"}}}, "usable path"),
        ({"models": {"m": {"model": "m" * 5000}}}, "usable path"),
        ({"version": 2, "models": {"m": {"model": "a/b"}}}, "version"),
        ({"models": {}}, "at least 1"),
    ],
)
def test_a_fault_is_an_error_at_load(document, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        Registry.parse(document, tmp_path)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"enabled": False}, "not enabled"), ({"support_status": "pending"}, "pending"), ({"backend": "mlx"}, "mlx")],
)
def test_a_model_that_cannot_be_used_is_refused_by_name_and_not_checked(fields, cause, tmp_path):
    off = {"model": "a/b", "config": {"readout": "not_built_yet"}} | fields
    registry = Registry.parse({"models": {"off": off, "on": {"model": "a/b"}}}, tmp_path)
    assert [entry.name for entry in registry.usable()] == [registry.entry("jev-latest").name] == ["on"]
    with pytest.raises(InputError, match=cause):
        registry.entry("off")


def test_undeclared_types_are_unsupported_and_the_rest_is_answered(tiny):
    answers = decider_of(tiny("llama"), question_types=["score"]).ask(STATE, QUESTIONS).answers
    assert [answer.type for answer in answers.values()] == ["unsupported", "unsupported", "score"]
    assert (answers["team"].question_type, answers["team"].supported_types) == ("choice", ("score",))


def test_no_model_is_looked_for_when_no_question_is_supported():
    decider = decider_of("not a model", question_types=["choice"])
    assert decider.ask(STATE, {"q": QUESTIONS["refund"]}).answers["q"].type == "unsupported"
    assert decider.loaded() == []


def test_the_built_in_registry_loads():
    assert Registry.load().entry().name == Registry.load().default


def test_a_name_that_is_there_twice_is_refused(tmp_path):
    (tmp_path / "r.json").write_text('{"models": {"m": {"model": "a/b"}, "m": {"model": "a/c"}}}')
    with pytest.raises(InputError, match="'m' is there twice"):
        Registry.load(tmp_path / "r.json")


def test_any_value_under_a_jev_compatible_key_loads_or_is_refused_by_the_models_name(tmp_path):
    chance, keys, refusals = random.Random(0), sorted({*jev_compat._RENAMED, *jev_compat._OTHER}), []
    for key in keys * 8:
        values = chance.choices([0, 5, -1.5, True, None, "", "{", "text", [], [1], {}, {"a": 1}], k=2)
        config = dict(zip([key, chance.choice(keys)], values, strict=True))
        model = {"model": "a/b", "recipe": chance.choice(list(jev_compat.RECIPES)), "config": config}
        try:
            Registry.parse({"models": {"m": model}}, tmp_path)
        except InputError as error:
            refusals.append(str(error))
    assert refusals
    assert all("model 'm'" in refusal for refusal in refusals)
