import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.data.questions.teacher import Question, read_question
from etude.tasks.prompts import Template
from etude.tasks.table import as_json

seeded = settings(derandomize=True, database=None, deadline=None)

texts = st.lists(st.sampled_from(["{", "}", "{a}", "{b c}", "\\1", '"', "\n", " ", "a", "é"])).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@seeded
@given(st.lists(st.sampled_from(["{a}", "{ B c }", "{{a}}", "{}", '{"k": 1}', "\\boxed{}", " ", "\n"])), texts, texts)
def test_each_placeholder_is_filled_once_and_the_rest_is_kept(parts, a, b):
    filled = {"{a}": a, "{ B c }": b, "{{a}}": "{a}"}
    template = Template.parse("".join(parts), {"a", "b c"})
    assert template.fill({"a": a, "b c": b}) == "".join(filled.get(part, part) for part in parts)


@seeded
@given(texts)
def test_any_text_is_a_template_that_shows_exactly_the_columns_that_it_names(text):
    template = Template.parse(text, {"a", "b c"})
    filled = template.fill({"a": "<a>", "b c": "<b c>"})
    assert {name for name in ("a", "b c") if f"<{name}>" in filled} == template.names & {"a", "b c"}


@seeded
@given(st.lists(values, max_size=3), st.booleans())
def test_json_in_a_cell_is_read_back(value, escaped):
    assert as_json(json.dumps(value, ensure_ascii=escaped)) == value


@pytest.mark.parametrize("cell", ["[" * 300 + "]" * 300, '["\\udc80"]', "[1] Smith"], ids=range(3))
def test_a_cell_that_is_not_usable_json_stays_text(cell):
    assert as_json(cell) == cell


@seeded
@given(st.text("xy ", max_size=9), st.text("\n *-", max_size=4), st.sampled_from(["{}:", "**{}:**", "- {} :"]))
def test_a_teachers_question_is_read_back(words, gap, form):
    question = Question(f"Who built {words} it?", "Edda Morvik")
    reply = f"Sure.\n{gap}{form.format('Question')} {question.text}\n{gap}{form.format('answer')} {question.answer}"
    assert read_question(reply) == question


@pytest.mark.parametrize("filler", ["\n", " ", "?"])
def test_a_teachers_endless_filler_is_no_question(filler):
    assert read_question(f"{filler * 100_000}Question:{filler * 100_000}Who built it{filler * 100_000}x") is None
