"""What calamine reads as an empty cell without a sign, found in a workbook's own XML."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from xml.parsers import expat
from zipfile import ZipFile

Span = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of its first cell and of its last, from 0."""

_BOOK, _LINKS, _CONTENT = "xl/workbook.xml", "xl/_rels/workbook.xml.rels", "content.xml"
_BLOCK, _LONGEST_CELL = 1 << 20, 1 << 16
_FORMULA = rb'<c (?![^<>]*t="str")([^<>]*+)><f(?:[^<>]*/>|[ >][^<]*+</f>)(?:<v ?/>|<v>%b</v>)?</c>'
_PLACE = re.compile(rb'\br="(\w+)"')


def uncalculated_formulas(archive: ZipFile) -> dict[str, str]:
    """By the name of a sheet of an `.xlsx` file, the first cell that has one."""
    if not {_BOOK, _LINKS} <= {*archive.namelist()}:
        return {}
    found = defaultdict[str, list[Mapping[str, str]]](list)
    for member in (_BOOK, _LINKS):
        _parse(archive, member, lambda tag, keys: found[tag].append(keys))
    # A program that asks for all to be calculated on opening may have saved 0 for each.
    on_opening = any(keys.get("fullCalcOnLoad") in ("1", "true") for keys in found["calcPr"])
    pattern = re.compile(_FORMULA % (b"0?" if on_opening else b""))
    members = {link.get("Id"): str(PurePosixPath("/xl", link.get("Target", "")))[1:] for link in found["Relationship"]}
    sheets = ((sheet.get("name", ""), members.get(sheet.get("id"), "")) for sheet in found["sheet"])
    cells = ((name, _search(archive, member, pattern)) for name, member in sheets if member in archive.namelist())
    return {name: b"".join(_PLACE.findall(cell[1])).decode() or "?" for name, cell in cells if cell}


def merged_cells(archive: ZipFile) -> Mapping[str, list[Span]]:
    """By the name of a sheet of an `.ods` file, those that go over several rows."""
    spans, sheet = defaultdict[str, list[Span]](list), ""
    row = next_row = column = 0

    def start(tag: str, keys: Mapping[str, str]) -> None:
        nonlocal sheet, row, next_row, column
        if tag == "table":
            sheet, next_row = keys.get("name", ""), 0
        elif tag == "table-row":
            row, next_row, column = next_row, next_row + int(keys.get("number-rows-repeated", 1)), 0
        elif tag in ("table-cell", "covered-table-cell"):
            if (rows := int(keys.get("number-rows-spanned", 1))) > 1:
                spans[sheet].append(((row, column), (row + rows - 1, column)))
            column += int(keys.get("number-columns-repeated", 1))

    if _CONTENT in archive.namelist() and _search(archive, _CONTENT, re.compile(rb'number-rows-spanned="(?!1")')):
        _parse(archive, _CONTENT, start)
    return spans


def _parse(archive: ZipFile, member: str, start: Callable[[str, Mapping[str, str]], object]) -> None:
    """`start` gets each element's name and attributes, without their prefixes. Raises ValueError."""

    def bare(name: str) -> str:
        return name.rpartition(":")[2]

    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda tag, keys: start(bare(tag), {bare(key): one for key, one in keys.items()})
    try:
        with archive.open(member) as file:
            parser.ParseFile(file)
    except expat.ExpatError as error:
        raise ValueError(f"{member}: {error}") from None


def _search(archive: ZipFile, member: str, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
    with archive.open(member) as file:
        end = b""
        while block := file.read(_BLOCK):
            if found := pattern.search(end + block):
                return found
            end = block[-_LONGEST_CELL:]
    return None
