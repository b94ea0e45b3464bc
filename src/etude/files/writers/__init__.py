"""A user's table, written again with one more column. To add a format, write a writer and list it in `WRITERS`."""

import gzip
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from etude.core.errors import InputError
from etude.files.atomic import writing
from etude.files.gzipped import suffix_of
from etude.files.writers.extended import Extended
from etude.files.writers.parquet import write_parquet
from etude.files.writers.text import write_csv, write_json, write_jsonl
from etude.files.writers.xlsx import check_size, write_xlsx

Writer = Callable[[BinaryIO, Extended], None]

WRITERS: dict[str, Writer] = {
    ".jsonl": write_jsonl,
    ".ndjson": write_jsonl,
    ".json": write_json,
    ".csv": partial(write_csv, suffix=".csv", usual_separator=","),
    ".tsv": partial(write_csv, suffix=".tsv", usual_separator="\t"),
    ".parquet": write_parquet,
    ".xlsx": write_xlsx,
}


def writer_for(out: Path, source: Path, rows: int) -> Writer:
    """By the ending of `out` or, where it has none, of `source`. Call it before the work, since it may refuse."""
    if (suffix := suffix_of(out) or suffix_of(source)) not in WRITERS:
        raise InputError(f"{out.name}: Etude cannot write this kind of file. End its name in {', '.join(WRITERS)}")
    if suffix == ".xlsx":
        check_size(rows)
    return WRITERS[suffix]


def write_table(out: Path, writer: Writer, table: Extended) -> None:
    """`out` appears whole or not at all."""
    with writing(out) as file:
        packed = out.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", fileobj=file.buffer, mtime=0) if packed else nullcontext(file.buffer) as stream:
            writer(cast(BinaryIO, stream), table)
