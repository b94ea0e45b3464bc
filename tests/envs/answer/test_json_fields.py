import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

REFERENCE = {"city": "Oslo", "days": [1, 2], "paid": True}
RIGHT = '{"paid": true, "days": [1.0, 2], "city": "Oslo", "note": null}'


@pytest.mark.parametrize(
    ("reply", "expected", "share"),
    [
        (RIGHT, "pass", 1),
        ('Not {this} but:\n```json\n{"city": "Oslo", "days": [1, 2], "paid": true}\n```\nnor {"a": 1}', "pass", 1),
        ('Sure: {"city": "Oslo", "days": [1, 2], "paid": true}. Done!', "pass", 1),
        ('{"city": "Oslo", "days": [1, 2], "paid": 1}', "wrong", 2 / 3),
        ('{"city": "Oslo", "days": [true, 2]}', "wrong", 1 / 3),
        (f"Sure:\n```json\n{RIGHT}\n```", "pass", 1),
        (RIGHT + " Without a trip I would have sent {}.", "pass", 1),
        (RIGHT.replace("null", '"by train"'), "wrong", 3 / 4),
        (RIGHT.replace("{", '{"city": "Rome", '), "wrong", 2 / 3),
        ("{}", "wrong", 0),
        ("{'city': 'Oslo'}", "format", 0),
        ('{"trip": {"city": "Oslo"},}', "format", 0),
        pytest.param('{"a":' * 100_000, "format", 0, id="deep"),
    ],
)
def test_fields(verdict, reply, expected, share):
    graded = verdict(REFERENCE, reply, match="json")
    assert (graded.cause or graded.outcome, graded.rewards) == (expected, {"fields": pytest.approx(share)})


def test_a_reference_may_be_text_and_a_null_is_not_a_missing_field(result):
    assert result('{"a": null}', '{"a": null}', match="json") == "pass"
    assert result('{"a": null}', '{"b": null}', match="json") == "wrong"


texts = st.lists(st.sampled_from(["{", "}", '"', "{}", "```", "\\", "\n", "é"]), max_size=4).map("".join)
values = st.recursive(st.none() | st.booleans() | st.integers() | texts, st.lists, max_leaves=4)


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None)
@given(
    st.dictionaries(texts, values | st.dictionaries(texts, values, max_size=2), min_size=1, max_size=3),
    st.sampled_from(["%s", "It is %s.", 'Not {"x": 1}, but:\n```json\n%s\n```\nDone.']),
    st.sampled_from([None, 2]),
)
def test_an_object_is_found_whatever_its_strings_hold(result, reference, frame, indent):
    reply = frame % json.dumps(reference, indent=indent)
    assert result(reference, reply, match="json") == "pass"
    assert result(reference | {min(reference): 0.5}, reply, match="json") == "wrong"
