import io
import json

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from etude import InputError
from etude.corpus.readers import read_documents
from tests.documents import write


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        write(tmp_path, {name: content})
        return {document.source: document.read() for document in read_documents(tmp_path / name, name)}

    return read


def sections(outlines):
    return [(" > ".join(one.headings), one.text.strip()) for outline in outlines.values() for one in outline.sections()]


GUIDE = """---
title: Guide
updated: 2024-05-01
---
Before.

Set *up* [now](x.md) {#setup}
======
```sh
# not a heading
```
### Deep
Down.
## Bare
## Last
End.
"""


@pytest.mark.parametrize(
    "saved",
    [GUIDE, "\ufeff" + GUIDE.replace("\n", "\r\n"), GUIDE.replace("\n", "\r"), "\n" + GUIDE.replace("---\n", "--- \n")],
)
def test_markdown(read, saved):
    outlines = read("g.MD", saved)
    assert outlines["g.MD"].metadata == {"title": "Guide", "updated": "2024-05-01"}
    assert sections(outlines) == [
        ("Guide", "Before."),
        ("Guide > Set up now", "```sh\n# not a heading\n```"),
        ("Guide > Set up now > Deep", "Down."),
        ("Guide > Set up now > Bare", "Bare"),
        ("Guide > Set up now > Last", "End."),
    ]


@pytest.mark.parametrize(
    "top",
    ["summary: Use when: x", "a: &a [x, x]\nb: [*a, *a]", "Just words", "a: " + "[" * 9999, "a: " + "x" * 100_000],
    ids=lambda top: top[:12],
)
def test_front_matter_that_cannot_be_used_stays_text(read, top):
    outlines = read("a.md", f"---\n{top}\n---\nBody.")
    assert outlines["a.md"].metadata == {}
    assert top.split()[0] in str(sections(outlines))


def test_mdx_loses_its_code_and_keeps_its_text(read):
    text = """import {Tab} from '@theme/Tab';

# Title
<Tab label="One"
     onClick={() => go()}>
    ## Inside
    Use `<Tab>` here. {/* hidden */}
</Tab>

import duties are high.

```js
import x from 'x';
```
"""
    [(heading, body)] = sections(read("a.mdx", text))
    assert heading == "Title > Inside"
    assert " ".join(body.split()) == "Use `<Tab>` here. import duties are high. ```js import x from 'x'; ```"


def test_html(read):
    page = """<meta charset="windows-1252"><title>Café</title><nav>Menu <a hidden>x</a></nav><script>no()</script>
    <h1>Café</h1><p>One <b>bo</b>ld
    &amp; plain.<p>Two<br>lines<!-- no --><h2>Prices</h2><ul><li>a<li>b</ul>
    <table><tr><th>Item<th>Cost<tr><td>Tea<td>3</table><pre>x
      y</pre>"""
    assert sections(read("a.html", page.encode("cp1252"))) == [
        ("Café", "One bold & plain.\n\nTwo\nlines"),
        ("Café > Prices", "a\nb\n\nItem | Cost\nTea | 3\n\nx\n      y"),
    ]


def test_html_may_nest_deeply_but_not_hide_its_encoding(read):
    assert sections(read("a.html", "<div>" * 3000 + "deep é")) == [("", "deep é")]
    with pytest.raises(InputError, match="UTF-8"):
        read("a.html", b"<p>caf\xe9 noir")


def test_html_past_the_limit_on_nesting_is_refused(read):
    assert sections(read("a.html", "<div></div><p><hr>" * 10_001 + "flat")) == [("", "flat")]
    with pytest.raises(InputError, match=r"a\.html nests blocks more than 10,000 deep"):
        read("a.html", "<div>" * 1_000_000)


def test_docx_with_tables_and_tracked_changes(read):
    document = docx.Document()
    document.add_heading("Handbook", 0)
    document.add_heading("Rates", 1)
    paragraph = document.add_paragraph("Rates are ")
    paragraph._p.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:delText>old</w:delText></w:r></w:del>"))
    paragraph._p.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>new</w:t></w:r></w:ins>"))
    table = document.add_table(2, 2)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Both"
    table.cell(1, 0).text = "Tea"
    table.cell(1, 1).add_table(1, 1).cell(0, 0).text = "3"
    document.add_paragraph("After.")
    document.save(saved := io.BytesIO())
    assert sections(read("a.docx", saved.getvalue())) == [
        ("Handbook > Rates", "Rates are new\n\nBoth\nTea | 3\n\nAfter.")
    ]


def test_docx_with_content_controls_and_merged_cells(read):
    def control(element, properties=""):
        wrapper = parse_xml(f"<w:sdt {nsdecls('w')}><w:sdtPr>{properties}</w:sdtPr><w:sdtContent/></w:sdt>")
        element.addprevious(wrapper)
        wrapper[1].append(element)

    document = docx.Document()
    table = document.add_table(4, 3)
    for row, texts in enumerate([("Zone", "Day", "Night"), ("North", "4", "6"), ("", "5", "7"), ("South", "9", "")]):
        for column, text in enumerate(texts):
            table.cell(row, column).text = text
    table.cell(1, 0).merge(table.cell(2, 0)).text = "North"
    table.cell(3, 1).merge(table.cell(3, 2)).text = "9"
    control(table.cell(1, 1)._tc)
    control(table.rows[2]._tr)
    paragraph = document.add_paragraph("Signed by ")
    control(paragraph.add_run("the clerk")._r)
    control(paragraph.add_run("Click to enter a date.")._r, "<w:showingPlcHdr/>")
    document.save(saved := io.BytesIO())
    assert sections(read("a.docx", saved.getvalue())) == [
        ("", "Zone | Day | Night\nNorth | 4 | 6\nNorth | 5 | 7\nSouth | 9 | 9\n\nSigned by the clerk")
    ]


def pdf(*pages):
    """Two pages of lines, and a bookmark named Results on the second. PDFium rebuilds the missing index."""
    streams = ["BT /F 12 Tf 20 TL 72 700 Td " + " ".join(f"({line}) '" for line in lines) + " ET" for lines in pages]
    font = "/Resources <</Font <</F <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>>>>>>"
    objects = [
        "<</Type /Catalog /Pages 2 0 R /Outlines <</First 7 0 R>>>>",
        "<</Type /Pages /Kids [3 0 R 4 0 R] /Count 2>>",
        *(f"<</Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] {font} /Contents {n} 0 R>>" for n in (5, 6)),
        *(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream" for stream in streams),
        "<</Title (Results) /Dest [4 0 R /Fit]>>",
    ]
    body = "".join(f"{number} 0 obj\n{one}\nendobj\n" for number, one in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF"


def test_pdf_keeps_pages_and_bookmarks(read):
    outlines = read("a.pdf", pdf(["A broken exam-", "ple here."], ["Still before.", "2. Results", "It works."]))
    assert sections(outlines) == [("", "A broken example here."), ("", "Still before."), ("Results", "It works.")]
    assert [section.page for section in outlines["a.pdf"].sections()] == [1, 2, 2]


def test_a_pdf_without_text_is_called_a_scan(read):
    with pytest.raises(InputError, match="OCR"):
        read("a.pdf", pdf([], []))


def test_rows_keep_their_other_fields(read):
    outlines = read("a.jsonl", [{"ID": 7.0, "Title": "T", " Text": "x", "Team": "a", "metadata": {"year": 1}}])
    assert (sections(outlines), outlines["7"].metadata) == ([("T", "x")], {"title": "T", "Team": "a", "year": 1})


def test_squad_gives_the_same_paragraphs_nested_or_flat(read):
    nested = {"data": [{"title": "Old_Town", "paragraphs": [{"context": text, "qas": []} for text in "ab"]}]}
    flat = [{"title": "Old_Town", "context": text, "question": "?", "answers": {}} for text in "aab"]
    assert read("a.json", json.dumps(nested)) == read("a.jsonl", flat)
    assert list(read("a.jsonl", flat)) == ["Old_Town#1", "Old_Town#2"]


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(InputError, match="larger than 200 MB"):
        list(read_documents(tmp_path / "a.txt", "a.txt"))


def test_a_paragraph_that_only_starts_like_an_import_is_text(read):
    [(_, text)] = sections(read("a.mdx", "import" + " " * 200_000 + "duties"))
    assert text.split() == ["import", "duties"]
