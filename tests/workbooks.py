"""Workbooks, written as Excel lays them out."""

import datetime
import io
import zipfile
from xml.sax.saxutils import escape, quoteattr

_MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_FORMATS = {datetime.date: 14, datetime.datetime: 22, datetime.time: 21, datetime.timedelta: 46}
_EPOCH = datetime.datetime(1899, 12, 30)


class Raw(str):
    """A cell's XML after its reference, such as ` t="e"><v>#N/A</v>`."""


def workbook(sheets, merged=(), hidden=(), calculate=False):
    """`sheets` has each sheet's rows, or its XML. `merged` are ranges of every sheet. `calculate` is on opening."""
    merges = "".join(f'<mergeCell ref="{cells}"/>' for cells in merged)
    listed, links, parts = "", "", {}
    for number, (name, rows) in enumerate(sheets.items(), 1):
        state = "hidden" if name in hidden else "visible"
        listed += f'<sheet name={quoteattr(name)} sheetId="{number}" state="{state}" r:id="r{number}"/>'
        links += f'<Relationship Id="r{number}" Type="{_LINKS}/worksheet" Target="worksheets/sheet{number}.xml"/>'
        data = rows if isinstance(rows, str) else "".join(_row(*row) for row in enumerate(rows, 1))
        parts[f"xl/worksheets/sheet{number}.xml"] = (
            f"<worksheet {_MAIN}><sheetData>{data}</sheetData><mergeCells>{merges}</mergeCells></worksheet>"
        )
    listed = f"<sheets>{listed}</sheets>" + '<calcPr fullCalcOnLoad="1"/>' * calculate
    styles = "".join(f'<xf numFmtId="{number}"/>' for number in (0, *_FORMATS.values()))
    book = f'<Relationship Id="r" Type="{_LINKS}/officeDocument" Target="xl/workbook.xml"/>'
    parts |= {
        "_rels/.rels": f"<Relationships>{book}</Relationships>",
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_LINKS}">{listed}</workbook>',
        "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
        "xl/styles.xml": f"<styleSheet {_MAIN}><cellXfs>{styles}</cellXfs></styleSheet>",
    }
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return saved.getvalue()


def _row(number, cells):
    written = (f'<c r="{chr(65 + at)}{number}"{_cell(cell)}</c>' for at, cell in enumerate(cells) if cell != "")
    return f'<row r="{number}">{"".join(written)}</row>'


def _cell(value):
    match value:
        case Raw():
            return value
        case str():
            return f' t="inlineStr"><is><t xml:space="preserve">{escape(value)}</t></is>'
        case bool():
            return f' t="b"><v>{value:d}</v>'
        case int() | float():
            return f"><v>{value}</v>"
        case datetime.datetime():
            span = value - _EPOCH
        case datetime.date():
            span = value - _EPOCH.date()
        case datetime.time():
            span = datetime.datetime.combine(_EPOCH, value) - _EPOCH
        case _:
            span = value
    return f' s="{list(_FORMATS).index(type(value)) + 1}"><v>{span / datetime.timedelta(days=1)}</v>'
