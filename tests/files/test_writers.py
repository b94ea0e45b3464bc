import csv
import datetime
import json
import zipfile
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest
from python_calamine import CalamineWorkbook

from etude import InputError
from etude.files.rows import Row
from etude.files.tables import read_rows
from etude.files.workbook import TypedText
from etude.files.writers import Extended, Shape, write_table, writer_for


def extend(source, name, cells):
    shape, out = Shape.of(read_rows(source)), source.with_name(name)
    rows = zip(read_rows(source), ({"new": cell} for cell in cells), strict=True)
    write_table(out, writer_for(out, source, shape.rows), Extended(source, shape, {"new": str}, rows))
    return out


def jsonl(folder, rows):
    (folder / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "in.jsonl"


@pytest.mark.parametrize("name", ["o.csv", "o.tsv", "o.jsonl", "o.json", "o.parquet", "o.csv.gz", "o.parquet.gz"])
def test_what_is_written_reads_back(tmp_path, name):
    texts = ['a, "b"; c\td', "two\nlines", "007", "Grüße 猫"]
    out = extend(jsonl(tmp_path, [{"text": text} for text in texts]), name, texts)
    assert [row.values for row in read_rows(out)] == [{"text": text, "new": text} for text in texts]


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("\ufeffa;b\r\n007;=A1\r\n", "\ufeffa;b;new\r\n007;=A1;x\r\n"),
        ("a|b\n1,5|-\n", "a|b|new\n1,5|-|x\n"),
        ("a\nb\n", "a,new\nb,x\n"),
    ],
)
def test_a_csv_file_keeps_its_cells_and_its_style(tmp_path, given, written):
    (tmp_path / "in.csv").write_bytes(given.encode())
    assert extend(tmp_path / "in.csv", "out", ["x"]).read_bytes() == written.encode()


def test_no_new_cell_of_a_csv_file_is_a_formula(tmp_path):
    risky, plain = ["=1+1", "@SUM(A1)", "+A1", "-2+A1", " =A1", "\t=A1", "\r=A1"], ["-5", "+1.5e3", "-", "a=b", "a\r=b"]
    out = extend(jsonl(tmp_path, [{"=name": text} for text in risky + plain]), "out.csv", risky + plain)
    with out.open(newline="") as file:
        header, *rows = csv.reader(file)
    assert (header, rows) == (["'=name", "new"], [[text] * 2 for text in [f"'{one}" for one in risky] + plain])


def test_a_workbook_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    texts = ["=1+1", "{=A1}", "007", "1/2", "http://example.org", "<r>x</r>", "<r><t>a</t></r>", " a "]
    row = {"n": 1.5, "yes": True, "long": 2**60, "list": [1], "none": None}
    out = extend(jsonl(tmp_path, [row] * len(texts)), "out.xlsx", texts)
    header, *rows = CalamineWorkbook.from_path(out).get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert (header, rows) == ([*row, "new"], [[1.5, True, str(2**60), "[1]", "", text] for text in texts])
    assert b"<f>" not in zipfile.ZipFile(out).read("xl/worksheets/sheet1.xml")


def test_the_cells_of_a_workbook_go_back_as_what_they_were(tmp_path):
    day = datetime.date(2024, 1, 2)
    values = [12.5, False, day, datetime.datetime.combine(day, datetime.time(9, 30)), datetime.time(9, 30)]
    row = Row({str(at): TypedText.of(str(value), value) for at, value in enumerate(values)}, "")
    source, out = tmp_path / "in.xlsx", tmp_path / "out.xlsx"
    write_table(
        out, writer_for(out, source, 1), Extended(source, Shape.of([row]), {"new": str}, iter([(row, {"new": "1"})]))
    )
    sheet = CalamineWorkbook.from_path(out).get_sheet_by_index(0, load_merged_cells=False)
    assert sheet.to_python()[1] == [*values, "1"]


def test_a_workbook_never_loses_the_end_of_a_cell_or_of_the_table(tmp_path):
    with pytest.raises(InputError, match=r"in.jsonl, line 1: .* 40,000"):
        extend(jsonl(tmp_path, [{"a": 1}]), "out.xlsx", ["x" * 40_000])
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]
    with pytest.raises(InputError, match="1,048,575 rows"):
        writer_for(tmp_path / "out.xlsx", tmp_path / "in.jsonl", 2**20)


def test_parquet_keeps_its_types(tmp_path):
    columns = {"day": [datetime.date(2024, 1, 2)], "sum": [Decimal("1.10")], "raw": [b"\xff"], "deep": [{"a": [1]}]}
    table = pyarrow.concat_tables([pyarrow.table(columns)] * 5000)
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet", row_group_size=3000)
    cells = [None, *map(str, range(4999))]
    written = pyarrow.parquet.read_table(extend(tmp_path / "in.parquet", "out.parquet", cells))
    assert (written.drop_columns("new").to_pylist(), written["new"].to_pylist()) == (table.to_pylist(), cells)


def test_columns_that_some_rows_lack_keep_their_order_and_their_values(tmp_path):
    rows = [{"a": 1, "c": 1, "d": 2**70}, {"a": 0.5, "b": True, "c": "x"}]
    assert pyarrow.parquet.read_table(extend(jsonl(tmp_path, rows), "out.parquet", "xy")).to_pydict() == {
        "a": [1, 0.5],
        "b": [None, True],
        "c": ["1", "x"],
        "d": [str(2**70), None],
        "new": ["x", "y"],
    }
    assert extend(tmp_path / "in.jsonl", "out.csv", "xy").read_text().startswith("a,b,c,d,new\n")
