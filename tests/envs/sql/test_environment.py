import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from etude.envs.sql.environment import SqlEnvironment

SCHEMA = """
PRAGMA foreign_keys = OFF;
CREATE TABLE pets (name TEXT, age INTEGER, weight REAL);
INSERT INTO pets VALUES ('Rex', 3, 0.1), ('Ada', 5, 0.2), ('Bo', 3, 0.3), ('Cy', 1, NULL);
"""
NAMES = "SELECT name FROM pets"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


@pytest.fixture
def result(make_task, grade):
    def cause(reference, reply, **options):
        verdict = grade(SqlEnvironment(**options), make_task(reference, schema=SCHEMA), reply)
        return verdict.cause or verdict.outcome

    return cause


def write_database(path, script=SCHEMA):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


@pytest.mark.parametrize(
    "reply",
    [
        "select name as n from pets;",
        "-- all of them\nSELECT name FROM pets; -- done",
        "SELECT name FROM pets WHERE name != ';```x```'",
        "`SELECT name FROM pets`",
        "Here:\n```sql\nSELECT name FROM pets;\n```\nIt returns:\n```\nRex\n```",
        "Select them like this:\n```\nSELECT\nname FROM pets\n```",
        "```sql SELECT name FROM pets```",
        "```SELECT\nname FROM pets",
        "SELECT name FROM pets ORDER BY weight DESC",
        "SELECT value FROM json_each((SELECT json_group_array(name) FROM pets))",
    ],
)
def test_a_right_query_passes_in_any_form(result, reply):
    assert result(NAMES, reply) == "pass"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("", "format"),
        ("-- nothing\n;", "format"),
        ("Create a query that lists them.", "format"),
        ("SELECT name FROM", "format"),
        ("SELECT 1; SELECT name FROM pets", "format"),
        ("SELECT ?", "format"),
        ("SELECT '\0'", "format"),
        ("SELECT '\ud800'", "format"),
        ("SELECT nome FROM pets", "wrong"),
        ("SELECT name, age FROM pets", "wrong"),
        (f"{NAMES} UNION ALL SELECT 'Rex'", "wrong"),
        (f"{NAMES} LIMIT 'x'", "wrong"),
        ("DELETE FROM pets RETURNING name", "guard"),
        ("WITH x AS (SELECT 1) UPDATE pets SET age = 0", "guard"),
        ("CREATE TEMP TABLE t (x)", "guard"),
        ("DROP TABLE IF EXISTS missing", "guard"),
        ("PRAGMA query_only = OFF", "guard"),
        ("BEGIN", "guard"),
        ("SELECT load_extension('missing')", "guard"),
        ("SELECT zeroblob(1000000000)", "guard"),
        (f"{ENDLESS} SELECT i FROM n", "guard"),
        (f"{ENDLESS} SELECT zeroblob(10000000) FROM n", "guard"),
        (f"{ENDLESS} SELECT zeroblob(10000000) || i FROM n ORDER BY 1", "guard"),
        (f"{ENDLESS} SELECT count(*) FROM n", "timeout"),
    ],
)
def test_a_bad_query_fails_with_its_cause_and_leaves_no_trace(result, reply, cause):
    assert result(NAMES, reply, max_steps=1_000_000) == cause
    assert result("VALUES (12)", "SELECT sum(age) FROM pets") == "pass"


@pytest.mark.slow
def test_a_query_that_is_slow_in_few_steps_times_out(result):
    slow = "SELECT instr(hex(zeroblob(4000000)), hex(zeroblob(2000000)) || 'x')"
    assert result(NAMES, slow, timeout=0.2) == "timeout"
    assert result(slow, NAMES, timeout=0.2) == "error"


@pytest.mark.parametrize("statement", ["ATTACH '{}' AS other", "VACUUM INTO '{}'"])
def test_neither_a_reply_nor_a_schema_can_make_a_file(result, make_task, tmp_path, statement):
    statement = statement.format(tmp_path / "new.db")
    assert result(NAMES, statement) == "guard"
    with pytest.raises(ValueError, match="schema does not run"):
        SqlEnvironment().validate(make_task(NAMES, schema=SCHEMA + statement))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("reference", "reply", "expected"),
    [
        ("SELECT 1", "SELECT 1.0", "pass"),
        ("SELECT 1", "SELECT '1'", "wrong"),
        ("SELECT NULL", "SELECT 0", "wrong"),
        ("SELECT 0.3", "SELECT 0.1 + 0.2", "pass"),
        ("SELECT 0.3", "SELECT 0.3001", "wrong"),
        ("SELECT 1000000000001", "SELECT 1000000000002", "wrong"),
        ("VALUES (0.3, 'b'), (0.1 + 0.2, 'a')", "VALUES (0.3, 'a'), (0.1 + 0.2, 'b')", "pass"),
        ("VALUES (1), (1), (2)", "VALUES (1), (2), (2)", "wrong"),
        ("SELECT 1 WHERE 0", "SELECT 1", "wrong"),
    ],
)
def test_values(result, reference, reply, expected):
    assert result(reference, reply) == expected


@pytest.mark.parametrize(
    ("reference", "names", "expected"),
    [
        (f"{NAMES} ORDER BY age", "Cy Rex Bo Ada", "pass"),
        (f"{NAMES} ORDER BY age -- youngest first", "Cy Bo Rex Ada", "pass"),
        (f"{NAMES} order /* ! */ by age;", "Bo Cy Rex Ada", "wrong"),
        (f"{NAMES} ORDER BY age, name", "Cy Rex Bo Ada", "wrong"),
        (f"{NAMES} ORDER BY age LIMIT 2", "Cy Bo", "pass"),
        (f"{NAMES} ORDER BY age LIMIT 2", "Cy Ada", "wrong"),
        (f"{NAMES} ORDER BY age LIMIT 2 OFFSET 2", "Rex Ada", "pass"),
        (f"{NAMES} ORDER BY age LIMIT 1, 2", "Bo Rex", "pass"),
        (f"{NAMES} ORDER BY age LIMIT 1, 2", "Bo Bo", "wrong"),
        (f"{NAMES} ORDER BY age LIMIT (SELECT 1)", "Bo", "wrong"),
        (f"{NAMES} UNION SELECT 'Al' ORDER BY 1", "Al Ada Bo Cy Rex", "wrong"),
        ("SELECT name FROM (SELECT * FROM pets ORDER BY age)", "Ada Bo Cy Rex", "pass"),
        (f"{NAMES} WINDOW w AS (ORDER BY age)", "Ada Bo Cy Rex", "pass"),
        (f"{NAMES} WHERE name != ') order by' -- ORDER BY age", "Ada Bo Cy Rex", "pass"),
    ],
)
def test_order_counts_only_as_far_as_the_reference_fixes_it(result, reference, names, expected):
    assert result(reference, "VALUES " + ", ".join(f"('{name}')" for name in names.split()), copies=0) == expected


def test_feedback_describes_only_the_reply(make_task, grade):
    task = make_task(f"{NAMES} WHERE age = 5", schema=SCHEMA)
    assert "no such column: nome" in grade(SqlEnvironment(), task, "SELECT nome FROM pets").feedback
    feedback = grade(SqlEnvironment(), task, NAMES).feedback
    assert "4 rows" in feedback
    assert not any(secret in feedback for secret in ("Ada", "age", "1"))


@pytest.mark.parametrize(
    ("reference", "fields", "message"),
    [
        (None, {"schema": SCHEMA}, "must be one query"),
        ("DELETE FROM pets", {"schema": SCHEMA}, "must be one query"),
        ("SELECT nome FROM pets", {"schema": SCHEMA}, "no such column"),
        (NAMES, {"schema": "CREATE TABEL"}, "schema does not run"),
        (NAMES, {}, 'needs a "schema"'),
        (NAMES, {"schema": SCHEMA, "database": "text.db"}, "keep one"),
        (NAMES, {"database": "missing.db"}, "no database file"),
        ("SELECT 1", {"database": "text.db"}, "not a database"),
    ],
)
def test_a_broken_task_is_an_error_never_a_fail(make_task, grade, tmp_path, reference, fields, message):
    (tmp_path / "text.db").write_text("plain text " * 100)
    task = make_task(reference, root=tmp_path, **fields)
    with pytest.raises(ValueError, match=message):
        SqlEnvironment().validate(task)
    assert grade(SqlEnvironment(), task, "").outcome == "error"


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_a_database_file_is_read_and_never_changed(make_task, grade, tmp_path, journal):
    path = write_database(tmp_path / "pé ts?mode=rw#%41.db", f"PRAGMA journal_mode = {journal}; {SCHEMA}")
    before, environment, task = path.read_bytes(), SqlEnvironment(), make_task(NAMES, root=tmp_path, database=path.name)
    assert grade(environment, task, "DELETE FROM pets").cause == "guard"
    assert grade(environment, task, environment.solve(task)[0].text).outcome == "pass"
    assert list(environment.files(task)) == list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_rows_still_in_the_log_are_seen(make_task, grade, tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.db")) as connection:
        connection.executescript(f"PRAGMA journal_mode = WAL; {SCHEMA}")
        task = make_task("SELECT 4", root=tmp_path, database="live.db")
        assert grade(SqlEnvironment(), task, "SELECT count(*) FROM pets").outcome == "pass"
        assert tmp_path / "live.db-wal" in SqlEnvironment().files(task)


def test_the_shared_database_serves_tasks_without_their_own(make_task, tmp_path):
    path = write_database(tmp_path / "pets.db")
    environment = SqlEnvironment(tmp_path, database="pets.db")
    environment.validate(make_task(NAMES))
    assert environment.files(make_task(NAMES)) == (path,)
    assert environment.files(make_task(NAMES, schema=SCHEMA)) == ()


def test_the_schema_is_shown_on_request_without_its_rows(make_task, tmp_path):
    task = make_task(NAMES, schema=SCHEMA)
    assert SqlEnvironment().start(task, tmp_path).messages == task.messages
    (message,) = SqlEnvironment(show_schema=True).start(task, tmp_path).messages
    assert message.text == "CREATE TABLE pets (name TEXT, age INTEGER, weight REAL);\n\nQuestion?"


def test_threads_get_their_own_verdicts(result):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: result("SELECT 0", f"SELECT {n % 2}"), range(100)))
    assert results == ["pass", "wrong"] * 50
