from hypothesis import given, settings
from hypothesis import strategies as st

from etude.core.words import fenced
from etude.envs.code.environment import pieces
from etude.envs.code_blocks import line_blocks, split_at_fences
from etude.envs.sql.replies import find_query
from etude.envs.sql.syntax import is_blank, is_query, ordering

seeded = settings(derandomize=True, database=None, deadline=None)

awkward = st.lists(st.sampled_from(["`", "```", "\n", " ", "\t", "\r", "py", "def f():", "é\u2028"])).map("".join)
words = st.text("ab1 *(),=\n", min_size=1).filter(str.strip)


@seeded
@given(st.lists(st.tuples(st.sampled_from(["", "python", "c++"]), awkward), max_size=3), words)
def test_blocks_of_lines_are_read_back(blocks, prose):
    text = "".join(f"{prose}\n{fenced(body, language)}\n" for language, body in blocks) + prose
    assert [(block.language, block.text) for block in line_blocks(text)] == [(one, f"{body}\n") for one, body in blocks]


@seeded
@given(st.lists(words, min_size=1, max_size=3), st.sampled_from(["", "sql", "JSON"]), st.booleans())
def test_short_blocks_are_read_back_even_if_the_last_is_open(bodies, language, closed):
    text = " or ".join(fenced(body, language) for body in bodies)
    assert split_at_fences(text if closed else text.removesuffix("```"))[1::2] == [body.strip() for body in bodies]


@seeded
@given(awkward)
def test_no_piece_of_code_is_blank_and_the_whole_reply_comes_first(reply):
    found = pieces(reply, "f")
    assert all(piece.strip() for piece in found)
    assert found[:1] == ([reply] if reply.strip() else [])


@seeded
@given(
    st.text("'\"`[]()-/*;\n a").map(lambda noise: f"{noise} order by 1 limit 2 offset 3 {noise}"),
    st.sampled_from(["", "ORDER BY a LIMIT 5 OFFSET 7"]),
)
def test_only_the_outermost_query_orders_the_rows(noise, order):
    text, comment = noise.replace("'", "''"), noise.replace("*/", "* /")
    sql = f"/* {comment} */ SELECT '{text}' FROM (SELECT a FROM t ORDER BY a LIMIT 1) {order};"
    assert (is_query(sql), is_blank(sql)) == (True, False)
    assert getattr(ordering(sql), "offset", None) == (7 if order else None)
    assert "```" in sql or find_query(f"So:\n```sql\n{sql}\n```") == sql
