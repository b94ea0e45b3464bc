"""An export that does not give the gated replies is refused."""

import json
from dataclasses import replace

import pytest
from safetensors.torch import load_file, save_file

from etude import Message, Transcript
from etude.core.errors import EtudeError
from etude.export.check import check_export
from etude.export.policy import FORMATS
from etude.export.source import Source
from etude.models.loading import Checkpoint
from tests.projects import etude, invoke, questions, write_project
from tests.tiny import END, tiny_model, tiny_tokenizer

pytestmark = pytest.mark.slow


def lose_the_adapter(folder):
    file = folder / "adapter_model.safetensors"
    save_file({name: 0 * weights for name, weights in load_file(file).items()}, file)


def change_the_template(folder):
    file = folder / "chat_template.jinja"
    file.write_text("Be kind." + file.read_text())


def lose_the_stop_token(folder):
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 0, "pad_token_id": 0}))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lose_the_adapter, "8 of 8 replies are not the policy's"),
        (change_the_template, "do not make the prompts"),
        (lose_the_stop_token, "do not end where"),
    ],
)
def test_a_faulty_export_is_an_error_and_leaves_nothing(promoted, tmp_path, monkeypatch, damage, said):
    sound = FORMATS["adapter"]

    def write(source, folder):
        usage = sound.write(source, folder)
        damage(folder)
        return usage

    monkeypatch.setitem(FORMATS, "adapter", replace(sound, write=write))
    assert said in etude(promoted, "policy", "export", tmp_path / "out", status=1)["error"]
    assert list(tmp_path.iterdir()) == [promoted]


def test_without_a_gate_the_dev_tasks_are_asked_but_for_those_that_name_a_special_token(tmp_path, tiny_folder):
    rows = [*questions(dev=2), {"id": "odd", "prompt": "Is <|im_end|> a word?", "reference": "no", "split": "dev"}]
    write_project(tmp_path, rows, model={"name": str(tiny_folder)})
    said = invoke(tmp_path, "policy", "export", tmp_path / "out", "--format", "merged").stdout
    assert "2 of 2 greedy replies of the export are the policy's" in said


def check_against_another_reply(folder, model, binding=True):
    """The export is the policy, and the gate had stored a reply that neither gives."""
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    gated = Transcript((Message("user", "?"),), (Message("assistant", "other"),), finish="length", completion_tokens=1)
    source = Source.load(Checkpoint(str(folder)))
    return check_export(source, lambda: (model, tiny_tokenizer()), [gated], "", binding=binding)


def test_a_stored_reply_may_differ_only_where_rounding_could_have_changed_it(tmp_path):
    model = tiny_model()
    model.lm_head.weight.data *= 100
    with pytest.raises(EtudeError, match="1 of 1 replies are no longer those stored at the gate"):
        check_against_another_reply(tmp_path, model)
    assert check_against_another_reply(tmp_path, model, binding=False).against == "policy"

    model.lm_head.weight.data[:END] /= 10_000
    model.lm_head.weight.data[END] = 0
    check = check_against_another_reply(tmp_path, model)
    assert (check.against, check.same, "tie within rounding" in check.sentence()) == ("gate", 0, True)
