"""Random models write nothing but noise, so any form in their replies comes from the constraint."""

import asyncio
import json
from dataclasses import replace

import jsonschema
import pytest

from etude.core.errors import InputError
from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Constrained, Constraint
from etude.methods.constrained import schema_of
from etude.models.chat import ChatFormat
from etude.models.loading import Checkpoint
from etude.models.local import LocalModel
from etude.models.sampler.batch import Live
from etude.models.sampler.grammar import Grammars
from tests.tiny import save_family, tiny_model, tiny_tokenizer

LABELS = ("card", "card lost", 'a "b" \\ c', "größe")
WEATHER = ToolSpec(
    "get-weather",
    "",
    {"type": "object", "properties": {"days": {"type": "integer"}, "unit": {"enum": ["C", "F"]}}, "required": ["unit"]},
)


def replies(architecture, constraint, count=12):
    async def sample():
        async with LocalModel(tiny_model(architecture), ChatFormat(tiny_tokenizer())) as model:
            decoding = Constrained(2.0, 80, constraint=constraint)
            return await model.sample([Message("user", "?")], (), decoding, range(count))

    return [one.message.text for one in asyncio.run(sample()) if not one.cut_off]


def allows(chat, constraint, reply, tools=()):
    """Whether it lets the whole reply be written, and then ended."""
    prompt = chat.prompt([Message("user", "?")], tools)
    decoding = Constrained(0, 1, constraint=constraint)
    if isinstance(constraint, dict):  # a client's options
        decoding = Live(0, 1, listen=print, stream=False, options=constraint)
    matcher = Grammars(chat, chat.stop_ids, len(chat.tokenizer)).matcher(decoding, tools, prompt)
    tokens = [*chat.tokenizer.encode(reply, add_special_tokens=False), chat.end_of_turn]
    masks = ((matcher.forbidden(tokens[:at]), token) for at, token in enumerate(tokens))
    return not any(mask is not None and mask[token] for mask, token in masks)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_both_samplers_write_labels_alone(architecture):
    written = replies(architecture, Constraint("label", LABELS))
    assert (len(written), len(set(written)) > 1, set(written) <= set(LABELS)) == (12, True, True)


def test_json_meets_the_schema_of_the_references():
    schema = schema_of(
        [{"kind": "ab"[at % 2], "sure": bool(at % 3)} | ({"gone": None} if at % 2 else {}) for at in range(99)]
    )
    written = replies("llama", Constraint("json", schema=json.dumps(schema)))
    assert len(written) > 6
    for text in written:
        jsonschema.validate(json.loads(text), schema)


@pytest.mark.parametrize(
    ("reply", "allowed"),
    [
        ('{"intent": "go", "from": "A", "to": "B"}', True),
        ('{"intent":"stay","to":"Köln","from":"A"}', True),
        ('{"intent": "go", "stops": [1, 2.5]}', True),
        ('{"intent": "fly"}', False),
        ('{"intent": "go", "via": "C"}', False),
        ('{"to": "B"}', False),
    ],
)
def test_optional_keys_come_in_any_order_and_only_repeated_values_are_closed(reply, allowed):
    rows = [{"intent": ["go", "stay"][at % 2], ["from", "to"][at % 2]: f"place {at}"} for at in range(60)]
    constraint = Constraint("json", schema=json.dumps(schema_of([*rows, {"intent": "go", "stops": [3]}])))
    assert allows(ChatFormat(tiny_tokenizer()), constraint, reply) == allowed


@pytest.mark.parametrize(("reply", "allowed"), [("card, größe", True), ("none", True), ("card and card", False)])
def test_several_labels(reply, allowed):
    assert allows(ChatFormat(tiny_tokenizer()), Constraint("labels", LABELS), reply) == allowed


def call(name="get-weather", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@pytest.mark.parametrize(
    ("reply", "allowed"),
    [
        (call(unit="C", days=2), True),
        (call(unit="C") + "\n" + call(unit="F"), True),
        ("No tool fits.", True),
        (call(days=2), False),
        (call(unit="K"), False),
        (call(unit="C", city="Rome"), False),
        (call("other", unit="C"), False),
        ('{"name": "get-weather"}', False),
    ],
)
def test_calls_meet_their_tools_or_there_is_none(reply, allowed):
    assert allows(ChatFormat(tiny_tokenizer()), Constraint("calls"), reply, [WEATHER]) == allowed


@pytest.mark.slow
def test_a_model_may_reason_first_and_is_held_to_its_own_form_of_calls(tmp_path):
    def chat(family):
        return ChatFormat.load(Checkpoint(str(save_family(family, tmp_path / family))))

    label, qwen = Constraint("label", LABELS), chat("Qwen3")
    assert allows(qwen, label, "<think>\nAnything.\n</think>\n\ncard")
    assert allows(qwen, label, "card")
    assert not allows(qwen, label, "<think>\nAnything.\n</think>\n\nIt is card")
    assert allows(
        mistral := chat("Mistral 3"), Constraint("calls"), '[TOOL_CALLS]get-weather[ARGS]{"unit": "C"}', [WEATHER]
    )
    assert not allows(mistral, Constraint("calls"), call(unit="C"), [WEATHER])
    with pytest.raises(InputError, match="as JSON"):
        allows(chat("Qwen3.5"), Constraint("calls"), "", [WEATHER])


GOOD, BAD = (
    f'<tool_call>\n{{"name": "get-weather", "arguments": {{"unit": "{unit}"}}}}\n</tool_call>' for unit in "CK"
)
CITY = {"type": "json_schema", "json_schema": {"schema": {"type": "object", "required": ["city"]}}}


@pytest.mark.parametrize("special", [(), ("<tool_call>", "</tool_call>")])
@pytest.mark.parametrize(
    ("options", "allowed", "refused"),
    [
        ({}, [GOOD, f"{GOOD}\n{GOOD}", f"I will look.\n{GOOD}", '{"a": 1}', "1 < 2"], [BAD, f"Wait.\n{BAD}"]),
        ({"parallel_tool_calls": False}, [GOOD, "Mild."], [f"{GOOD}\n{GOOD}"]),
        ({"tool_choice": "required"}, [GOOD], ["Mild.", BAD]),
        ({"tool_choice": {"function": {"name": "other"}}}, [GOOD.replace("get-weather", "other")], [GOOD]),
        ({"response_format": CITY}, [GOOD, '{"city": "Graz"}'], ["Graz", "{}"]),
    ],
)
def test_a_clients_strict_tools_choice_and_format_hold_in_process(special, options, allowed, refused):
    (tokenizer := tiny_tokenizer()).add_tokens(list(special))
    chat, tools = ChatFormat(tokenizer), [replace(WEATHER, strict=True), replace(WEATHER, name="other")]
    assert [reply for reply in (*allowed, *refused) if allows(chat, options, reply, tools)] == allowed
