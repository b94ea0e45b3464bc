import csv
import datetime
import decimal
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from etude.core.errors import InputError
from etude.files.rows import MAX_ROW, Row, column
from etude.files.tables import read_rows
from tests.notes import notes_on
from tests.workbooks import workbook

ROWS = [{"prompt": "Where, please?", "reference": "007"}, {"prompt": "Café?", "reference": "b"}]
CSV = 'prompt,reference\n"Where, please?",007\nCafé?,b\n'
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def parquet(table):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(table, stream)
    return stream.getvalue()


PARQUET = parquet(pyarrow.Table.from_pylist(ROWS))
XLSX = workbook({"Sheet1": [list(ROWS[0]), *map(dict.values, ROWS)]})


def save(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def values(folder, name, content):
    return [row.values for row in read_rows(save(folder, name, content))]


SAME_ROWS = {
    "plain.csv": CSV,
    "UPPER.CSV": CSV,
    "excel.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": "prompt;reference\nWhere, please?;007\nCafé?;b",
    "pipes.csv": "prompt|reference\nWhere, please?|007\nCafé?|b\n",
    "tabs.csv": "prompt\treference\nWhere, please?\t007\nCafé?\tb\n",
    "tabs.tsv": "prompt\treference\nWhere, please?\t007\nCafé?\tb\n",
    "commas.tsv": CSV,
    "hint.csv": "sep=;\nprompt;reference\nWhere, please?;007\nCafé?;b\n",
    "empty-rows.csv": '\n,\nprompt,reference\n\n"Where, please?",007\n , \nCafé?,b\n,\n',
    "title.csv": "Tickets\n" + CSV,
    "padded-title.csv": "Tickets,\nMarch,\n,\n" + CSV,
    "title-with-comma.csv": "Tickets, March\n\nprompt;reference\nWhere, please?;007\nCafé?;b\n",
    "typed.csv": ' prompt , reference \n"Where, please?", "007"\nCafé?, b\n',
    "empty-columns.csv": ',prompt,,reference,,\n,"Where, please?",,007,,\n,Café?,,b\n',
    "joined.csv": 'prompt,reference\n"Where, please?",007\nprompt,reference\nCafé?,b\n',
    "zipped.csv.GZ": gzip.compress(CSV.encode(), mtime=0),
    "ansi.csv": CSV.encode("cp1252"),
    "ansi.csv.gz": gzip.compress(CSV.encode("cp1252"), mtime=0),
    "unicode.csv": CSV.replace("\n", "\r\n").encode("utf-16"),
    "unmarked.csv": CSV.encode("utf-16-be"),
    "powershell.jsonl": JSONL.encode("utf-16"),
    "ansi.json": json.dumps(ROWS, ensure_ascii=False).encode("cp1252"),
    "book.xlsx": XLSX,
    "book.xlsm.gz": gzip.compress(XLSX, mtime=0),
    "plain.jsonl": JSONL,
    "windows.ndjson": "\ufeff" + JSONL.replace("\n", "\r\n \r\n"),
    "array.json": "\ufeff" + json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 2, "tags": ["a"], "data": ROWS}),
    "lines.json": JSONL,
    "plain.parquet": PARQUET,
    "zipped.parquet.gz": gzip.compress(PARQUET, mtime=0),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, name):
    assert values(tmp_path, name, SAME_ROWS[name]) == ROWS


@pytest.mark.parametrize(
    "cells", [["one", "two"], ["SELECT 1;", "SELECT 2;"], ["Is it a; or b?", "Is it c; or d?"], ["a|b", "c", "d"]]
)
def test_a_single_column_is_not_split(tmp_path, cells):
    assert values(tmp_path, "t.csv", "\n".join(["prompt", *cells])) == [{"prompt": cell} for cell in cells]


def test_an_unnamed_index_is_kept(tmp_path):
    assert values(tmp_path, "t.csv", ",prompt\n0,a\n") == [{"column 1": "0", "prompt": "a"}]


def test_a_row_is_placed_at_its_first_line(tmp_path):
    rows = list(read_rows(save(tmp_path, "t.csv", 'Title\r\n\r\na,b\r\n"x\r\n  y",1\r\n\r\nz,2\r\n')))
    assert [(row.where, row.values["a"]) for row in rows] == [("t.csv, line 4", "x\n  y"), ("t.csv, line 7", "z")]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Is 6 \u00d7 7 worth €42 \u2013 or less?"),
        ("cp1252", "voilà"),
        ("cp1250", "Przesyłka leży w urzędzie od piątku"),
        ("cp1251", "Чайник не включается второй день"),
        ("cp932", "昨日から部屋の電気がつかないので困っています"),
        ("gb18030", "水壶打开以后没有任何反应"),
    ],
)
def test_a_code_page_is_found_however_late_it_shows(tmp_path, encoding, text):
    path = save(tmp_path, "t.csv", ("text,label\n" + f"{'plain ' * 200},a\n" * 300 + f"{text},b\n").encode(encoding))
    assert list(read_rows(path))[-1].values["text"] == text
    assert notes_on(path)[0].startswith(f"t.csv is read as {encoding}, which gives")


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.text(st.characters(codec="utf-8", min_codepoint=0x80), min_size=1))
def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path_factory, text):
    content = json.dumps({"a": text}, ensure_ascii=False)
    assert values(tmp_path_factory.getbasetemp(), "t.jsonl", content) == [{"a": text}]


@pytest.mark.parametrize(
    "texts",
    [
        ['"Sold as new, it said', "No hinge", 'A screen of 24"', "No lid"],
        ['"Soon" is no date', 'A 3" nail', "No lid"],
        ["No hinge", '"Never closed', "No lid"],
        ["No hinge"] * 300 + ['"', "word", '"'],
    ],
)
def test_stray_quotes_in_tsv_are_text(tmp_path, texts):
    path = save(tmp_path, "t.tsv", "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
    rows = [(row.values["text"], row.where) for row in read_rows(path)]
    assert rows == [(text, f"t.tsv, line {line}") for line, text in enumerate(texts, 2)]
    assert "kept as text" in notes_on(path)[0]


@pytest.mark.parametrize("cell", ["two\nlines", "a\ttab", "def f():\n\treturn 1", 'a "word"'])
def test_a_quoted_cell_of_tsv_stays_one(tmp_path, cell):
    quoted = cell.replace('"', '""')
    assert values(tmp_path, "t.tsv", f'prompt\tanswer\nx\t"{quoted}"\n') == [{"prompt": "x", "answer": cell}]


def test_a_big_cell_is_read(tmp_path):
    assert len(values(tmp_path, "t.csv", f"a,b\n{'x' * 1_000_000},1\n")[0]["a"]) == 1_000_000


def test_odd_json_becomes_plain_values(tmp_path):
    content = '{"a": "x\u2028y\x85z", "b": ["\\udcb2"], "c": NaN}\n'
    assert values(tmp_path, "t.jsonl", content) == [{"a": "x\u2028y\x85z", "b": ["\ufffd"], "c": None}]


def test_parquet_values_become_json_values(tmp_path):
    row = {"day": datetime.date(2024, 2, 1), "price": decimal.Decimal("1.50"), "raw": b"hi", "nested": [{"n": 1}]}
    expected = {"day": "2024-02-01", "price": "1.50", "raw": "hi", "nested": [{"n": 1}]}
    assert values(tmp_path, "t.parquet", parquet(pyarrow.Table.from_pylist([row]))) == [expected]


REFUSED = {
    "twice.csv": ("a,b, A\n1,2,3\n", 'line 1: the name "A" is used twice'),
    "long-row.csv": ("a,b\n1,2\nx, y,3\n", "line 3: the row has 3 cell"),
    "short-row.csv": ("a,b\n1,2\n3\n", "line 3: the row has 1 cell"),
    "short-header.csv": ("a,b\n1,2,3\n4,5,6\n", "line 2: the row has 3 cell"),
    "bare-comma.csv": ("prompt\nHello, you.\nGoodbye.\n", "line 2: the row has 2 cell"),
    "open-quote.csv": ('a,b\n1,2\n"x,3\n4,5\n', "line 3: a quote"),
    "stray-quote.csv": ('a,b\n"Hi" she said,1\n', "line 2: a quote"),
    "open-quote.tsv": ('a\tb\n1\t2\n"x\n', "line 3: a quote"),
    "mixed.csv": ("a,b\nGröße,1\n".encode() + b"1,2\n" * 5000 + b"caf\xe9,3\n", "line 5003: this is not UTF-8"),
    "mixed.json": ('[{"a": "Größe"},\n'.encode() + b'{"a": "caf\xe9"}]', "line 2: this is not UTF-8"),
    "unlikely.csv": ("a,b\n電源を入れても動きません,b\n".encode("cp932"), "line 2: this is not UTF-8"),
    "binary.csv": (PARQUET, "this is not UTF-8"),
    "nul.csv": ("a,b\nGröße,1\nx\0y,2\n", "line 3: this is not UTF-8"),
    "empty.csv": ("", "has no rows"),
    "header.csv": ("a,b\n", "has no rows"),
    "empty.json": (" ", "has no rows"),
    "cut.jsonl": (JSONL[:-5], "line 2: not valid JSON"),
    "cut.json": ('[{"a": 1},\n{"a"', "line 2: not valid JSON"),
    "twice.jsonl": ('{"a": 1, "a": 2}', 'line 1: the name "a" is used twice'),
    "text.jsonl": ('{"a": 1}\n"b"', "line 2: a row must be an object"),
    "two-arrays.json": (json.dumps({"train": ROWS, "test": ROWS}), "several arrays of objects: train, test"),
    "columns.json": ('{"a": {"0": 1}}', "no array of objects"),
    "deep.jsonl": ('{"a":' + "[" * 200 + "]" * 200 + "}", "line 1: values are nested"),
    "deeper.json": ("[" * 100_000, "nested"),
    "digits.jsonl": ('{"a": ' + "1" * 5000 + "}", "line 1: a number"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-9], "not a whole gzip file"),
    "plain.csv.gz": (CSV, "not a whole gzip file"),
    "cut.parquet": (PARQUET[:-20], "cannot be read as Parquet"),
    "twice.parquet": (parquet(pyarrow.table([[1], [2]], names=["a", "a"])), "used twice"),
    "cut.arrow": (b"\xff\xff\xff\xff\x10", "cannot be read as Arrow"),
    "empty.xlsx": ("", "cannot be read as a workbook"),
    "cut.xlsx": (XLSX[:-300], "cannot be read as a workbook"),
    "book.numbers": ("", "unknown kind of file"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_by_name_and_line(tmp_path, name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=f"^{name}.*{message}"):
        values(tmp_path, name, content)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "frame", "piece"),
    [("t.jsonl", '{"a": "%s"}', "x"), ("t.json", '[{"a": "%s"}]', "x"), ("t.csv", 'a\n"%s"', "x" * 99_999 + "\n")],
    ids=["jsonl", "json", "csv"],
)
def test_a_row_past_the_limit_is_refused(tmp_path, name, frame, piece):
    with pytest.raises(InputError, match="longer than 16,000,000"):
        values(tmp_path, name, frame % (piece * (MAX_ROW // len(piece) + 1)))


@pytest.mark.parametrize("name", ["t.jsonl.gz", "t.json.gz", "t.csv.gz", "t.parquet.gz"])
def test_a_gzip_file_that_inflates_past_the_limit_is_refused(tmp_path, name):
    gigabyte = gzip.compress(b" " * 999_999 + b"\n") * 1000
    with pytest.raises(InputError, match=f"^{name} inflates to over 500 times"):
        values(tmp_path, name, gigabyte)


def test_one_row_over_and_over_is_within_that_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("etude.files.text.FREE_BYTES", 0)
    assert len(values(tmp_path, "t.jsonl.gz", gzip.compress(JSONL.encode() * 10_000))) == 20_000


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        list(read_rows(tmp_path / "t.csv"))
    with pytest.raises(InputError, match="is a folder"):
        list(read_rows(tmp_path))


def test_a_column_is_found_in_any_case():
    assert column(Row({" Task_ID": 0}, "here"), "task_id") == 0
    with pytest.raises(InputError, match='here: there is no "reply" column, only: text'):
        column(Row({"text": ""}, "here"), "reply")
    with pytest.raises(InputError, match="used twice"):
        column(Row({"Reply": "a", "reply": "b"}, "here"), "reply")


CELL = st.text(st.sampled_from(list("ab 0é,;|\t\"'\n\u2028\\{#")), max_size=8)


def is_told_from_rows(cells, separator):
    """In TSV, a quoted cell with tabs and line breaks can spell whole rows with two stray quotes."""
    return not (separator == "\t" and {"\t", "\n"} <= set("".join(cells)))


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    rows=st.lists(st.fixed_dictionaries({"prompt": CELL.filter(str.strip), "reference": CELL}), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_what_is_written_is_read_back(tmp_path_factory, rows, separator, ending):
    assume(all(is_told_from_rows(row.values(), separator) for row in rows))
    folder = tmp_path_factory.getbasetemp()
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=separator, lineterminator=ending)
    writer.writeheader()
    writer.writerows(rows)
    assert values(folder, "t.csv", text.getvalue()) == rows
    assert values(folder, "t.jsonl", ending.join(json.dumps(row, ensure_ascii=False) for row in rows)) == rows


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    names=st.lists(st.sampled_from(["id", "prompt", "the answer", "Größe"]), min_size=2, unique=True),
    cells=st.lists(st.lists(CELL.filter(str.strip), min_size=4, max_size=4), min_size=1, max_size=4),
    above=st.lists(st.sampled_from([[], [""], ["Tickets"], ["Exported in March", ""]]), max_size=3),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    hint=st.booleans(),
)
def test_a_table_is_found_under_titles(tmp_path_factory, names, cells, above, separator, quoting, hint):
    assume(all(is_told_from_rows(row, separator) for row in cells))
    rows, text = [dict(zip(names, row, strict=False)) for row in cells], io.StringIO()
    text.write(f"sep={separator}\r\n" * hint)
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([*above, names, *map(dict.values, rows)])
    assert values(tmp_path_factory.getbasetemp(), "t.csv", text.getvalue()) == rows


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*',;\t|" \r\n\n\n\ufeff', "a", "A", "b.", "sep=", "column 1"]), max_size=25))
def test_any_text_gives_rows_of_text_or_an_error_that_names_the_file(tmp_path_factory, pieces):
    try:
        rows = values(tmp_path_factory.getbasetemp(), "t.csv", "".join(pieces))
    except InputError as error:
        rows = [{"error": str(error)}] * str(error).startswith("t.csv")
    assert rows
    assert all(name and isinstance(cell, str) for row in rows for name, cell in row.items())


@pytest.mark.parametrize(
    ("title", "names"), [("Export", ["Ticket no.", "Text"]), ("Export;\n;", ["Text", "Was it solved?"])]
)
def test_a_header_under_a_title_may_have_punctuation(tmp_path, title, names):
    [row] = read_rows(save(tmp_path, "t.csv", f"{title}\n{';'.join(names)}\n1;Well, yes\n"))
    assert row.values == dict(zip(names, ["1", "Well, yes"], strict=True))
