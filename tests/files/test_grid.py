"""Titles, headers and totals, which CSV files and workbooks share."""

import csv
import io

import pytest

from etude.files.tables import read_rows
from tests.notes import notes_on
from tests.workbooks import workbook

NAMES = ["Text", "Team", "Hours"]
ROWS = [
    ["The boiler knocks all through the night", "heating", "2"],
    ["Our hall light has gone out again", "wiring", "1.5"],
    ["Total darkness on the second floor landing", "wiring", "3"],
    ["No warm water since the weekend began", "heating", "4"],
    ["The socket by the sink gives sparks", "wiring", "2"],
    ["One radiator stays cold at the top", "heating", "0.5"],
]


@pytest.fixture(params=["t.csv", "t.xlsx"])
def read(request, tmp_path):
    """The names, the rows' cells and the notes."""

    def read(grid):
        csv.writer(text := io.StringIO()).writerows(grid)
        path = tmp_path / request.param
        path.write_bytes(text.getvalue().encode() if path.suffix == ".csv" else workbook({"Jobs": grid}))
        rows = [row.values for row in read_rows(path)]
        return list(rows[0]), [list(row.values()) for row in rows], " ".join(notes_on(path))

    return read


def test_a_title_is_left_out_and_named(read):
    names, rows, notes = read([["Repairs in May", "", ""], ["", "", ""], NAMES, *ROWS])
    assert (names, rows) == (NAMES, ROWS)
    assert '1 is left out as a title: "Repairs in May"' in notes


@pytest.mark.parametrize(
    "grid",
    [
        ROWS,
        [row[:2] for row in ROWS],
        [row[:1] for row in ROWS],
        [["Thanks", "wiring", "2"], *ROWS],
        [["The lift is stuck between floors", "", "2"], *ROWS],
        [["Which sea is the saltiest?", "Dead"], ["Which moon is largest?", "Ganymede"]],
        [["What is a noun?", "a name"], ["What is a verb?", "an action"]],
        [["0", "1", "It broke at once."], ["1", "0", "It works."], ["2", "0", "It is fine."]],
        [["12 + 30", "42"], ["7 + 8", "15"]],
    ],
)
def test_a_first_row_that_is_like_the_others_is_a_row(read, grid):
    names, rows, notes = read(grid)
    assert (names, rows) == ([f"column {number + 1}" for number in range(len(grid[0]))], grid)
    assert "no header" in notes


@pytest.mark.parametrize(
    "names",
    [
        NAMES,
        ["Meldung", "Gewerk", "Stunden"],
        ["0", "1", "2"],
        ["Fault", "2030", "2031"],
        ["text", "wiring", "h"],
        ["What did the tenant tell us on the phone?", "Who goes?", "How long did it take?"],
        ["The fault in the words of the tenant", "Trade", "Hours"],
    ],
)
def test_a_header_is_not_taken_for_a_row(read, names):
    assert read([names, *ROWS])[:2] == (names, ROWS)


def test_a_header_that_may_be_a_row_is_pointed_out(read):
    names, _, notes = read([["dog", "Hund"], ["cat", "Katze"]])
    assert names == ["dog", "Hund"]
    assert "If it is a row" in notes
    assert "If it is a row" not in read([NAMES, *ROWS])[2]


@pytest.mark.parametrize(
    ("upper", "lower", "names"),
    [
        (["Call", "Visit", ""], NAMES, NAMES),
        (NAMES, ["", "", "(h)"], NAMES),
        (["Call", "Visit", "Visit"], ["Meldung", "Gewerk", "Stunden"], ["Meldung", "Gewerk", "Stunden"]),
        (["Text", "Visit", ""], ["", "Type", "Hours"], ["Text", "Type", "Hours"]),
        (["Tenant", "Office", ""], ["Text", "Text", "Hours"], ["Tenant Text", "Office Text", "Hours"]),
        (["Call", "Office", "Visit"], ["Text", "Label", "Hours"], ["Text", "Label", "Hours"]),
    ],
)
def test_two_header_rows_give_one_name_to_each_column(read, upper, lower, names):
    assert read([upper, lower, *ROWS])[:2] == (names, ROWS)


def test_a_short_first_row_is_no_second_header(read):
    assert read([["text", "", "hours"], ["Thanks", "nobody", "none"], *ROWS])[1][0] == ["Thanks", "nobody", "none"]


def test_a_remark_beside_the_table_gets_a_column(read):
    assert read([[*NAMES, ""], [*ROWS[0], "ask again"], [*ROWS[1], ""]])[1] == [[*ROWS[0], "ask again"], ROWS[1]]


@pytest.mark.parametrize(
    "total",
    [
        ["Total", "", "13"],
        ["GRAND TOTAL:", "", "13,00"],
        ["", "Summe", "13.0"],
        ["Total", "6", "13"],
        ["Average", "", "2.17"],
        ["Total for May", "", "13"],
        ["", "", "13"],
    ],
)
def test_a_total_is_left_out_and_named(read, total):
    _, rows, notes = read([NAMES, *ROWS, total])
    assert rows == ROWS
    assert "8 is left out as a total" in notes


def test_subtotals_are_left_out(read):
    grid = [NAMES, *ROWS[:2], ["Total east", "", "3.5"], *ROWS[2:], ["Total west", "", "9.5"], ["Total", "", "13"]]
    assert read(grid)[1] == ROWS


@pytest.mark.parametrize(
    "row",
    [["Total", "wiring", "13"], ["Total", "", ""], ["Total loss of power", "", "2"], ["Totally cold", "", "13"]],
)
def test_a_row_that_starts_with_total_stays(read, row):
    assert read([NAMES, *ROWS, row])[1] == [*ROWS, row]


@pytest.mark.parametrize("row", [["Total", "5"], ["Total eclipse", "7"]])
def test_one_sign_of_a_total_is_not_enough(read, row):
    assert read([["word", "letters"], ["Sun", "3"], ["Moon", "4"], row])[1][-1] == row
