from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from etude.envs.search.markup import Reply, cite, label, show, shown_in

seeded = settings(derandomize=True, database=None, deadline=None)

TAGS = ["<answer>", "</answer>", "<think>", "</think>", "[Source: ", "[Source: a]", "[", "]", ",", "\n", "\r", " ", "a"]
markup = st.lists(st.sampled_from(TAGS)).map("".join)
sources = st.lists(st.text("ab/.,;[] `'\né", min_size=1).filter(str.strip), max_size=4)


@seeded
@given(sources, markup)
def test_a_documents_text_cannot_pass_for_a_source(sources, text):
    shown = show(SimpleNamespace(source=source, text=text) for source in sources)
    assert shown_in(shown) == [*map(label, sources)]


@seeded
@given(
    st.text("ab <>/\n", min_size=1).filter(str.strip), sources, markup.map(lambda text: text.replace("</think>", ""))
)
def test_an_answer_and_its_citations_are_read_back_whatever_was_thought(answer, sources, thought):
    labels = tuple(dict.fromkeys(map(label, sources)))
    reply = Reply.read(f"<think>{thought}</think><answer>{answer}</answer> {cite(sources)}", labels)
    assert (reply.answer, reply.cited) == (answer.strip(), labels)


@seeded
@given(markup)
def test_any_text_is_read_and_nothing_in_it_is_empty(text):
    reply = Reply.read(text)
    assert reply.answer is None or (reply.answer and reply.answer in reply.prose)
    assert all(reply.cited)
