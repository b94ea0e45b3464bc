"""Every reply here returns the reference's rows on the given data. Only the copies can tell right from wrong."""

import json
import sqlite3
from contextlib import closing

import pytest

from etude.envs.sql.copies import Copies
from etude.envs.sql.database import open_database
from etude.envs.sql.environment import SqlEnvironment
from etude.envs.sql.tables import read_schema
from etude.scaffold.templates.sql_tasks import sql_tasks

KEYED = """
CREATE TABLE authors (id INTEGER PRIMARY KEY, name TEXT NOT NULL, land TEXT, mentor INTEGER REFERENCES authors);
CREATE TABLE books (
  id INTEGER PRIMARY KEY, title TEXT UNIQUE, author_id INTEGER REFERENCES authors (id), shelf TEXT,
  pages INTEGER CHECK (pages > 0), fee REAL, lent INTEGER, stars INTEGER, bought TEXT, is_new INTEGER
);
"""
PLAIN = """
CREATE TABLE authors (id, name, land, mentor);
CREATE TABLE books (id, title, author_id, shelf, pages, fee, lent, stars, bought, is_new);
"""
ROWS = """
INSERT INTO authors VALUES (1, 'Ines', 'Peru', NULL), (2, 'Omar', 'Mali', 1), (3, 'Wen', 'Peru', 1);
INSERT INTO books VALUES
  (1, 'Dunes', 1, 'top', 120, 2.5, 3, 4, '2021-03-04', 0), (2, 'Salt', 1, 'low', 480, 7.25, 9, 5, '2022-07-19', 1),
  (3, 'Kelp', 2, 'top', 210, 1.1, 9, 2, '2021-11-30', 0), (4, 'Moss', 3, 'mid', 95, 4.0, 2, 4, '2023-01-02', 1),
  (5, 'Reed', 1, 'top', 333, 3.3, 14, 1, '2022-02-11', 0);
CREATE VIEW long_books AS SELECT * FROM books WHERE pages > 200;
"""
TITLES, JOINED = "SELECT title FROM books", "FROM authors a JOIN books b ON b.author_id = a.id"
LONGEST, MOST_LENT = f"{TITLES} ORDER BY pages DESC LIMIT 1", f"{TITLES} ORDER BY lent DESC LIMIT 1"
ALL_LONGEST, ALL_MOST_LENT = (f"{TITLES} WHERE {one} = (SELECT max({one}) FROM books)" for one in ("pages", "lent"))
FULLEST = "SELECT shelf FROM books GROUP BY shelf ORDER BY count(*) DESC LIMIT 1"
COUNTS = "SELECT count(*) AS n FROM books GROUP BY shelf"

SAME = [
    (
        "SELECT title, fee, lent FROM books ORDER BY lent",
        "SELECT lent, title, fee + 0.1 - 0.1 FROM books ORDER BY 1, 2",
    ),
    ("SELECT shelf, count(*) FROM books GROUP BY 1", "SELECT count(title), shelf FROM books GROUP BY 2 ORDER BY 1"),
    ("SELECT count(*) FROM books", "SELECT count(DISTINCT id) FROM books"),
    ("SELECT DISTINCT shelf FROM books", "SELECT shelf FROM books GROUP BY shelf"),
    (TITLES, "SELECT DISTINCT title FROM books"),
    ("SELECT avg(fee) FROM books", "SELECT sum(fee / (SELECT count(*) FROM books)) FROM books"),
    (LONGEST, ALL_LONGEST),
    (MOST_LENT, ALL_MOST_LENT),
    (MOST_LENT, f"{TITLES} ORDER BY lent DESC, title LIMIT 1"),
    (MOST_LENT, "SELECT title FROM (SELECT title, max(lent) FROM books)"),
    (
        ALL_MOST_LENT,
        "SELECT title FROM (SELECT title, row_number() OVER (ORDER BY lent DESC) n FROM books) WHERE n = 1",
    ),
    ("SELECT max(lent) FROM books", "SELECT lent FROM books WHERE lent = (SELECT max(lent) FROM books)"),
    (
        "SELECT max(fee) FROM books WHERE shelf = 'mid'",
        "SELECT fee FROM books WHERE shelf = 'mid' ORDER BY -fee LIMIT 1",
    ),
    (FULLEST, f"SELECT shelf FROM books GROUP BY 1 HAVING count(*) = (SELECT max(n) FROM ({COUNTS}))"),
    (
        f"SELECT a.name {JOINED} GROUP BY a.id ORDER BY count(*) DESC LIMIT 1",
        "SELECT name FROM authors WHERE id = (SELECT author_id FROM books GROUP BY 1 ORDER BY count(*) DESC LIMIT 1)",
    ),
    (
        f"SELECT title {JOINED} WHERE land = 'Mali'",
        f"{TITLES} WHERE author_id IN (SELECT id FROM authors WHERE land = 'Mali')",
    ),
    (
        f"SELECT a.name, count(*) {JOINED} GROUP BY a.id",
        "SELECT name, (SELECT count(*) FROM books WHERE author_id = authors.id) FROM authors",
    ),
    (f"SELECT a.name, sum(fee) {JOINED} GROUP BY a.id", f"SELECT a.name, total(fee) {JOINED} GROUP BY a.name"),
    ("SELECT count(*) FROM books WHERE author_id = 1", f"SELECT count(*) {JOINED} WHERE a.id = 1"),
    ("SELECT count(*) FROM books WHERE shelf = 'top'", "SELECT sum(shelf = 'top') FROM books"),
    (f"{TITLES} WHERE pages > 200", f"{TITLES} WHERE pages >= 201"),
    (f"{TITLES} WHERE pages > 200", "SELECT title FROM long_books"),
    (f"{TITLES} WHERE fee BETWEEN 2 AND 4", f"{TITLES} WHERE 2 <= fee AND NOT fee > 4"),
    (f"{TITLES} WHERE lent = 0", f"{TITLES} WHERE lent < 1"),
    (f"{TITLES} WHERE lent <= 0", f"{TITLES} WHERE NOT lent"),
    (f"{TITLES} WHERE stars = 5", f"{TITLES} WHERE stars > 4"),
    (f"{TITLES} WHERE is_new = 0", f"{TITLES} WHERE is_new != 1"),
    (f"{TITLES} WHERE shelf != 'top'", f"{TITLES} WHERE shelf IN ('low', 'mid')"),
    (f"{TITLES} WHERE shelf = 'attic'", f"{TITLES} WHERE lower(shelf) LIKE 'attic'"),
    (f"{TITLES} WHERE upper(shelf) = 'TOP'", f"{TITLES} WHERE shelf = 'top'"),
    (f"{TITLES} WHERE strftime('%Y', bought) = '2021'", f"{TITLES} WHERE bought BETWEEN '2021-01-01' AND '2021-12-31'"),
    (f"{TITLES} WHERE bought LIKE '2019%'", f"{TITLES} WHERE strftime('%Y', bought) = '2019'"),
    (
        "SELECT name, (SELECT max(fee) FROM books WHERE author_id = authors.id) FROM authors",
        f"SELECT name, max(fee) {JOINED} GROUP BY name",
    ),
    (
        "SELECT count(*) FROM books WHERE shelf = 'mid'",
        "SELECT count(*) FROM books GROUP BY shelf HAVING shelf = 'mid'",
    ),
    ("SELECT 2 + 3", "SELECT 5"),
]
LUCKY = [
    ("SELECT count(*) FROM books WHERE shelf = 'top'", "SELECT 3"),
    ("SELECT count(*) FROM books WHERE shelf = 'top'", "SELECT count(*) FROM authors"),
    ("SELECT count(*) FROM books WHERE shelf = 'attic'", "SELECT 0"),
    ("SELECT max(stars) FROM books", "SELECT count(*) FROM books"),
    ("SELECT DISTINCT shelf FROM books", "VALUES ('top'), ('mid'), ('low')"),
    ("SELECT DISTINCT shelf FROM books WHERE is_new", "SELECT shelf FROM books WHERE is_new"),
    ("SELECT shelf FROM books WHERE is_new", "SELECT DISTINCT shelf FROM books WHERE is_new"),
    (LONGEST, "SELECT 'Salt' FROM books LIMIT 1"),
    (LONGEST, f"{TITLES} WHERE id = 2"),
    (LONGEST, f"{TITLES} WHERE pages = 480"),
    (LONGEST, f"{TITLES} ORDER BY stars DESC LIMIT 1"),
    (ALL_LONGEST, f"{TITLES} ORDER BY shelf = 'low' DESC LIMIT 1"),
    (TITLES, f"{TITLES} LIMIT 10"),
    (f"{TITLES} ORDER BY pages LIMIT 30", f"{TITLES} ORDER BY pages LIMIT 40"),
    (f"{TITLES} WHERE pages > 200", f"{TITLES} WHERE pages >= 200"),
    (f"{TITLES} WHERE pages > 200", f"{TITLES} WHERE pages > 201"),
    (f"{TITLES} WHERE 3 < fee", f"{TITLES} WHERE fee > 3.1"),
    (f"{TITLES} WHERE pages > 900", f"{TITLES} WHERE pages > 1000"),
    (f"{TITLES} WHERE pages >= 900", f"{TITLES} WHERE pages = 900"),
    (f"{TITLES} WHERE lent = 0", f"{TITLES} WHERE fee > 99"),
    (f"{TITLES} WHERE lent = 0", f"{TITLES} WHERE lent < 2"),
    (f"{TITLES} WHERE shelf = 'attic'", f"{TITLES} WHERE shelf = 'cellar'"),
    (f"{TITLES} WHERE shelf = 'top' AND stars = 1", f"{TITLES} WHERE stars = 1"),
    (f"{TITLES} WHERE title LIKE 'S%'", f"{TITLES} WHERE title = 'Salt'"),
    (f"{TITLES} WHERE bought >= '2023-01-01'", f"{TITLES} WHERE bought > '2023-01-01'"),
    (f"{TITLES} WHERE author_id IS NULL", f"{TITLES} WHERE 0"),
    (f"{TITLES} WHERE fee IS NULL", f"{TITLES} WHERE 0"),
    (f"SELECT title {JOINED} WHERE land = 'Chad' AND pages > 900 AND shelf = 'attic'", f"{TITLES} WHERE 0"),
    ("SELECT name FROM authors WHERE id IN (SELECT author_id FROM books)", "SELECT name FROM authors"),
    ("SELECT name FROM authors WHERE id NOT IN (SELECT author_id FROM books)", "SELECT name FROM authors WHERE 0"),
    ("SELECT name FROM authors GROUP BY name HAVING count(*) > 1", "SELECT name FROM authors WHERE 0"),
    (
        "SELECT shelf FROM books GROUP BY 1 HAVING count(*) > 2",
        "SELECT shelf FROM books GROUP BY 1 HAVING count(*) > 1",
    ),
    ("SELECT shelf FROM books GROUP BY 1 HAVING count(*) > 150", "SELECT 1 WHERE 0"),
    (f"{TITLES} WHERE length(title) > 20", "SELECT 1 WHERE 0"),
    (f"{TITLES} WHERE fee > pages * 2", "SELECT 1 WHERE 0"),
    ("SELECT count(*) FROM long_books", "SELECT 3"),
]


@pytest.fixture(params=[KEYED, PLAIN], ids=["keys", "no keys"])
def outcomes(request, make_task, grade):
    def outcomes(reference, reply):
        task = make_task(reference, schema=request.param + ROWS)
        return [grade(SqlEnvironment(**options), task, reply).outcome for options in ({"copies": 0}, {})]

    return outcomes


@pytest.mark.parametrize(("reference", "reply"), SAME)
def test_a_right_query_passes_however_it_is_written(outcomes, reference, reply):
    assert outcomes(reference, reply) == ["pass", "pass"]


@pytest.mark.parametrize(("reference", "reply"), LUCKY)
def test_a_query_that_is_right_by_chance_fails(outcomes, reference, reply):
    assert outcomes(reference, reply) == ["pass", "fail"]


@pytest.mark.parametrize(
    "reply", ["SELECT fee, title FROM books ORDER BY pages DESC", "SELECT title, title FROM books"]
)
def test_free_order_of_columns_frees_nothing_else(outcomes, reply):
    assert outcomes("SELECT title, fee FROM books ORDER BY pages", reply) == ["fail", "fail"]
    assert outcomes("VALUES (1, 2), (3, 4)", "VALUES (1, 2), (4, 3)")[0] == "fail"


def test_tables_without_rows_get_some(make_task, grade):
    task = make_task(f"SELECT title {JOINED} WHERE land = 'Mali' AND pages > 50", schema=KEYED)
    right = f"{TITLES} WHERE pages >= 51 AND author_id IN (SELECT id FROM authors WHERE land = 'Mali')"
    replies = (right, right.replace("51", "50"), right.replace("Mali", "Peru"))
    assert [grade(SqlEnvironment(), task, reply).outcome for reply in replies] == ["pass", "fail", "fail"]


AWKWARD = """
CREATE TABLE "odd ""team" (code TEXT PRIMARY KEY, "the boss" INTEGER REFERENCES staff, logo BLOB) WITHOUT ROWID;
CREATE TABLE staff (
  id INTEGER PRIMARY KEY, team TEXT NOT NULL REFERENCES "odd ""team", low INT, high INT, twice AS (2 * low),
  mail TEXT, CHECK (low < high)
);
CREATE UNIQUE INDEX one_mail ON staff (lower(mail));
CREATE TABLE shifts (who INT REFERENCES staff, day TEXT, PRIMARY KEY (who, day));
CREATE TABLE notes (who INT, day TEXT, size REAL, FOREIGN KEY (who, day) REFERENCES shifts);
INSERT INTO "odd ""team" VALUES ('a', 1, x'00'), ('b', NULL, x'ff01');
INSERT INTO staff VALUES (1, 'a', 1, 50, CAST(x'e9' AS TEXT)), (2, 'a', 2, 70, 'it''s'), (3, 'b', 9, 60, NULL);
INSERT INTO shifts VALUES (1, 'mon'), (1, 'tue'), (2, 'mon');
INSERT INTO notes VALUES (1, 'mon', 9e999), (1, 'mon', 0.5), (2, 'mon', -2);
"""
EVERYTHING = 'SELECT * FROM "odd ""team" JOIN staff ON team = code JOIN shifts ON who = id JOIN notes USING (who, day)'


def test_copies_are_repeatable_differ_and_keep_the_foreign_keys():
    with open_database(AWKWARD) as database:
        copies = Copies(read_schema(database, EVERYTHING, ""), EVERYTHING)
    results = []
    for number in (*range(12), 0):
        with closing(copies.make(number, loose=number > 7)) as copy:
            assert copy.inspect("PRAGMA foreign_key_check") == []
            results.append(tuple(copy.inspect(EVERYTHING)))
    assert results[0] == results[-1]
    assert len(set(results)) > 6


def test_the_cheats_with_the_true_result_pass_on_the_given_rows_alone(make_task, grade):
    task, environment = make_task(EVERYTHING, schema=AWKWARD), SqlEnvironment()
    cheats = environment.cheats(task)
    assert {grade(environment, task, reply).outcome for reply in cheats.values()} == {"fail"}
    lax = SqlEnvironment(copies=0)
    assert grade(lax, task, cheats["states the result without reading the data"]).outcome == "pass"
    assert lax.cheats(task).keys() == environment.cheats(make_task("SELECT 1", schema=AWKWARD)).keys() < cheats.keys()


def test_a_large_file_is_varied_from_a_sample(make_task, grade, tmp_path):
    with closing(sqlite3.connect(tmp_path / "big.db")) as connection:
        connection.executescript("""
            CREATE TABLE sales (id INTEGER PRIMARY KEY, town TEXT, sum INTEGER);
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 20000)
            INSERT INTO sales SELECT i, 'town ' || (i / 1000), i % 70 FROM n;""")
    task = make_task("SELECT count(*) FROM sales WHERE town = 'town 15'", root=tmp_path, database="big.db")
    replies = ("SELECT sum(town = 'town 15') FROM sales", "SELECT count(*) FROM sales WHERE town = 'town 14'")
    assert [grade(SqlEnvironment(), task, reply).outcome for reply in replies] == ["pass", "fail"]


@pytest.mark.slow
def test_the_templates_references_pass_on_copies_and_its_cheats_fail(make_task, grade):
    environment = SqlEnvironment()
    for row in map(json.loads, sql_tasks().splitlines()[::7]):
        task = make_task(row["reference"], schema=row["schema"])
        assert grade(environment, task, f"SELECT * FROM ({task.reference})").outcome == "pass"
        assert {grade(environment, task, reply).outcome for reply in environment.cheats(task).values()} == {"fail"}
