import pytest

from etude.envs.sql.replies import find_query

MEANT = "SELECT name FROM pets WHERE age > (SELECT min(age) FROM pets)"
OTHER = "SELECT name FROM pets WHERE age < 2"


def block(text, language="sql"):
    return f"\n```{language}\n{text}\n```\n"


@pytest.mark.parametrize(
    "reply",
    [
        f"The query is `{MEANT}`.",
        f"Use ``{MEANT};`` here.",
        f"Answer: {MEANT}",
        f"The query is {MEANT}.",
        f"You can run {MEANT} to list them.",
        f"{MEANT};\n\nThis selects the name from pets; nothing else.",
        f"{MEANT}\nThis will select all names from pets.",
        f"{MEANT}\n\nSelect another column if you need it.",
        f"{MEANT}; it returns three rows.",
        f"{MEANT}\n\nResult:\n| name |\n| Rex |",
        f"{MEANT}{block('Rex', '')}",
        f"**{MEANT}**",
        f"<sql>{MEANT}</sql>",
        f'The query is "{MEANT}".',
        f'{{"sql": "{MEANT}"}}',
        f"We don't need a join. We select the name from pets, with a WHERE clause.\n\n{MEANT}",
        f"With a subquery it's easy:\n{MEANT}\nThat's all.",
        f"I need SELECT and FROM, and then a filter.\n{MEANT}",
        f"First `SELECT min(age) FROM pets` finds the least age. So: `{MEANT}`",
        f"`{MEANT}`\nThe inner `SELECT min(age) FROM pets` finds the least age, and `SELECT name` picks the column.",
        f"{block(MEANT)}It gives:{block('name|----|Rex', 'text')}",
        f"{block(MEANT)}The inner part is:{block('SELECT min(age) FROM pets')}",
        f"{block(MEANT)}You could peek with `SELECT * FROM pets`.",
        f"Given{block('CREATE TABLE pets (name, age);')}the query is{block(MEANT)}",
        block(f"{MEANT};\n\nname\n----\nRex"),
        block(f"sqlite> {MEANT};\nRex", ""),
        f"~~~sql\n{MEANT}\n~~~",
        f"{block(OTHER)}Wait, that is wrong. Here is another:{block(MEANT)}",
        f"{block(OTHER)}Sorry, that was wrong:{block(MEANT)}",
        f"{block(OTHER)}Actually, use `{MEANT}` instead.",
        f"{OTHER}\n\nHmm, no. Let me try again.\n\n{MEANT}",
        f"Not `{OTHER}`, but `{MEANT}`.",
        f"Use `{MEANT}` rather than `{OTHER}`.",
        f"{block(MEANT)}Do not write this:{block(OTHER)}",
        f"{block(MEANT)}{block('-- Wrong:' + chr(10) + OTHER)}",
    ],
)
def test_the_query_that_is_meant_is_found(reply):
    assert find_query(reply.strip()).strip("; \n") == MEANT


@pytest.mark.parametrize(
    "query",
    [
        "select name\nfrom pets\n\nwhere age > 2\n  and name != 'a; b. c'\norder by 1",
        "WITH old AS (\n  SELECT * FROM pets WHERE age > 2\n)\nSELECT name FROM old",
        'SELECT "name", `age` FROM "pets" ORDER BY "age" DESC',
        "SELECT name FROM pets\nUNION\nSELECT name FROM owners",
        "SELECT name, -- it's this, to be sure\n  age\nFROM pets",
    ],
)
@pytest.mark.parametrize("form", ["{}", "Here it is:\n\n{}\n\nIt lists them.", "So:\n```sql\n{}\n```", "Try: {}."])
def test_a_query_of_several_lines_is_taken_whole(query, form):
    assert find_query(form.format(query)) == query


@pytest.mark.parametrize(
    "rest", [" WHERE", "\nWHER age > 2", "\nwhere age >", "; SELECT 2", ";\nDROP TABLE pets", " ORDER age", ", "]
)
@pytest.mark.parametrize("form", ["{}", "Here: {}", "```sql\n{}\n```", f"`{MEANT}`\nCorrection: `{{}}`"])
def test_a_broken_query_is_not_cut_down_to_one_that_runs(rest, form):
    assert f"SELECT name FROM pets{rest}".strip() in find_query(form.format(f"SELECT name FROM pets{rest}"))


@pytest.mark.parametrize("write", ["INSERT INTO old {}", "CREATE TABLE old AS {}", "DELETE FROM old WHERE x IN ({})"])
def test_a_query_is_not_taken_out_of_a_write(write):
    assert find_query(f"Run this: {write.format(OTHER)}") == write.format(OTHER)


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["SELECT ", "SELECT a FROM t\n", "`SELECT a FROM t` ", "```\nSELECT 1\n```\n", "'"])
def test_a_reply_that_loops_is_read(loop):
    assert loop.strip("`\n ") in find_query(f"So: {loop * 20_000}")
