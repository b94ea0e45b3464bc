import codecs
import gzip
import json
import tracemalloc

import pytest

from etude.logs import records
from etude.logs.records import Piece, read_records
from tests.log_files import chat

CHATS = [chat(f"question {number} é", "answer") for number in range(3)]
LINES = "\n".join(json.dumps(one, ensure_ascii=False) for one in CHATS).encode()
SAVED = {
    "lines": LINES,
    "BOM, CRLF and empty lines": codecs.BOM_UTF8 + b"\r\n" + LINES.replace(b"\n", b"\r\n\r\n"),
    "CR": LINES.replace(b"\n", b"\r"),
    "gzip": gzip.compress(LINES),
    "array": json.dumps(CHATS).encode(),
    "indented array": codecs.BOM_UTF8 + json.dumps(CHATS, indent=2, ensure_ascii=False).encode(),
    "indented documents": "\n".join(json.dumps(one, indent=2) for one in CHATS).encode(),
    "lists on lines that end with CR": "\r".join(json.dumps(one["messages"]) for one in CHATS).encode(),
    "indented documents with CR": "\r".join(json.dumps(one, indent=2) for one in CHATS).replace("\n", "\r").encode(),
    "lists on lines": "\n".join(json.dumps(one["messages"]) for one in CHATS).encode(),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("buffer", [7, 2**20])
def test_the_layout_is_told_from_the_content(said, tally, monkeypatch, how, buffer):
    monkeypatch.setattr(records, "_HEAD", buffer)
    assert said(SAVED[how]) == [[("human", f"question {number} é"), ("agent", "answer")] for number in range(3)]
    assert not tally.skipped


def test_a_raw_line_separator_is_text_and_a_lone_surrogate_is_replaced(said):
    line = '{"messages": [{"role": "user", "content": "a\u2028b \\udcb2 \\ud83d\\ude00"}]}'
    assert said(line.encode()) == [[("human", "a\u2028b ? \U0001f600")]]


def test_bad_lines_are_counted_and_located_and_the_rest_is_read(read, tally):
    bad = [
        b'{"messages": [',
        b'{"doc": "\xff"}',
        b'{"other": 1}',
        b'{"messages": [7]}',
        b'{"messages": []}',
        b"[" * 9999,
    ]
    assert len(read(b"\n".join([*bad, LINES]))) == 3
    assert tally.places == {
        "not valid JSON": ["log:1", "log:6"],
        "not UTF-8": ["log:2"],
        "a record of no known format": ["log:3"],
        "openai: a field is missing or of the wrong type": ["log:4"],
        "openai: no messages": ["log:5"],
    }


@pytest.mark.parametrize(
    ("content", "found", "reason"),
    [
        (json.dumps(CHATS, indent=2).encode()[:-40], 2, "not valid JSON; the rest of the file is unread"),
        (gzip.compress(LINES, mtime=0)[:-12], 0, "a broken gzip file; the rest of it is unread"),
        (LINES.decode().encode("utf-16"), 0, "not UTF-8 text; save the file as UTF-8"),
    ],
)
def test_a_broken_file_names_its_fault(read, tally, content, found, reason):
    assert (len(read(content)), dict(tally.skipped)) == (found, {reason: 1})


def test_a_record_past_the_limit_is_refused(read, tally, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD", 200)
    assert len(read([CHATS[0], chat("x" * 300)])) == 1
    assert list(tally.places.values()) == [["log:2"]]


def test_a_gzip_file_is_read_until_it_inflates_past_the_limit(read, tally):
    assert len(read(gzip.compress(LINES + b"\n") + gzip.compress(b" " * 999_999 + b"\n") * 1000)) == 3
    assert list(tally.skipped) == ["a gzip file that inflates over 500 times; unpack it to have the rest read"]


@pytest.mark.slow
def test_an_array_is_streamed(tmp_path):
    path = tmp_path / "large.json"
    path.write_text(json.dumps([chat("x" * 10_000)] * 3000))
    tracemalloc.start()
    count = sum(1 for _ in read_records(Piece(path, 0)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 3000
    assert peak < path.stat().st_size / 3


def test_plain_text_becomes_documents_of_whole_paragraphs(read):
    paragraphs = [f"Paragraph {number}. " + "word " * 300 + "end." for number in range(9)]
    documents = read("\r\n\r\n".join(paragraphs).encode(), name="book.txt")
    assert [one.messages[0].text for one in documents] == ["\n\n".join(paragraphs[n : n + 3]) for n in (0, 3, 6)]


def test_a_line_of_plain_text_past_the_limit_is_refused(said, tally, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD", 200)
    assert said(b"Short.\n" + b"x" * 300, None, "book.txt") == [[("agent", "Short.")]]
    assert list(tally.places.values()) == [["log:2"]]
