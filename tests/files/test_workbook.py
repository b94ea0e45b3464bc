import datetime
import zipfile

import pytest

from etude.core.errors import InputError
from etude.files.tables import read_rows
from tests.notes import notes_on
from tests.workbooks import Raw, workbook

NAMES = ["question", "answer"]
SUMS = [[f"What is twice {number}?", 2 * number] for number in range(24)]


@pytest.fixture
def save(tmp_path):
    def save(sheets, **options):
        (tmp_path / "b.xlsx").write_bytes(workbook(sheets, **options))
        return tmp_path / "b.xlsx"

    return save


def column(path, name):
    return [row.values.get(name) for row in read_rows(path)]


def test_cells_become_the_text_that_a_user_expects(save):
    texts = [
        (7, "7"),
        (4006381333931, "4006381333931"),
        (0.1 + 0.2, "0.3"),
        (0.00001, "0.00001"),
        ("007", "007"),
        ("two_x000D_\nlines", "two\nlines"),
        (False, "FALSE"),
        (datetime.date(2030, 2, 1), "2030-02-01"),
        (datetime.datetime(2030, 2, 1), "2030-02-01"),
        (datetime.datetime(2030, 2, 1, 14, 30, 7), "2030-02-01 14:30:07"),
        (datetime.time(9, 5), "09:05"),
        (datetime.timedelta(hours=26, seconds=10), "26:00:10"),
        (Raw("><f>6*7</f><v>42</v>"), "42"),
        (Raw(' t="e"><v>#N/A</v>'), ""),
    ]
    path = save({"Sheet1": [NAMES, *(["Which?", cell] for cell, _ in texts)]})
    assert column(path, "answer") == [text for _, text in texts]
    assert 'such as #N/A in b.xlsx, sheet "Sheet1", row 15' in " ".join(notes_on(path))


@pytest.mark.parametrize(
    ("cell", "on_opening", "answer"),
    [
        ("><f>6*7</f><v/>", False, None),
        ("><f>6*7</f>", False, None),
        ('><f t="shared" si="0"/>', False, None),
        ("><f>6*7</f><v>0</v>", True, None),
        ("><f>6*7</f><v>42</v>", True, "42"),
        ("><f>6*0</f><v>0</v>", False, "0"),
        (' t="str"><f>""</f><v/>', False, ""),
    ],
)
def test_a_formula_that_was_never_calculated_is_refused_unless_its_sheet_is_left_out(save, cell, on_opening, answer):
    sheets = {"Plain": [NAMES, *SUMS], "Sums": [NAMES, *SUMS, ["Which?", Raw(cell)]]}
    assert len(column(save(sheets, hidden=["Sums"], calculate=on_opening), "answer")) == len(SUMS)
    path = save(sheets, calculate=on_opening)
    if answer is None:
        with pytest.raises(InputError, match='sheet "Sums", cell B26: the formula was never calculated'):
            column(path, "answer")
    else:
        assert (column(path, "answer")[-1] or "") == answer


def test_merged_cells_in_a_title_a_header_and_a_column(save):
    grid = [
        [],
        ["", "Fruit quiz"],
        ["", "Topic", "Item"],
        ["", "", "Question", "Answer"],
        ["", "stones", "Which is red?", "cherry"],
        ["", "", "Which is blue?", "plum"],
        ["", "", "Which is furry?", "peach"],
    ]
    rows = list(read_rows(save({"Quiz": grid}, merged=["B2:D2", "B3:B4", "C3:D3", "B5:B6"])))
    assert rows[1].values == {"Topic": "stones", "Question": "Which is blue?", "Answer": "plum"}
    assert [row.values["Topic"] for row in rows] == ["stones", "stones", ""]
    assert rows[0].where == 'b.xlsx, sheet "Quiz", row 5'


def test_notes_and_empty_and_hidden_sheets_are_left_out(save):
    book = {
        "Start": [["Fill in the next sheet."], ["Ask if in doubt."]],
        "Empty": [],
        "Old": [NAMES, ["Is this stale?", "yes"]],
        "Sums": [NAMES, *SUMS],
        "Codes": [["code", "code"], ["a", "b"]],
        "Legend": [["word", "meaning"], *SUMS],
    }
    path = save(book, hidden=["Old"])
    assert column(path, "question") == [question for question, _ in SUMS]
    assert notes_on(path)[-1] == 'Sheets that are left out: "Start", "Codes", "Legend", "Old" (hidden).'


def test_sheets_with_the_same_columns_are_one_table(save):
    path = save({"May": [NAMES, *SUMS[:20]], "June": [NAMES[::-1], *(row[::-1] for row in SUMS[20:])]})
    assert [row.values for row in read_rows(path)] == [{"question": one, "answer": str(two)} for one, two in SUMS]


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["Training set", "Validation", "Test"], ["train", "dev", "test"]),
        (["Data", "Test"], [None, "test"]),
        (["Test"], [None]),
        (["dev", "test"], [None, None]),
    ],
)
def test_sheets_that_are_named_for_splits_give_them(save, names, splits):
    assert column(save({name: [NAMES, row] for name, row in zip(names, SUMS, strict=False)}), "split") == splits


def test_an_opendocument_sheet_with_merged_cells(tmp_path):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'

    covered = "<table:covered-table-cell/>"
    rows = [
        ("", cell("question") + cell("note") + cell("answer") + cell("group")),
        ('table:number-rows-repeated="2"', cell("Same?", 'table:number-columns-repeated="2"') + cell(1) + cell("a")),
        ("", cell("Two?", 'table:number-columns-repeated="2"') + cell(2) + cell("b", 'table:number-rows-spanned="2"')),
        ("", cell("Three?") + cell("n") + cell(3) + covered),
        ("", cell("Four?") + cell("n") + cell(4)),
    ]
    table = "".join(f"<table:table-row {more}>{cells}</table:table-row>" for more, cells in rows)
    with zipfile.ZipFile(tmp_path / "b.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<content><table:table table:name="Sums">{table}</table:table></content>')
    assert [one or "" for one in column(tmp_path / "b.ods", "group")] == ["a", "a", "b", "b", ""]


def test_two_different_tables_are_refused(save):
    with pytest.raises(InputError, match=r'sheets "Raw", "Checked"\. Hide'):
        column(save({"Raw": [["text", "count"], *SUMS * 9], "Checked": [NAMES, *SUMS]}), "text")


def test_a_workbook_past_the_limits_is_refused(save, monkeypatch):
    corners = '<row r="1"><c r="A1"><v>1</v></c></row><row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'
    with pytest.raises(InputError, match="limit exceeded"):
        column(save({"Far": corners}), "")
    monkeypatch.setattr("etude.files.workbook.MAX_CELLS", 40)
    with pytest.raises(InputError, match="more than 40 cells"):
        column(save({"Sums": [NAMES, *SUMS]}), "")
    monkeypatch.setattr("etude.files.workbook.MAX_WORKBOOK", 1_000_000)
    with pytest.raises(InputError, match="unpacks to more than 1 MB"):
        column(save({"Air": " " * 1_000_000}), "")
